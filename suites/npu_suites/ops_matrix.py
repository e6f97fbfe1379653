"""Which operators, dtypes and samples the `ops` suite takes at each level."""

from __future__ import annotations

import math
from dataclasses import dataclass

import pytest
import torch

from npu_conformance import dtypes
from npu_conformance.cases import Case
from npu_conformance.operators import Operator, all_operators, with_other_values
from pytest_npu import npu_settings

# What training runs most, and one or two of each other kind. Compiling is the cost, so the smoke level compiles each
# operator in one dtype, and the gradients of those in the first list only.
_SMOKE_WITH_GRADIENTS = """
    tanh mul nn.functional.gelu nn.functional.silu softmax nn.functional.layer_norm amax index_select where mm
""".split()  # noqa: SIM905
_SMOKE_FORWARD_ONLY = """
    add sub div.no_rounding_mode pow neg abs exp log sqrt rsqrt sin cos sigmoid log1p floor clamp maximum eq lt
    bitwise_and remainder nn.functional.relu sum mean var argmax cumsum log_softmax bmm addmm cat gather scatter_add
    masked_fill tril flip sort topk nn.functional.embedding nn.functional.linear nn.functional.conv2d
    nn.functional.max_pool2d nn.functional.cross_entropy
""".split()  # noqa: SIM905
_SMOKE = {*_SMOKE_WITH_GRADIENTS, *_SMOKE_FORWARD_ONLY}
_SMOKE_EAGER_DTYPES = (*dtypes.FLOATS, "int64", "int32", "bool")
_SMOKE_COMPILED_DTYPES = {
    "add": "int32",
    "eq": "int64",
    "bitwise_and": "bool",
    "remainder": "int32",
    "cumsum": "int64",
    **dict.fromkeys(("sub", "exp", "sigmoid", "sum", "cat", "addmm", "clamp", "nn.functional.silu"), "float16"),
    **dict.fromkeys(("neg", "rsqrt", "mean", "log_softmax", "gather", "bmm", "nn.functional.gelu"), "bfloat16"),
}

_EAGER_SAMPLES = {"smoke": 12, "standard": 64, "full": None}
_COMPILED_SAMPLES = {"smoke": 4, "standard": 12, "full": None}


def parametrize_operators(metafunc: pytest.Metafunc) -> None:
    """One test per operator and dtype, told apart by the words in the test's name."""
    settings = npu_settings(metafunc.config)
    kind = set(metafunc.function.__name__.split("_"))
    parameters = []
    for op in all_operators():
        if (settings.level == "smoke" and op.name not in _SMOKE) or ("nonfinite" in kind and op.arity is None):
            continue
        marks = [pytest.mark.npu_operator(op.name)]
        taken = op.dtypes(gradients="gradients" in kind)
        names = [name for name in settings.dtypes or _dtypes(op, settings.level, kind) if name in taken]
        if "nonfinite" in kind:
            names = [name for name in names if name in dtypes.FLOATS]
        if not op.rule.checked or ("compiled" in kind and not op.rule.compiled):
            marks, names = [*marks, pytest.mark.skip(reason=op.rule.reason)], names[:1]
        parameters += [pytest.param(op, getattr(torch, name), id=f"{op.name}-{name}", marks=marks) for name in names]
    if not parameters or ("compiled" in kind and settings.backends == ("none",)):
        # An empty list would leave a test that is skipped for no reason that a user could act on.
        parameters = [pytest.param(None, None, id="nothing", marks=pytest.mark.npu_deselect)]
    metafunc.parametrize(("op", "npu_dtype"), parameters)


def _dtypes(op: Operator, level: str, kind: set[str]) -> tuple[str, ...]:
    if "strides" in kind:
        return ("float32",) if "float32" in op.dtypes() else ("int64",)
    if level != "smoke":
        return dtypes.ALL if level == "full" else dtypes.FLOATS + dtypes.INTEGERS
    if "compiled" not in kind:
        return _SMOKE_EAGER_DTYPES
    if "gradients" in kind:
        return ("float32",) if op.name in _SMOKE_WITH_GRADIENTS else ()
    return dtypes.FLOATS if op.name == "tanh" else (_SMOKE_COMPILED_DTYPES.get(op.name, "float32"),)


@dataclass
class Samples:
    config: pytest.Config
    op: Operator
    dtype: torch.dtype

    def eager(self, gradients: bool = False) -> list[Case]:
        return self.op.cases(self.dtype, _EAGER_SAMPLES[npu_settings(self.config).level], gradients)

    def compiled(self, gradients: bool = False) -> tuple[list[Case], list[Case]]:
        """Cases, and the same again with other values, which cost no further compile."""
        limit = _COMPILED_SAMPLES[npu_settings(self.config).level]
        cases, redrawn = (self.op.cases(self.dtype, limit, gradients) for _ in range(2))
        return cases, with_other_values(cases, redrawn)

    def nonfinite(self) -> list[Case]:
        """Every pairing of special and plain values, repeated to fill a vector and leave a tail."""
        values = torch.tensor([math.nan, math.inf, -math.inf, 0.0, 0.75, -2.0], dtype=self.dtype)
        left, right = torch.cartesian_prod(values, values).repeat(3, 1).T.contiguous()
        return [self.op.elementwise_case("NaN and infinities", left.clone(), right.clone())]
