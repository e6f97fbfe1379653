"""The same call with other numbers. Shapes and strides stay, so a compiled kernel serves them all."""

import dataclasses
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from npu_conformance.cases import Case, named_arguments
from npu_conformance.operators.families.common import is_among, subjects, with_tensors

_Change = Callable[[Tensor], Tensor]


def _far(tensor: Tensor) -> float:
    """A power of two whose fourth power the dtype still holds, but whose exponential float32 does not."""
    return 2.0**4 if tensor.dtype == torch.float16 else 2.0**20


def _limits(tensor: Tensor) -> Tensor:
    info = torch.iinfo(tensor.dtype)
    limits = torch.tensor([info.min, info.max, info.min + 1, info.max - 1, 0, 1], dtype=tensor.dtype)
    return limits[torch.randint(len(limits), tensor.shape)]


def _beyond_float_precision(tensor: Tensor) -> Tensor:
    return tensor + (torch.iinfo(tensor.dtype).max // 4 - 16)


_FLOATS: dict[str, _Change] = {
    "all positive": lambda x: x.abs() + 0.25,
    "all negative": lambda x: -x.abs() - 0.25,
    "ties and halves": lambda x: (x.clamp(-8, 8) / 2).round() / 2,
    "zeros of both signs": lambda x: torch.where(torch.rand(x.shape) < 0.5, x * 0, x),
    "very small": lambda x: x / _far(x) / 16,
    "very large": lambda x: x * _far(x),
    "far from zero": lambda x: x + (1000 if torch.finfo(x.dtype).bits >= 32 else 32),
    "far below zero": lambda x: -(x.abs() + 200) * _far(x),
}
_INTEGERS: dict[str, _Change] = {
    "all positive": lambda x: x.abs() + 1,
    "all negative": lambda x: -x.abs() - 1,
    "ties": lambda x: x % 2,
}
_LARGE_INTEGERS: dict[str, _Change] = {"beyond float precision": _beyond_float_precision, "integer limits": _limits}
_BOOLEANS: dict[str, _Change] = {"all true": torch.ones_like, "all false": torch.zeros_like}


def _inserting(value: float, position: int) -> _Change:
    def insert(tensor: Tensor) -> Tensor:
        flat = tensor.flatten().clone()
        flat[position * (len(flat) - 1) // 2] = value
        return flat.view(tensor.shape)

    return insert


_NANS: dict[str, _Change] = {
    "NaN first": _inserting(math.nan, 0),
    "NaN in the middle": _inserting(math.nan, 1),
    "NaN last": _inserting(math.nan, 2),
}
_INFINITIES: dict[str, _Change] = {
    "an infinity": _inserting(math.inf, 1),
    "minus infinity": _inserting(-math.inf, 1),
    "minus infinity throughout": lambda x: torch.full_like(x, -math.inf),
}
_SUBNORMAL: dict[str, _Change] = {"subnormal": lambda x: x.clamp(-9, 9) / 16 * torch.finfo(x.dtype).smallest_normal}


def refilled(tensor: Tensor, values: Tensor) -> Tensor:
    """A tensor with the storage size, strides and offset of the first, and the values of the second."""
    if any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)):
        return tensor
    storage = tensor.new_empty(0).set_(tensor.untyped_storage().clone())
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(values)


def _variants(case: Case, changes: dict[str, _Change]) -> Iterator[Case]:
    first = [tensor for tensor in subjects(case) if tensor.numel() and tensor.dtype == subjects(case)[0].dtype]
    for name, change in changes.items() if first else ():

        def fill(tensor: Tensor, change: _Change = change) -> Tensor:
            return refilled(tensor, change(tensor)) if is_among(tensor, first) else tensor

        yield with_tensors(case, f"{case.name}, {name}", fill)


def _dtype(case: Case) -> torch.dtype:
    return subjects(case)[0].dtype if subjects(case) else torch.bool


def with_each_kind_of_value(case: Case, integer_limits: bool) -> Iterator[Case]:
    dtype = _dtype(case)
    if dtype.is_complex:
        return _variants(case, {name: _FLOATS[name] for name in ("very small", "very large")})
    if dtype.is_floating_point or dtype == torch.bool:
        return _variants(case, _BOOLEANS if dtype == torch.bool else _FLOATS)
    return _variants(case, _INTEGERS | _LARGE_INTEGERS if integer_limits else _INTEGERS)


def with_nonfinite_values(case: Case, infinities: bool) -> Iterator[Case]:
    changes = _NANS | _INFINITIES if infinities else _NANS
    return _variants(case, changes if _dtype(case).is_floating_point else {})


def with_subnormal_values(case: Case) -> Iterator[Case]:
    return _variants(case, _SUBNORMAL if _dtype(case).is_floating_point else {})


def with_other_values(cases: list[Case], redrawn: list[Case]) -> list[list[Case]]:
    """Pair each case with the redrawn case of the same name if one graph serves both, and otherwise with itself."""
    others = {case.name: case for case in redrawn}
    return [
        [case, dataclasses.replace(other, name=f"{case.name} with other values")]
        if (other := others.get(case.name)) and _signature(other) == _signature(case)
        else [case, case]
        for case in cases
    ]


def _signature(case: Case) -> list[object]:
    return [
        (name, value.dtype, value.shape, value.stride(), value.storage_offset(), value.requires_grad)
        if isinstance(value, torch.Tensor) and value.layout == torch.strided
        else (name, repr(value))
        for name, value in named_arguments(case.args, case.kwargs)
    ]
