"""The description of one call of a collective, and the plain arithmetic that says what it must give."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

PREMUL_FACTOR = 0.375  # exact in every float type
_FOLDS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("SUM", "AVG", "PREMUL_SUM", "PREMUL_SUM_tensor"), torch.add),
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}
OPS = tuple(_FOLDS)


@dataclass(frozen=True)
class Expected:
    values: Tensor
    tolerance: Tensor | None = None  # for each element; None if the values must be equal


@dataclass(frozen=True)
class Collective:
    """One call on every rank. Its root, if it has one, is the last rank of its group."""

    call: str  # a key of CALLS
    op: str = "SUM"  # a name in ReduceOp, or PREMUL_SUM_tensor for a factor that is a tensor
    dtype: torch.dtype = torch.float32
    shape: tuple[int, ...] = (2, 3, 2, 5)  # of what one rank sends to one other
    inputs: str = "contiguous"  # a layout, or a private format
    outputs: str = "contiguous"
    async_op: bool = False
    groups: tuple[tuple[int, ...], ...] = ()  # subgroups, which make the call at the same time; none for all ranks
    by_group_rank: bool = False  # peers are named by `group_src` and `group_dst`
    checks_inputs: bool = True  # False where a test of its own does, so that one known defect cannot hide another

    def values(self, seed: int, ranks: int, shape: tuple[int, ...]) -> Tensor:
        """Numbers of which `ranks` can be reduced with no overflow. Integers use all the bits that this allows."""
        generator = torch.Generator().manual_seed(seed)
        if self.dtype == torch.bool:
            return torch.rand(shape, generator=generator) < 0.5
        if self.dtype.is_floating_point or self.dtype.is_complex:
            wide = torch.randn(shape, generator=generator, dtype=torch.promote_types(self.dtype, torch.float64))
            return (wide + wide.sgn() / 4).to(self.dtype)  # away from zero, so that no product underflows
        limits = torch.iinfo(self.dtype)
        largest = {"SUM": limits.max // ranks, "PRODUCT": int(limits.max ** (1 / ranks) * 0.999)}.get(
            self.op, limits.max - 1
        )
        return torch.randint(max(-largest, limits.min), largest + 1, shape, generator=generator, dtype=self.dtype)

    def reduced(self, terms: list[Tensor]) -> Expected:
        """Each step may be off by 1 ULP of the largest possible partial result, so any order passes."""
        fold = _FOLDS[self.op]
        if fold not in (torch.add, torch.mul) or not (self.dtype.is_floating_point or self.dtype.is_complex):
            return Expected(functools.reduce(fold, terms))
        scale = 1 / len(terms) if self.op == "AVG" else PREMUL_FACTOR if self.op.startswith("PREMUL") else 1
        wide = [term.to(torch.promote_types(self.dtype, torch.float64)) * scale for term in terms]
        steps = len(terms) - 1 + (scale != 1)
        largest = functools.reduce(fold, map(torch.abs, wide))
        return Expected(functools.reduce(fold, wide), steps * torch.finfo(self.dtype).eps * largest)
