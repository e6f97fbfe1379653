"""The same call with one axis of another length: empty, around vector widths and tile edges, and long.

Which other tensors must grow with the axis is found by trying calls on the CPU, so this needs no table of shape rules.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import Case, named_tensors
from npu_conformance.operators.families.common import (
    cpu_outputs,
    drawn_between,
    elements,
    is_among,
    is_list_of_integers,
    subjects,
    with_tensors,
)

# A 32-byte block holds 4 to 32 elements and Ascend's 256-byte vector 32 to 256. Its cube works in tiles of 16.
EDGES = (1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513, 1023, 1024, 2049)
_LONG = (4099, 1025, 257)  # a sum of ones stops growing at 2048 in float16, and at 256 in bfloat16
_BEYOND_16_BITS = 70_001
# A Fourier transform's plan grows with the square of the largest prime factor: torch_npu asks the host for 39 GB at
# 70,001. This length has no factor above 7, and a real transform's 2 * (length - 1) has none above 23.
_BEYOND_16_BITS_WITH_SMALL_FACTORS = 76_545
_MAX_ELEMENTS = 50_000
_COST_OF_A_TENSOR = 1000  # in elements. It keeps an operator such as unbind from returning thousands
_PROBES = (12, 24)

# Given the first operand, its axis and another tensor: the axes of that tensor that grow too.
_Following = Callable[[Tensor, int, Tensor], list[int]]


def _same_from_the_right(first: Tensor, axis: int, other: Tensor) -> list[int]:
    at = axis - first.dim() + other.dim()
    return [at] if at >= 0 and other.shape[at] == first.shape[axis] else []


def _same_from_the_left(first: Tensor, axis: int, other: Tensor) -> list[int]:
    return [axis] if axis < other.dim() and other.shape[axis] == first.shape[axis] else []


def _same_length(first: Tensor, axis: int, other: Tensor) -> list[int]:
    return [at for at, size in enumerate(other.shape) if size == first.shape[axis]]


def _first_of_same_length(first: Tensor, axis: int, other: Tensor) -> list[int]:
    return [axis] if other is first else _same_length(first, axis, other)[:1]


def _last_of_same_length(first: Tensor, axis: int, other: Tensor) -> list[int]:
    return [axis] if other is first else _same_length(first, axis, other)[-1:]


def _alone(first: Tensor, axis: int, other: Tensor) -> list[int]:
    return [axis] if other is first else []


_FOLLOWING = (_same_from_the_right, _same_from_the_left, _first_of_same_length, _last_of_same_length, _alone)


@dataclass(frozen=True)
class Axis:
    case: Case
    index: int
    following: _Following
    renames_sizes: bool  # arguments such as a norm's shape repeat the length
    scales_indices: bool = False
    work: tuple[int, int] = (0, 0)  # elements read and written at the two probed lengths

    def stretched(self, length: int, positive: bool = False) -> Case:
        first, own = subjects(self.case)[0], subjects(self.case)
        old = first.shape[self.index]

        def stretch(tensor: Tensor) -> Tensor:
            axes = self.following(first, self.index, tensor)
            shape = tuple(length if at in axes else size for at, size in enumerate(tensor.shape))
            if is_among(tensor, own) or tensor.is_floating_point() or tensor.is_complex():
                values = _redrawn(tensor, shape) if axes else tensor
                return values.abs() if positive and values.is_floating_point() else values
            values = _resampled(tensor, shape) if axes else tensor
            if self.scales_indices and tensor.dtype in (torch.int32, torch.int64) and length > old > 1:
                return values * (length - 1) // (old - 1)  # they stay distinct, and reach the last element
            return values

        name = f"{self.case.name}, axis {self.index} of length {length}" + (", positive" if positive else "")
        case = with_tensors(self.case, name, stretch)
        if not self.renames_sizes:
            return case
        args = [_renamed(value, old, length) for value in case.args]
        kwargs = {key: _renamed(value, old, length) for key, value in case.kwargs.items()}
        return dataclasses.replace(case, args=tuple(args), kwargs=kwargs)

    def fits(self, length: int, elements: int = _MAX_ELEMENTS) -> bool:
        """An outer product grows with the square of the length."""
        power = max(math.ceil(math.log2(max(self.work[1], 1) / max(self.work[0], 1)) - 0.2), 1)
        return self.work[1] * (length / _PROBES[1]) ** power <= elements

    def longest(self, lengths: tuple[int, ...]) -> list[int]:
        return [length for length in lengths if self.fits(length)][:1]


def _redrawn(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """New values within the range of the old, which keeps a probability a probability."""
    real = tensor.real if tensor.is_complex() else tensor
    finite = real[real.isfinite()].double()
    distinct = finite.unique()
    if len(distinct) <= 2 and finite.numel() > 2:  # labels, or a mask
        return _resampled(tensor, shape)
    low, high = (distinct[0].item(), distinct[-1].item()) if len(distinct) else (0, 1)
    return drawn_between(low, high, shape, tensor.dtype)


def _resampled(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return tensor.flatten()[torch.randint(tensor.numel(), shape)] if tensor.numel() else tensor.new_zeros(shape)


def _renamed(value: Any, old: int, new: int) -> Any:
    if is_list_of_integers(value):
        return type(value)(new if size == old else size for size in value)
    return value


def axes_of(case: Case, unique_indices: bool) -> Iterator[Axis]:
    """The first operand's axes that can take another length, the last one first."""
    first = subjects(case)[0]
    indices = [
        tensor
        for tensor in named_tensors(case.args, case.kwargs).values()
        if tensor.dtype in (torch.int32, torch.int64) and not is_among(tensor, subjects(case))
    ]
    for index in reversed(range(first.dim())):
        for renames, following in itertools.product((False, True), (*_FOLLOWING, _same_length)):
            if unique_indices and any(following(first, index, tensor) for tensor in indices):
                continue
            axis = Axis(case, index, following, renames)
            if measured := _measured(axis):
                scaled = _measured(dataclasses.replace(axis, scales_indices=True)) if indices else None
                yield scaled if scaled and _holds_positions(indices, first.shape[index]) else measured
                break


def _holds_positions(indices: list[Tensor], length: int) -> bool:
    return all(bool(((tensor >= -length) & (tensor < length)).all()) for tensor in indices)


def _measured(axis: Axis) -> Axis | None:
    work = []
    for length in _PROBES:
        case = axis.stretched(length)
        if (outputs := cpu_outputs(case)) is None:
            return None
        written = sum(output.numel() for output in outputs)
        work.append(max(elements(case), written, len(outputs) * _COST_OF_A_TENSOR if len(outputs) >= length else 0))
    return dataclasses.replace(axis, work=(work[0], work[1]))


def at_each_size(axes: list[Axis], small_factors: bool = False) -> Iterator[Case]:
    """Each edge on one axis in turn. Each axis empty, just past a block, and long with one sign."""
    for length, axis in zip(EDGES, itertools.cycle(axes)):
        yield from (each.stretched(length) for each in [each for each in (axis, *axes) if each.fits(length)][:1])
    for axis in axes:
        yield from map(axis.stretched, (0, *axis.longest((33,))))
        yield from (axis.stretched(length, positive=True) for length in axis.longest(_LONG))
    longest = _BEYOND_16_BITS_WITH_SMALL_FACTORS if small_factors else _BEYOND_16_BITS
    narrow = [axis for axis in axes if axis.fits(longest, 3 * _MAX_ELEMENTS)]
    yield from (axis.stretched(longest) for axis in narrow[:1])


def tiled(case: Case, unique_indices: bool) -> Case:
    """The last two axes both past a tile's edge, as far as the operator allows."""
    for position, length in enumerate((65, 33)):
        for axis in itertools.islice(axes_of(case, unique_indices), position, position + 1):
            case = axis.stretched(length) if axis.fits(length, _MAX_ELEMENTS // 6) else case
    return case
