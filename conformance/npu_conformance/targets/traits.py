"""Probes the traits of a device's arithmetic: subnormal numbers, the rounding of casts, and overflow.

A trait is what many kernels do alike. What only one or two do is a defect of those, and their own tests report it.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

KEPT, FLUSHED = "kept", "flushed"
NEAREST_EVEN, TOWARD_ZERO, HALF_AWAY, OTHER = "nearest even", "toward zero", "half away from zero", "other"
INFINITY, SATURATED = "infinity", "saturated"
_FEWEST_FLUSHING = 3
_FEWEST_SATURATING = 2
_SIDE = 16  # one tile of a matrix unit

Step = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Trait:
    """What the probe found for one dtype, and the operators that showed it."""

    value: str
    operators: tuple[str, ...] = ()


def subnormals(device: torch.device, dtype: torch.dtype) -> Trait:
    tiny = torch.finfo(dtype).smallest_normal
    steps: dict[str, tuple[float, Step]] = {
        "mul": (tiny, lambda x: x * torch.full_like(x, 0.25)),
        "add": (tiny / 4, lambda x: x + x),
        "div": (tiny, lambda x: x / torch.full_like(x, 4)),
        "exp": (math.log(tiny / 4), torch.exp),
        "sigmoid": (math.log(tiny / 2), torch.sigmoid),
        "sqrt": (tiny / 4, torch.sqrt),
        "sum": (tiny / 32, lambda x: x.sum(-1)),
        "mm": (tiny / 32, lambda x: x @ torch.ones_like(x)),
    }
    flushing = _operators_that(lambda result: result == 0, steps.items(), device, dtype)
    return Trait(FLUSHED, flushing) if len(flushing) >= _FEWEST_FLUSHING else Trait(KEPT)


def overflow(device: torch.device, dtype: torch.dtype) -> Trait:
    largest = torch.finfo(dtype).max
    steps: dict[str, tuple[float, Step]] = {
        "mul": (largest, lambda x: x * torch.full_like(x, 4)),
        "add": (largest, lambda x: x + x),
        "div": (largest, lambda x: x / torch.full_like(x, 0.25)),
        "exp": (math.log(largest) + 4, torch.exp),
    }
    saturating = _operators_that(lambda result: result == largest, steps.items(), device, dtype)
    return Trait(SATURATED, saturating) if len(saturating) >= _FEWEST_SATURATING else Trait(INFINITY)


def cast_rounding(device: torch.device, dtype: torch.dtype) -> Trait:
    """Of a cast from float32."""
    values = 1 + torch.arange(16, dtype=torch.float32, device="cpu") / 4 * torch.finfo(dtype).eps
    values = torch.cat([values, -values])
    cast = values.to(device).to(dtype).cpu()
    ways = (NEAREST_EVEN, TOWARD_ZERO, HALF_AWAY)
    return Trait(next((way for way in ways if torch.equal(cast, rounded(values, dtype, way))), OTHER), ("to",))


def rounded(values: Tensor, dtype: torch.dtype, way: str) -> Tensor:
    nearest = values.to(dtype)
    if way == NEAREST_EVEN:
        return nearest
    inward = torch.where(nearest.abs() > values.abs(), nearest.nextafter(torch.zeros_like(nearest)), nearest)
    if way == TOWARD_ZERO:
        return inward
    outward = inward.nextafter(torch.full_like(inward, math.inf).copysign(inward))
    return torch.where(values.double() == (inward.double() + outward.double()) / 2, outward, nearest)


def _operators_that(
    shows: Callable[[Tensor], Tensor],
    steps: Iterable[tuple[str, tuple[float, Step]]],
    device: torch.device,
    dtype: torch.dtype,
) -> tuple[str, ...]:
    found = []
    for name, (value, step) in steps:
        x = torch.full((_SIDE, _SIDE), value, dtype=dtype, device="cpu")
        try:
            if shows(step(x.to(device)).cpu()).all():
                found.append(name)
        except RuntimeError:  # the operator's own tests report that
            continue
    return tuple(found)
