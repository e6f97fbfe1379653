"""How much a correct kernel may round in one step or in one sum, and a float64 run that adds such errors."""

import contextlib
import math
from typing import Any

import numpy as np
import torch

from npu_conformance.torch_internals.eager import CpuKernelMode, computes_new_values, decomposition_of
from npu_conformance.utils.trees import map_leaves, named_leaves

ULP_PER_STEP = 4
_MAX_RANDOM_ERROR_ULP = 128  # reached by sums of 16,384 terms
_MAX_SYSTEMATIC_ERROR_ULP = 512
_MAX_GROWTH = 16  # of a step's size over its operator's. PyTorch decomposes cumsum into an n by n matrix
_SMALL = 4096
_TO_WHOLE_NUMBERS = {"floor", "ceil", "round", "trunc"}
_KEEP_WHOLE_NUMBERS = {"add", "sub", "clamp", "where"}
_LARGEST_EXACT_INTEGER = 2**24  # in float32


def ulp_of_a_sum(terms: int, repeating: int) -> float:
    """The tolerance of a sum. Errors grow with the square root of the terms, or linearly among equal terms."""
    return max(min(math.sqrt(terms), _MAX_RANDOM_ERROR_ULP), min(repeating / 8, _MAX_SYSTEMATIC_ERROR_ULP))


class RoundingModel(CpuKernelMode):
    """Decomposes operators as PyTorch's compilers do, and perturbs each result by the tolerance of that step."""

    def __init__(self, ulp_size: float, seed: int) -> None:
        super().__init__()
        self._ulp_size = ulp_size
        self._generator = torch.Generator().manual_seed(seed)
        self._max_elements: int | None = None  # set during a decomposition

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors = [leaf for _, leaf in named_leaves((args, kwargs), "") if isinstance(leaf, torch.Tensor)]
        if self._max_elements and not func.is_view and _elements_touched(func, tensors) > self._max_elements:
            raise MemoryError("the decomposition is much larger than its operator")
        operands = list(filter(_is_wide, tensors))
        if not (operands and computes_new_values(func)):
            return func(*args, **kwargs)
        result, largest = func(*args, **kwargs), max(operand.numel() for operand in operands)
        if _computes_an_index(func, operands, result):
            return result
        if decomposition := decomposition_of(func):
            outer = self._max_elements
            sizes = [leaf.numel() for _, leaf in named_leaves(result, "") if isinstance(leaf, torch.Tensor)]
            self._max_elements = outer or _MAX_GROWTH * max(largest, _SMALL, *sizes)
            try:
                with contextlib.suppress(Exception):  # it may refuse what the operator takes
                    with self:
                        in_steps = decomposition(*args, **kwargs)
                    if in_steps is not NotImplemented:
                        return self._with_saved_outputs(in_steps, result, largest)
            finally:
                self._max_elements = outer
        return map_leaves(lambda value: self._perturbed(value, largest), result)

    def _with_saved_outputs(self, in_steps: Any, result: Any, operand_elements: int) -> Any:
        """The backward kernel reads the saved outputs, and a decomposition may return something else in their place.

        That of attention returns the weights for `logsumexp`.
        """
        if not isinstance(result, tuple):
            return in_steps
        return tuple(
            step if np.shape(step) == np.shape(own) else self._perturbed(own, operand_elements)
            for step, own in zip(in_steps, result, strict=True)
        )

    def _perturbed(self, value: Any, operand_elements: int) -> Any:
        if not _is_wide(value) or not value.numel():
            return value
        terms = operand_elements // value.numel()
        ulp = ULP_PER_STEP + (ulp_of_a_sum(terms, terms) if terms > 1 else 0)
        signs = torch.randint(0, 2, value.shape, generator=self._generator, dtype=torch.float64) * 2 - 1
        return value.clone().mul_(1 + self._ulp_size * ulp * signs)


def _computes_an_index(func: Any, operands: list[torch.Tensor], result: Any) -> bool:
    """Such steps are exact. Resampling casts their results to integers, so a tiny error would select another pixel."""
    name = func.overloadpacket.__name__
    if name in _TO_WHOLE_NUMBERS:
        return _is_whole(result)
    return name in _KEEP_WHOLE_NUMBERS and all(map(_is_whole, [*operands, result]))


def _is_whole(values: torch.Tensor) -> bool:
    return not values.is_complex() and bool(((values.frac() == 0) & (values.abs() <= _LARGEST_EXACT_INTEGER)).all())


def _elements_touched(func: Any, tensors: list[torch.Tensor]) -> int:
    if torch.Tag.pointwise in func.tags:
        return math.prod(np.broadcast_shapes(*(tensor.shape for tensor in tensors)))
    return max((tensor.numel() for tensor in tensors), default=0)


def _is_wide(value: Any) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and value.dtype in (torch.float64, torch.complex128)
