"""Cuts a large call down to the rows and columns in which the device is furthest from the CPU.

The oracle runs a call dozens of times in float64, which a real model's sizes do not allow. Which axes of the arguments
belong to an axis of the result is found by trying: a cut is right if the smaller call gives that part of the result.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from npu_conformance.calls.call import Call
from npu_conformance.oracle.sampling import worst_positions

LARGE = 1 << 18  # elements of the arguments and the result together
_WORST = 2  # by each of two measures
_FEWEST_KEPT = 16
_MOST_CUTS_TRIED = 48
_SUMMING_ORDER = 2.0**-17  # a smaller call may sum in another order
# The CPU's kernels do not check their indices, so only the axes of batch and channel are tried.
_UNCHECKED_INDICES = ("pool", "embedding_bag")

Compute = Callable[[Call], Tensor]


@dataclass(frozen=True)
class Part:
    call: Call
    kept: dict[int, Tensor] = field(default_factory=dict)  # the indices on each axis of the result that was cut

    def of(self, result: Tensor) -> Tensor:
        for axis, indices in self.kept.items():
            result = result.index_select(axis, indices.to(result.device))
        return result

    def describe(self, shape: torch.Size) -> str:
        cuts = ", ".join(f"{len(indices)} of {shape[axis]} on axis {axis}" for axis, indices in self.kept.items())
        return f"Counts and positions are those of a part of the result, which has its largest errors: {cuts}."


def elements(call: Call, result: Tensor) -> int:
    return result.numel() + sum(tensor.numel() for tensor in call.tensors.values())


def part_around_the_worst(call: Call, compute: Compute, on_cpu: Tensor, actual: Tensor) -> Part:
    """`on_cpu` is what `compute` gives for the whole call."""
    worst = np.unravel_index(worst_positions(actual, on_cpu, _WORST).numpy(), actual.shape) if actual.dim() else ()
    part, generator = Part(call), torch.Generator().manual_seed(0)
    axes = range(min(actual.dim(), 2) if any(each in call.name for each in _UNCHECKED_INDICES) else actual.dim())
    for axis in sorted(axes, key=lambda axis: -actual.shape[axis]):
        length, size = actual.shape[axis], elements(part.call, on_cpu)
        is_long = length > 4 * _FEWEST_KEPT
        drawn = torch.randperm(length, generator=generator)[: max(length * LARGE // size, _FEWEST_KEPT * is_long)]
        indices = torch.tensor(sorted({*worst[axis].tolist(), *drawn.tolist(), *((0, length - 1) if is_long else ())}))
        if size <= LARGE or len(indices) == length:
            continue
        wanted = on_cpu.index_select(axis, indices)
        cuts = itertools.islice(_cuts(part.call, on_cpu.shape, axis, indices), _MOST_CUTS_TRIED)
        if smaller := next((cut for cut in cuts if _gives(compute, cut, wanted)), None):
            part, on_cpu = Part(smaller, {**part.kept, axis: indices}), wanted
    return part


def _cuts(call: Call, shape: torch.Size, axis: int, indices: Tensor) -> Iterator[Call]:
    """The ways to cut the arguments, the most likely first."""
    length, tensors = shape[axis], call.tensors

    def choices(tensor: Tensor) -> list[int | None]:
        equal = [at for at, size in enumerate(tensor.shape) if size == length]
        equal.sort(key=lambda at: (tensor.dim() - at != len(shape) - axis, at != axis))
        heads = tensor.shape[axis] if tensor.dim() == len(shape) == 4 else 1  # several queries may share a key
        is_grouped = heads > 1 and heads != length and not max(heads, length) % min(heads, length)
        return [*([axis] if is_grouped else []), *equal, None]

    def cut(tensor: Tensor, at: int) -> Tensor:
        size = tensor.shape[at]
        group = torch.arange(max(size // length, 1))
        return tensor.index_select(at, ((indices * size // length)[:, None] + group).flatten())

    def renamed(value: Any) -> Any:
        is_a_shape = isinstance(value, (list, tuple)) and all(type(size) is int for size in value)
        return [len(indices) if size == length else size for size in value] if is_a_shape else value

    for axes in itertools.product(*map(choices, tensors.values())):
        chosen = zip(tensors.items(), axes, strict=True)
        smaller = call.with_tensors({path: cut(tensor, at) for (path, tensor), at in chosen if at is not None})
        if any(at is not None for at in axes):
            yield smaller
        arguments = {name: renamed(value) for name, value in smaller.arguments.items()}
        if any(isinstance(value, list) and len(indices) in map(_as_size, value) for value in arguments.values()):
            yield Call(call.operator, arguments)


def _as_size(value: Any) -> int | None:
    return value if type(value) is int else None


def _gives(compute: Compute, call: Call, wanted: Tensor) -> bool:
    try:
        got = compute(call)
    except Exception:  # most cuts do not fit the operator
        return False
    if got.shape != wanted.shape or not wanted.is_floating_point():
        return got.shape == wanted.shape and torch.equal(got, wanted)
    rounding, got, wanted = 2 * torch.finfo(wanted.dtype).eps, got.double(), wanted.double()
    usual = math.sqrt(wanted.nan_to_num(0, 0, 0).square().mean())
    same = torch.isclose(got, wanted, _SUMMING_ORDER, _SUMMING_ORDER * usual, equal_nan=True)
    # Another order of summation changes the rounding of a few 16-bit results.
    return bool(same.double().mean() > 0.98 and (same | torch.isclose(got, wanted, rounding, rounding * usual)).all())
