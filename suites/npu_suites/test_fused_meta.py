"""The meta kernel of a fused operator predicts the shapes and dtypes that its real wrapper allocates.

A compiler trusts the meta kernel. This needs no reference, so it covers many more operators than `test_fused.py`.
"""

from typing import Any

import pytest
import torch

from npu_conformance import CheckFailed, Outcome, Target, features, map_leaves
from npu_suites.helpers.fused_calls.without_values import CALLS, ShapedCall
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.fused, standard]


def described(output: Any) -> list[str | None]:
    """None stands for an output that the call does not have. A wrapper puts an empty or a 0-d tensor in its place."""
    outputs = output if isinstance(output, (tuple, list)) else [output]
    return [
        f"{each.dtype} {list(each.shape)}"
        if torch.is_tensor(each) and each.numel() and (each.dim() or not number)
        else None
        for number, each in enumerate(outputs)
    ]


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(each, id=f"{each.operator}-{each.variant}", marks=pytest.mark.npu_operator(each.operator))
        for each in CALLS
    ],
)
def test_meta_kernel_against_wrapper(npu_target: Target, npu_device: torch.device, call: ShapedCall) -> None:
    def on_device(value: Any) -> Any:
        return torch.empty_like(value, device=npu_device) if torch.is_tensor(value) else value

    features.require(npu_target, features.operator(call.operator), features.FUSED_KERNELS)
    operator = getattr(torch.ops.npu, call.operator)
    with npu_target.without_kernels():
        allocated = described(operator(*map_leaves(on_device, call.args), **map_leaves(on_device, call.kwargs)))
    predicted = described(operator(*call.args, **call.kwargs))
    assert any(allocated)
    problems = [
        f"output {number} is {real}, but the meta kernel predicts {meta or 'none'}"
        for number, (real, meta) in enumerate(zip(allocated, predicted, strict=True))
        if real and real != meta  # nobody reads an output that is absent
    ]
    if problems:
        raise CheckFailed(Outcome.FAIL, problems[0], [f"also {text}" for text in problems[1:]])
