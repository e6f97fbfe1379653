"""A float64 run that errs a little at every step, which shows what rounding inside a function does to its result."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch

from npu_conformance.execute.cpu_modes import EagerDispatchMode
from npu_conformance.utils.trees import map_leaves, named_leaves

ULP_PER_STEP = 4
_MAX_RANDOM_ERROR_ULP = 128  # in units of the last place, reached by sums of 16,384 terms
_MAX_SYSTEMATIC_ERROR_ULP = 512


def ulp_of_a_sum(terms: int, repeating: int) -> float:
    """Rounding errors add up like a random walk, or in step among terms that may repeat."""
    return max(min(math.sqrt(terms), _MAX_RANDOM_ERROR_ULP), min(repeating / 8, _MAX_SYSTEMATIC_ERROR_ULP))


class RoundingModel(EagerDispatchMode):
    """Takes operators apart as PyTorch's compilers do, and moves each result by what that one step is allowed."""

    def __init__(self, last_place: float, seed: int) -> None:
        super().__init__()
        self._last_place = last_place
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operands = [leaf for _, leaf in named_leaves((args, kwargs), "") if _is_wide(leaf)]
        if func.is_view or func._schema.is_mutable or not operands or func.overloadpacket is torch.ops.aten._to_copy:
            return func(*args, **kwargs)
        if decomposition := torch._decomp.decomposition_table.get(func):
            with self, contextlib.suppress(Exception):  # it may refuse what the operator takes
                if (result := decomposition(*args, **kwargs)) is not NotImplemented:
                    return result
        largest = max(operand.numel() for operand in operands)
        return map_leaves(lambda value: self._moved(value, largest), func(*args, **kwargs))

    def _moved(self, value: Any, operand_elements: int) -> Any:
        if not _is_wide(value) or not value.numel():
            return value
        terms = operand_elements // value.numel()
        ulp = ULP_PER_STEP + (ulp_of_a_sum(terms, terms) if terms > 1 else 0)
        signs = torch.randint(0, 2, value.shape, generator=self._generator, dtype=torch.float64) * 2 - 1
        return value.clone().mul_(1 + self._last_place * ulp * signs)


def _is_wide(value: Any) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and value.dtype in (torch.float64, torch.complex128)
