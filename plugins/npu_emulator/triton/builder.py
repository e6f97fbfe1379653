"""The operations of Triton's interpreter: memory access with bounds checks, and corrections where it departs from the
compiler. The stock one truncates to bfloat16, lets `maxnum` return NaN, and knows none of Ascend's extensions.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter as stock
from triton.runtime.interpreter import TensorHandle

from npu_emulator import gaps
from npu_emulator.errors import KernelFault

ADDRESS_BITS = 44  # argument i gets the addresses around i << 44, so a pointer out of bounds still names its tensor
_STRAY_INTEGER = 77  # what a load outside its buffer gives; a float is NaN. That is harmless unless the value is used
_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("tan", "tanh", "log1p", "isinf", "isnan", "ldexp")},
    "atan": np.arctan,
    "pow": np.power,
    "powi": np.power,
    "recip": np.reciprocal,
    "relu": lambda x: np.maximum(x, 0),
    "ilogb": lambda x: np.frexp(x)[1] - 1,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x).astype(np.float64)),
}
_ATOMICS = {
    **dict.fromkeys(("ADD", "FADD"), np.add),
    **dict.fromkeys(("MAX", "UMAX"), np.maximum),
    **dict.fromkeys(("MIN", "UMIN"), np.minimum),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}
_stock_dtype = stock._get_np_dtype


class OverBudget(Exception):
    """A launch made more loads and stores than it was allowed."""


def numpy_dtype(dtype: Any) -> np.dtype:
    return np.dtype(np.uint64) if dtype.scalar.is_ptr() else _scalar_dtype(dtype.scalar.name)


@functools.cache
def _scalar_dtype(name: str) -> np.dtype:
    return np.dtype(ml_dtypes.bfloat16) if name == "bf16" else _stock_dtype(tl.dtype(name))


def memory_of(tensor: torch.Tensor) -> np.ndarray:
    """The bytes of a tensor's whole storage. The array does not keep it alive."""
    storage = tensor.untyped_storage()
    return np.frombuffer(memoryview((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr() or 1)), np.uint8)


def block(data: np.ndarray, dtype: Any) -> Any:
    kind = tl.block_type(dtype, list(data.shape)) if data.ndim else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(data), dtype), kind)


class _Builder(stock.InterpreterBuilder):
    accesses, budget = 0, math.inf
    arguments: dict[int, tuple[str, np.ndarray]]  # the name and the memory of each pointer of the current launch

    def _locate(self, pointers: Any, mask: Any, verb: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The elements of the pointers' tensor, their indices in it, and the unmasked lanes inside and outside it."""
        self.accesses += 1
        if self.accesses > self.budget:
            raise OverBudget
        dtype, addresses = numpy_dtype(pointers.get_element_ty()), pointers.data.astype(np.int64)
        slot = (int(addresses.flat[0]) + (1 << ADDRESS_BITS - 1)) >> ADDRESS_BITS
        name, memory = self.arguments.get(slot, ("no argument", np.zeros(0, np.uint8)))
        elements = memory[: len(memory) // dtype.itemsize * dtype.itemsize].view(dtype)
        index = (addresses - (slot << ADDRESS_BITS)) // dtype.itemsize
        wanted = np.broadcast_to(mask.data.astype(bool), index.shape)
        inside = wanted & (index >= 0) & (index < len(elements))
        stray = wanted & ~inside
        if verb != "load" and stray.any():
            raise KernelFault(
                f"out of bounds: {verb} of element {index[stray][0]} of {name}, which has {len(elements)}"
            )
        return elements, index, inside, stray

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *hints: Any) -> Any:
        elements, index, inside, stray = self._locate(pointers, mask, "load")
        values = np.full(index.shape, 0 if other is None else other.data, elements.dtype)
        values[inside] = elements[index[inside]]
        values[stray] = _STRAY_INTEGER if elements.dtype.kind in "iub" else np.nan
        return TensorHandle(values, pointers.get_element_ty())

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *hints: Any) -> None:
        elements, index, inside, _ = self._locate(pointers, mask, "store")
        elements[index[inside]] = np.broadcast_to(value.data, index.shape)[inside]

    def create_atomic_rmw(self, operation: Any, pointers: Any, value: Any, mask: Any, *hints: Any) -> Any:
        elements, index, inside, _ = self._locate(pointers, mask, "update")
        before = elements[np.where(inside, index, 0)]
        _ATOMICS[operation.name].at(elements, index[inside], np.broadcast_to(value.data, index.shape)[inside])
        return TensorHandle(before, value.dtype.scalar)

    def cast_impl(self, source: Any, dtype: Any) -> Any:
        return TensorHandle(source.data.astype(numpy_dtype(dtype)), dtype.scalar)

    def binary_op(self, left: Any, right: Any, function: Callable[..., np.ndarray]) -> Any:
        data = function(left.data, right.data)
        return TensorHandle(data, tl.int1 if data.dtype == bool else left.dtype.scalar)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, arguments: list[Any], dtype: Any, is_pure: bool
    ) -> Any:
        name = symbol.removeprefix("__hmf_")
        function = _LIBDEVICE.get(name) or _LIBDEVICE.get(name.removesuffix("Dh").removesuffix("f"))
        if function is None:
            raise gaps.record(gaps.GENERATED_KERNEL, f"libdevice's {symbol}")
        return TensorHandle(function(*(each.data for each in arguments)).astype(numpy_dtype(dtype)), dtype.scalar)

    def create_extract_slice(self, whole: Any, offsets: list[Any], sizes: list[int], strides: list[int]) -> Any:
        return TensorHandle(whole.data[_window(offsets, sizes, strides)], whole.dtype)

    def create_insert_slice(
        self, whole: Any, part: Any, offsets: list[Any], sizes: list[int], strides: list[int]
    ) -> Any:
        data = whole.data.copy()
        data[_window(offsets, sizes, strides)] = part.data
        return TensorHandle(data, whole.dtype)

    def get_all_ones_value(self, dtype: Any) -> Any:
        return TensorHandle(~np.zeros(1, numpy_dtype(dtype)), dtype.scalar)

    def get_int1_ty(self) -> Any:
        return tl.int1

    def get_bf16(self, value: float) -> Any:
        return TensorHandle(np.array([value], ml_dtypes.bfloat16), tl.bfloat16)

    create_maxnumf = functools.partialmethod(binary_op, function=np.fmax)
    create_minnumf = functools.partialmethod(binary_op, function=np.fmin)
    create_mod = create_frem = functools.partialmethod(binary_op, function=np.fmod)
    create_tanh = functools.partialmethod(stock.InterpreterBuilder.unary_op, op=np.tanh)


def _window(offsets: list[Any], sizes: list[int], strides: list[int]) -> tuple[slice, ...]:
    starts = [offset.data.item() for offset in offsets]
    return tuple(slice(at, at + size * step, step) for at, size, step in zip(starts, sizes, strides, strict=True))


builder = stock.interpreter_builder = _Builder()
builder.options = stock.InterpreterOptions(sanitize_overflow=False)
stock._get_np_dtype = numpy_dtype
