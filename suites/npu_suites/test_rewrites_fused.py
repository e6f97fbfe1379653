"""The passes that replace one of torch_npu's own operators with another change no result."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import Compare, Target, features, fused_references, graph_capture
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.rewrites, standard]

Operator = Callable[..., Any]
_WRITES: dict[str, Callable[..., Any]] = {
    "result_is_read": lambda write, x, rows, new: write(x, rows, new) + 1,
    "read_before_and_after": lambda write, x, rows, new: (x * 2, write(x, rows, new).sum(0), x * 3),
    "to_an_intermediate": lambda write, x, rows, new: write(x * 2, rows, new) - x,
    "to_a_view": lambda write, x, rows, new: (write(x[1:], rows, new) * 2, x + 1),
    "twice": lambda write, x, rows, new: write(write(x, rows, new), rows + 1, new * 2),
    "with_keywords": lambda write, x, rows, new: write(x, indices=rows, updates=new) * 2,
}


def operator_of(target: Target, name: str, overload: str) -> Operator:
    """A pass may recognise an operator under only one of its two names."""
    features.require(target, features.operator(name), features.FUSED_KERNELS)
    packet = getattr(torch.ops.npu, name)
    return packet.default if overload == "default" else packet


@pytest.mark.parametrize("overload", ["packet", "default"])
@pytest.mark.parametrize("use", _WRITES)
def test_operator_that_writes(npu_target: Target, npu_compare: Compare, use: str, overload: str) -> None:
    scatter, program = operator_of(npu_target, "npu_scatter_nd_update_", overload), _WRITES[use]
    compare = npu_compare.using(reference=lambda *args: program(fused_references.npu_scatter_nd_update_, *args))
    with torch.no_grad():
        compare(lambda *args: program(scatter, *args), torch.randn(6, 8), torch.tensor([[3], [0]]), torch.randn(2, 8))


_ATTENTIONS = {
    "batched": ((2, 4, 16, 32), "BNSD", {}),
    "packed": ((16, 4, 32), "TND", {"actual_seq_qlen": [5, 16], "actual_seq_kvlen": [5, 16]}),
}


@pytest.mark.parametrize("form", _ATTENTIONS)
def test_attention_by_its_overload(npu_target: Target, npu_compare: Compare, form: str) -> None:
    shape, layout, lengths = _ATTENTIONS[form]

    def calling(attention: Operator) -> Operator:
        return lambda q, k, v: attention(q, k, v, 4, layout, scale=0.25, **lengths)[0] * 2

    compare = npu_compare.using(reference=calling(fused_references.npu_fusion_attention), fullgraph=True)
    inputs = [torch.randn(shape, dtype=torch.float16, requires_grad=True) for _ in range(3)]
    compare(calling(operator_of(npu_target, "npu_fusion_attention", "default")), *inputs)


def test_packed_attention_in_a_captured_graph(npu_target: Target, npu_backend: str, npu_compare: Compare) -> None:
    """Before CANN 9.1 this call cannot be captured, and a pass moves it out of the graph."""
    attention, ends = operator_of(npu_target, "npu_fusion_attention_v3", "default"), [5, 16]

    def on_device(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        lengths = torch.tensor(ends)
        return attention(q * 0.5, k, v, 4, "TND", actual_seq_qlen=lengths, actual_seq_kvlen=lengths)[0] * 2

    def plain(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        lengths: dict[str, Any] = {"actual_seq_qlen": ends, "actual_seq_kvlen": ends}
        return fused_references.npu_fusion_attention(q * 0.5, k, v, 4, "TND", **lengths)[0] * 2

    compare = npu_compare.using(reference=plain, **graph_capture.reduce_overhead(npu_target, npu_backend))
    with torch.no_grad():
        for _ in range(graph_capture.CALLS_UNTIL_STEADY):
            compare(on_device, *torch.randn(3, 16, 4, 32, dtype=torch.float16))
