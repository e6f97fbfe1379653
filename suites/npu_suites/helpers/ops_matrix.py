"""Which operators, dtypes and samples the `ops` suite takes at each level."""

import dataclasses
import enum
import zlib
from dataclasses import dataclass
from functools import cached_property

import pytest
import torch

from npu_conformance import Case, dtypes
from npu_conformance.operators import Arguments, Column, Inputs, Operator, all_operators
from npu_suites.helpers.levels import compiles, marker_arguments, parametrize_with_dtype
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
_OFTEN_CALLED = pytest.mark.npu_weight(4)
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
_COMPILED_SAMPLES = {"smoke": 4, "standard": 5, "full": None}
_BREADTH = {"smoke": 2, "standard": 3, "full": 12}


class Subject(enum.Enum):
    """What a test of the suite checks. It is the argument of the test's `ops` marker."""

    SAMPLES, GRADIENTS, STRIDES, ERRORS, LAYOUTS, SIZES, VALUES, FORMS, NONFINITE, TINY = range(10)
    OPTIONS, RANKS, OPERANDS, REFUSALS, OTHER_GRADIENTS, PERMUTED, DETERMINISM, FORMATS, WITHOUT_GRAD = range(10, 19)


_FAMILIES = (Subject.LAYOUTS, Subject.SIZES, Subject.VALUES, Subject.FORMS, Subject.NONFINITE, Subject.TINY)
_VARIED_ARGUMENTS = (Subject.OPTIONS, Subject.RANKS, Subject.OPERANDS)
_IN_ONE_DTYPE = (Subject.REFUSALS, Subject.OTHER_GRADIENTS, Subject.PERMUTED, Subject.DETERMINISM, Subject.FORMATS)


def parametrize_operators(metafunc: pytest.Metafunc) -> None:
    """One test per operator and dtype."""
    if "op" not in metafunc.fixturenames:
        return
    settings, compiled = npu_settings(metafunc.config), compiles(metafunc)
    subject = marker_arguments(metafunc, "ops")["subject"]
    parameters = []
    for op in all_operators():
        if (settings.level == "smoke" and op.name not in _SMOKE) or not _applies(op, subject, compiled):
            continue
        if subject is Subject.WITHOUT_GRAD and settings.level != "full" and op.name not in _SMOKE:
            continue
        marks = [pytest.mark.npu_operator(op.name), *([_OFTEN_CALLED] if op.name in _SMOKE else [])]
        taken = op.dtypes(gradients=subject in (Subject.GRADIENTS, Subject.OTHER_GRADIENTS))
        taken &= set(dtypes.FLOATS if subject in (Subject.NONFINITE, Subject.TINY) else dtypes.ALL)
        wanted = settings.dtypes or _dtypes(op, settings.level, subject, compiled, taken)
        names = [name for name in wanted if name in taken]
        if reason := op.why_unchecked(compiled):
            marks.append(pytest.mark.skip(reason=reason))
            names = (names or ["float32"])[:1] if subject is Subject.SAMPLES else []
        names = names[:1] if subject is Subject.ERRORS else names  # an invalid call has its own dtypes
        parameters += [pytest.param(op, getattr(torch, name), id=f"{op.name}-{name}", marks=marks) for name in names]
    parametrize_with_dtype(metafunc, "op", parameters)


def _applies(op: Operator, subject: Subject, compiled: bool) -> bool:
    """Whether the operator can have such inputs, as far as is known without making a sample."""
    conditions = {
        Subject.LAYOUTS: not op.traits.reads_storage,
        Subject.SIZES: op.traits.free_values,
        Subject.VALUES: op.traits.free_values,
        Subject.FORMS: bool(op.arity == 2 or op.has_out or op.in_place) and not op.rule.compare_instead,
        Subject.NONFINITE: op.is_swept or op.traits.takes_nan,
        Subject.TINY: op.is_swept or op.traits.takes_infinities,
        Subject.ERRORS: op.has_errors,
        **dict.fromkeys(
            (*_VARIED_ARGUMENTS, Subject.REFUSALS, Subject.OTHER_GRADIENTS), op.traits.checks_its_arguments
        ),
        Subject.PERMUTED: op.promises_strides and not op.traits.reads_storage and (op.name in _SMOKE or not compiled),
        Subject.FORMATS: op.name in _SMOKE or op.arity == 2,
    }
    if op.arity and subject is Subject.OPTIONS and not op.has_options:
        return False
    if op.arity == 1 and subject is Subject.OPERANDS and not op.takes_a_number_second:
        return False
    needs_tensors = subject in (*_FAMILIES, Subject.RANKS, Subject.OPERANDS, Subject.PERMUTED)
    return not (op.is_factory and needs_tensors) and conditions.get(subject, True)


def _dtypes(op: Operator, level: str, subject: Subject, compiled: bool, taken: set[str]) -> tuple[str, ...]:
    usual = tuple(name for name in dtypes.FLOATS + dtypes.INTEGERS if name in taken) or ("complex64",)
    if subject in (Subject.STRIDES, Subject.ERRORS, Subject.WITHOUT_GRAD):
        return usual[:1]
    if subject in _IN_ONE_DTYPE:
        return usual if level == "full" else usual[:1]
    if subject in _VARIED_ARGUMENTS and level != "full":
        return _varied_dtypes(op, subject, usual)
    if level == "full":
        return dtypes.ALL
    if level == "smoke":
        return _smoke_dtypes(op, subject, compiled, usual)
    if compiled:
        return _compiled_dtypes(op, subject, usual)
    if subject in _FAMILIES and not (op.arity or op.is_reduction or op.name in _SMOKE):
        return tuple(name for name in usual if name in (*dtypes.FLOATS, "int64", _one_of(op, usual[4:]))) or usual
    return usual


def _varied_dtypes(op: Operator, subject: Subject, usual: tuple[str, ...]) -> tuple[str, ...]:
    """The code that reads shapes is the same for every dtype. Options and operands meet a half type and an integer."""
    halves = tuple(name for name in usual if name in dtypes.FLOATS[1:])
    integers = tuple(name for name in usual if name in dtypes.INTEGERS[:2])
    others = () if subject is Subject.RANKS else (_one_of(op, halves), _one_of(op, integers))
    return tuple(dict.fromkeys((usual[0], *others)))


def _smoke_dtypes(op: Operator, subject: Subject, compiled: bool, usual: tuple[str, ...]) -> tuple[str, ...]:
    chosen = _SMOKE_COMPILED_DTYPES.get(op.name, "float32")
    if not compiled:
        return tuple(dict.fromkeys((*usual[:1], chosen))) if subject in _FAMILIES else _SMOKE_EAGER_DTYPES
    if subject is Subject.NONFINITE:
        return ("float32",) if op.name in ("tanh", "amax") else ()
    if subject is Subject.GRADIENTS:
        return ("float32",) if op.name in _SMOKE_WITH_GRADIENTS else ()
    return dtypes.FLOATS if op.name == "tanh" else (chosen,)


def _compiled_dtypes(op: Operator, subject: Subject, usual: tuple[str, ...]) -> tuple[str, ...]:
    """A compile costs far more than an eager test, so the standard level takes few dtypes. --npu-dtype overrides it."""
    if subject is Subject.GRADIENTS:
        is_trained = op.name in _SMOKE or op.is_reduction or op.name.startswith("nn.functional.")
        return usual[: 3 if op.name in _SMOKE_WITH_GRADIENTS else int(is_trained)]
    if op.name in _SMOKE and subject is not Subject.NONFINITE:
        return (*usual[:3], _one_of(op, usual[3:]))
    if subject is Subject.NONFINITE or not (op.arity or op.is_reduction):
        return usual[:1]
    return usual[0], _one_of(op, usual[1:])


def _one_of(op: Operator, names: tuple[str, ...]) -> str:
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

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.inputs)

    @cached_property
    def differentiable_arguments(self) -> Arguments:
        return Arguments(dataclasses.replace(self.inputs, gradients=True))

    def for_determinism(self) -> list[Case]:
        """With gradients where there are any, because backward kernels most often add in any order."""
        gradients = dtypes.dtype_name(self.dtype) in self.op.dtypes(gradients=True)
        return dataclasses.replace(self.inputs, gradients=gradients).for_gradients(2 * _BREADTH[self.level])

    def eager(self) -> list[Case]:
        return self.op.cases(self.dtype, _EAGER_SAMPLES[self.level])

    def eager_gradients(self) -> list[Case]:
        return dataclasses.replace(self.inputs, gradients=True).for_gradients(_EAGER_SAMPLES[self.level])

    def compiled(self, gradients: bool = False) -> list[Column]:
        inputs = dataclasses.replace(self.inputs, gradients=gradients)
        limit = _COMPILED_SAMPLES[self.level]
        return inputs.pack(limit and (3 if gradients else limit), families=self.level != "smoke")
