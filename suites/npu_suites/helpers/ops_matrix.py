"""Which operators, dtypes and samples the `ops` suite takes at each level."""

from __future__ import annotations

import dataclasses
import zlib
from dataclasses import dataclass
from functools import cached_property

import pytest
import torch

from npu_conformance import dtypes
from npu_conformance.cases import Case
from npu_conformance.operators import Inputs, Operator, all_operators
from npu_conformance.operators.inputs import Column
from npu_suites.helpers.levels import parametrize_with_dtype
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

_FAMILIES = {"layouts", "sizes", "values", "forms", "nonfinite", "tiny"}
_EAGER_SAMPLES = {"smoke": 12, "standard": 64, "full": None}
_COMPILED_SAMPLES = {"smoke": 4, "standard": 5, "full": None}
_BREADTH = {"smoke": 2, "standard": 3, "full": 12}


def parametrize_operators(metafunc: pytest.Metafunc) -> None:
    """One test per operator and dtype, told apart by the words in the test's name."""
    settings = npu_settings(metafunc.config)
    kind = set(metafunc.function.__name__.split("_"))
    parameters = []
    for op in all_operators():
        if (settings.level == "smoke" and op.name not in _SMOKE) or not _applies(op, kind):
            continue
        marks = [pytest.mark.npu_operator(op.name)]
        taken = op.dtypes(gradients="gradients" in kind)
        taken &= set(dtypes.FLOATS) if kind & {"nonfinite", "tiny"} else set(dtypes.ALL)
        names = [name for name in settings.dtypes or _dtypes(op, settings.level, kind, taken) if name in taken]
        if reason := op.why_unchecked("compiled" in kind):
            marks.append(pytest.mark.skip(reason=reason))
            names = (names or ["float32"])[:1] if len(kind) == 2 else []
        names = names[:1] if "errors" in kind else names  # a bad call brings its own dtypes
        parameters += [pytest.param(op, getattr(torch, name), id=f"{op.name}-{name}", marks=marks) for name in names]
    parametrize_with_dtype(metafunc, "op", parameters)


def _applies(op: Operator, kind: set[str]) -> bool:
    """As far as can be told without making a sample."""
    conditions = {
        "layouts": not op.traits.reads_storage,
        "sizes": op.traits.free_values,
        "values": op.traits.free_values,
        "forms": (op.arity == 2 or op.has_out or op.in_place) and not op.rule.compare_instead,
        "nonfinite": op.is_swept or op.traits.takes_nan,
        "tiny": op.is_swept or op.traits.takes_infinities,
        "errors": op.has_errors,
    }
    return not (op.is_factory and kind & _FAMILIES) and all(conditions.get(word, True) for word in kind)


def _dtypes(op: Operator, level: str, kind: set[str], taken: set[str]) -> tuple[str, ...]:
    usual = tuple(name for name in dtypes.FLOATS + dtypes.INTEGERS if name in taken) or ("complex64",)
    if kind & {"strides", "errors"}:
        return usual[:1]
    if level == "full":
        return dtypes.ALL
    if level == "smoke":
        return _smoke_dtypes(op, kind, usual)
    if "compiled" in kind:
        return _compiled_dtypes(op, kind, usual)
    if kind & _FAMILIES and not (op.arity or op.is_reduction or op.name in _SMOKE):
        return tuple(name for name in usual if name in (*dtypes.FLOATS, "int64", _in_turn(op, usual[4:]))) or usual
    return usual


def _smoke_dtypes(op: Operator, kind: set[str], usual: tuple[str, ...]) -> tuple[str, ...]:
    chosen = _SMOKE_COMPILED_DTYPES.get(op.name, "float32")
    if "compiled" not in kind:
        return tuple(dict.fromkeys((*usual[:1], chosen))) if kind & _FAMILIES else _SMOKE_EAGER_DTYPES
    if "nonfinite" in kind:
        return ("float32",) if op.name in ("tanh", "amax") else ()
    if "gradients" in kind:
        return ("float32",) if op.name in _SMOKE_WITH_GRADIENTS else ()
    return dtypes.FLOATS if op.name == "tanh" else (chosen,)


def _compiled_dtypes(op: Operator, kind: set[str], usual: tuple[str, ...]) -> tuple[str, ...]:
    """A compile costs as much as a hundred eager tests, so the standard level chooses. --npu-dtype overrides this."""
    if "gradients" in kind:
        is_trained = op.name in _SMOKE or op.is_reduction or op.name.startswith("nn.functional.")
        return usual[: 3 if op.name in _SMOKE_WITH_GRADIENTS else int(is_trained)]
    if op.name in _SMOKE and "nonfinite" not in kind:
        return (*usual[:3], _in_turn(op, usual[3:]))
    if "nonfinite" in kind or not (op.arity or op.is_reduction):
        return usual[:1]
    return usual[0], _in_turn(op, usual[1:])


def _in_turn(op: Operator, names: tuple[str, ...]) -> str:
    """One of the names, which differs between operators and not between runs."""
    return names[zlib.crc32(op.name.encode()) % len(names)] if names else ""


@dataclass
class Samples:
    level: str
    op: Operator
    dtype: torch.dtype

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.op, self.dtype, _BREADTH[self.level])

    def eager(self) -> list[Case]:
        return self.op.cases(self.dtype, _EAGER_SAMPLES[self.level])

    def eager_gradients(self) -> list[Case]:
        return dataclasses.replace(self.inputs, gradients=True).for_gradients(_EAGER_SAMPLES[self.level])

    def compiled(self, gradients: bool = False) -> list[Column]:
        inputs = dataclasses.replace(self.inputs, gradients=gradients)
        limit = _COMPILED_SAMPLES[self.level]
        return inputs.pack(limit and (3 if gradients else limit), families=self.level != "smoke")
