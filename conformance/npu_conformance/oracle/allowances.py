"""Accepts the elements that a probed trait of the device explains, so that one trait is one failing test."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from npu_conformance.dtypes import dtype_name
from npu_conformance.execute.outputs import ValueKey
from npu_conformance.oracle.probes import Arrays, as_array, values_in
from npu_conformance.oracle.reference import CpuReference
from npu_conformance.oracle.rule import Rule, equal, finite
from npu_conformance.targets import traits
from npu_conformance.torch_internals.eager import CpuKernelMode
from npu_conformance.utils.trees import map_leaves, named_leaves

ALLOWED = "allowed for a trait of the device"
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# A kernel may flush an inner value, as silu does its sigmoid. float16 is computed in float32, where none is subnormal.
_INNER_FACTOR = {torch.float32: 1024, torch.bfloat16: 1024, torch.float16: 1}
_CASTS = ("_to_copy", "copy_")


@dataclass(frozen=True)
class Allowed:
    """The device whose traits may explain a difference. Flushing always may."""

    device: torch.device
    every_trait: bool = False  # also the rounding of casts, and saturation


class Allowances:
    """For one case. It probes the device only for a trait that the case's values could show."""

    def __init__(self, cpu_ref: CpuReference, allowed: Allowed) -> None:
        self._cpu_ref, self._allowed = cpu_ref, allowed

    def explained(self, key: ValueKey, rule: Rule, actual: np.ndarray) -> np.ndarray:
        """Which elements are as the traits make them. Any that the rule rejects get a note."""
        explained = np.zeros(actual.size, bool)
        if not self._found or key not in self._emulated:
            return explained
        emulated, dtype = self._emulated[key], self._cpu_ref.working_dtype(key)
        rounding = 4 * torch.finfo(dtype).eps * finite(np.abs(emulated)) if dtype and rule.bound is not None else 0
        is_near = equal(actual, emulated) | (np.abs(actual * 1.0 - emulated) <= rounding)
        # A kernel may read a subnormal operand as a smaller one: with flushing on, glibc's powf takes it for 2^-150.
        is_between = (np.minimum(emulated, rule.cpu) <= actual) & (actual <= np.maximum(emulated, rule.cpu))
        explained = (is_near | is_between) & ~equal(emulated, rule.cpu)
        if dtype in self._flushing:
            explained |= np.abs(actual - rule.reference) <= _INNER_FACTOR[dtype] * torch.finfo(dtype).smallest_normal
        if (explained & (rule.shares(actual) > 1)).any():
            self._cpu_ref.notes.append(f"{ALLOWED}: {self._found}")
        return explained

    @cached_property
    def _found(self) -> str:
        parts = [f"it flushes subnormal numbers in {dtype_name(dtype)}" for dtype in self._flushing]
        parts += [f"it rounds casts to {dtype_name(dtype)} {way}" for dtype, way in self._roundings.items()]
        return "; ".join([*parts, *(f"it saturates in {dtype_name(dtype)}" for dtype in self._saturating)])

    @cached_property
    def _flushing(self) -> list[torch.dtype]:
        def has_tiny(values: Tensor) -> bool:
            limit = _INNER_FACTOR[values.dtype] * torch.finfo(values.dtype).smallest_normal
            return bool(((values != 0) & (values.abs() < limit)).any())

        return [each for each in self._dtypes(has_tiny) if traits.subnormals(self._allowed.device, each).operators]

    @cached_property
    def _saturating(self) -> list[torch.dtype]:
        dtypes = self._dtypes(lambda values: not values.isfinite().all()) if self._allowed.every_trait else []
        return [each for each in dtypes if traits.overflow(self._allowed.device, each).operators]

    @cached_property
    def _roundings(self) -> dict[torch.dtype, str]:
        casts = self._allowed.every_trait and self._cpu_ref.operators & {name.rstrip("_") for name in _CASTS}
        dtypes = self._dtypes(lambda values: values.dtype != torch.float32) if casts else []
        ways = {each: traits.cast_rounding(self._allowed.device, each).value for each in dtypes}
        return {dtype: way for dtype, way in ways.items() if way in (traits.TOWARD_ZERO, traits.HALF_AWAY)}

    def _dtypes(self, shows: Callable[[Tensor], bool]) -> list[torch.dtype]:
        tensors = [each for each in self._cpu_ref.result.values.values() if each.dtype in _FLOATS]
        return [dtype for dtype in _FLOATS if any(each.dtype == dtype and shows(each) for each in tensors)]

    @cached_property
    def _emulated(self) -> Arrays:
        with _WithTraits(self._flushing, self._roundings, self._saturating):
            outputs = self._cpu_ref.run(wide=False)
        return values_in(outputs, {key: as_array(value) for key, value in self._cpu_ref.result.values.items()})


class _WithTraits(CpuKernelMode):
    """The CPU's kernels, with the traits applied to their operands and results."""

    def __init__(self, flushing: list[Any], roundings: dict[Any, str], saturating: list[Any]) -> None:
        super().__init__()
        self._flushing, self._roundings, self._saturating = flushing, roundings, saturating

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        if name in _CASTS:
            result, source = func(*args, **kwargs), args[name == "copy_"]
            if (way := self._roundings.get(result.dtype)) and source.dtype == torch.float32:
                result.copy_(traits.rounded(source, result.dtype, way))
            return result
        if func.is_view or "empty" in name:
            return func(*args, **kwargs)
        kept = args[:1] if name.endswith("_") else ()  # it is written to
        args = (*kept, *map_leaves(self._flushed, args[len(kept) :]))
        returned = func(*args, **kwargs)
        for _, result in named_leaves(returned, ""):
            if isinstance(result, Tensor) and result.dtype in _FLOATS and 0 not in result.stride():
                largest = torch.finfo(result.dtype).max if result.dtype in self._saturating else float("inf")
                result.copy_(self._flushed(result).clamp(-largest, largest))
        return returned

    def _flushed(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or value.dtype not in self._flushing or value.layout != torch.strided:
            return value
        return torch.where(value.abs() < torch.finfo(value.dtype).smallest_normal, value * 0, value)
