"""`tl.reduce` and `tl.associative_scan` on whole arrays. The stock interpreter combines one element at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npu_emulator.triton.builder import block


class _Operands:
    """The arrays of one block or of a tuple of blocks, with the axis to work along in front."""

    def __init__(self, source: Any, axis: int | None, combine: Callable[..., Any]) -> None:
        self._is_tuple, self._combine = isinstance(source, tuple), combine
        blocks = source if self._is_tuple else (source,)
        self._dtypes = [each.dtype for each in blocks]
        self.rank = blocks[0].handle.data.ndim
        given = [each.handle.data for each in blocks]
        self.arrays = [data.ravel() if axis is None else np.moveaxis(data, axis, 0) for data in given]

    def combined(self, left: slice, right: slice) -> list[np.ndarray]:
        pairs = list(zip(self.arrays, self._dtypes, strict=True))
        results = self._combine(*(block(array[part], dtype) for part in (left, right) for array, dtype in pairs))
        return [result.handle.data for result in (results if isinstance(results, tuple) else (results,))]

    def result(self, shaped: Callable[[np.ndarray], np.ndarray]) -> Any:
        results = tuple(block(shaped(array), dtype) for array, dtype in zip(self.arrays, self._dtypes, strict=True))
        return results if self._is_tuple else results[0]


def reduce(input: Any, axis: int | None, combine_fn: Callable[..., Any], keep_dims: bool = False, **hints: Any) -> Any:
    operands = _Operands(input, axis, combine_fn)
    while (length := len(operands.arrays[0])) > 1:
        even = length - length % 2
        pairs = operands.combined(slice(0, even, 2), slice(1, even, 2))
        operands.arrays = [np.concatenate([new, old[even:]]) for new, old in zip(pairs, operands.arrays, strict=True)]
    kept = tuple(range(operands.rank)) if axis is None else (axis,)
    return operands.result(lambda array: np.expand_dims(array[0, ...], kept if keep_dims else ()))


def scan(input: Any, axis: int, combine_fn: Callable[..., Any], reverse: bool = False, **hints: Any) -> Any:
    operands = _Operands(input, axis, combine_fn)
    order, step = slice(None, None, -1 if reverse else 1), 1
    operands.arrays = [array[order] for array in operands.arrays]
    while step < len(operands.arrays[0]):
        tails = operands.combined(slice(None, -step), slice(step, None))
        operands.arrays = [np.concatenate([old[:step], new]) for new, old in zip(tails, operands.arrays, strict=True)]
        step *= 2
    return operands.result(lambda array: np.moveaxis(array[order], 0, axis))
