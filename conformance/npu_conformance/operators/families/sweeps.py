"""Operands for elementwise functions that cover the whole range of a dtype.

They are fixed grids, so a defect at one value shows under every seed. All have one length, so that one compiled
kernel takes them all.
"""

import math

import torch
from torch import Tensor

LENGTH = 1031  # past 1024, and prime, so that every vector loop has a tail

Operands = tuple[Tensor, Tensor]


def _cycled(values: Tensor) -> Tensor:
    return values[torch.arange(LENGTH) % len(values)]


def _each_pair(values: list[float] | list[int], dtype: torch.dtype) -> Operands:
    column = torch.tensor(values, dtype=dtype)
    left, right = torch.cartesian_prod(column, column).T
    return _cycled(left), _cycled(right)


def _shuffled_pair(values: Tensor) -> Operands:
    return values, values[(torch.arange(LENGTH) * 389 + 7) % LENGTH]


def _magnitudes(low: float, high: float, dtype: torch.dtype) -> Operands:
    sizes = torch.logspace(math.log2(low), math.log2(high), LENGTH, base=2, dtype=torch.float64).clamp(max=high)
    return _shuffled_pair((sizes * (1 - torch.arange(LENGTH) % 2 * 2)).to(dtype))


def ordinary(dtype: torch.dtype) -> dict[str, Operands]:
    if dtype == torch.bool:
        return {"each pair": _each_pair([0, 1], dtype)}
    if dtype.is_complex:
        parts = {name: torch.complex(*pair) for name, pair in ordinary(dtype.to_real()).items()}
        return {name: _shuffled_pair(parts[name]) for name in ("around one", "small")}
    if not dtype.is_floating_point:
        return _integers(dtype)
    info = torch.finfo(dtype)
    steps = torch.arange(1, 17, dtype=torch.float64) * info.eps
    whole = 1 / info.eps  # from here on, every float is a whole number
    edges = [0.5 - info.eps / 4, 0.5, 1.5, 2.5, whole / 2 + 0.5, whole - 0.5, whole + 1, 1.0, 2.0, 3.0, 6.0, 20.0]
    return {
        "around one": _magnitudes(2**-4, 8, dtype),
        "small": _magnitudes(2**-12, 2**-4, dtype),
        "very small": _magnitudes(info.smallest_normal, 2**-12, dtype),
        "large": _magnitudes(8, 128, dtype),
        "very large": _magnitudes(128, info.max, dtype),
        "next to one": _shuffled_pair(_cycled(torch.cat([1 - steps, 1 + steps, steps - 1, -1 - steps])).to(dtype)),
        "ties and halves": _each_pair([0.0, *edges, *(-edge for edge in edges)], dtype),
    }


def _integers(dtype: torch.dtype) -> dict[str, Operands]:
    info = torch.iinfo(dtype)
    # The first whole numbers that bfloat16, float16, float32, int32 and float64 cannot hold.
    inexact = [sign * (2**bits + 1) for bits in (8, 11, 24, 31, 53) for sign in (1, -1)]
    limits = [info.min, info.min + 1, info.max - 1, info.max, -2, -1, 0, 1, 2, 3, 7, *inexact]
    return {
        "small integers": _each_pair([value for value in range(-15, 17) if value >= info.min], dtype),
        "integer limits": _each_pair([value for value in limits if info.min <= value <= info.max], dtype),
    }


def nonfinite(dtype: torch.dtype) -> Operands:
    return _each_pair([math.nan, math.inf, -math.inf, 0.0, 0.75, -2.0], dtype)


def zeros(dtype: torch.dtype) -> Operands:
    return _each_pair([0.0, -0.0, 0.25, -0.25, 2.0, -2.0], dtype)


def subnormal(dtype: torch.dtype) -> Operands:
    info = torch.finfo(dtype)
    tiny = [info.smallest_normal * share for share in (16 * info.eps, 0.25, 0.75, 1.0)]
    return _each_pair([*tiny, *(-value for value in tiny), 0.5, -2.0], dtype)
