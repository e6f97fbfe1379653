"""Finds the elements that lie near a jump, such as a tie of argmax or the corner of ReLU, and their other values.

A probe has two runs on the CPU. The first moves every rounded result by a few ULP, and records what each discontinuous
operator decides. The second computes as usual, but with those decisions. So only the jumps change its result.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from npu_conformance.execute.inputs import WIDER
from npu_conformance.execute.outputs import Outputs, ValueKey
from npu_conformance.oracle.probes import values_in
from npu_conformance.oracle.rounding_model import ULP_PER_STEP
from npu_conformance.oracle.rule import Rule, equal, finite, tensor_errors
from npu_conformance.torch_internals.eager import CpuKernelMode
from npu_conformance.utils.trees import map_leaves, named_leaves

_ROUNDS = 8
# Each pair moves the same results in opposite directions. Large moves make it very unlikely that a jump is missed.
_AMPLITUDES = (1, -1, 3, -3)
_ULP_OF_A_SUM = 32
_TEN_BIT_MANTISSA = 2.0**-10

# Besides these, every operator that turns floats into integers or booleans makes a decision.
_STEPS = {"floor", "ceil", "round", "trunc", "sign", "sgn", "heaviside", "floor_divide", "histc"}
_CORNERS = {"relu", "clamp", "clamp_min", "clamp_max", "hardtanh", "softshrink", "hardsigmoid", "hardswish"}
_CORNERS |= {"maximum", "minimum", "fmax", "fmin", "amax", "amin"}
_LINEAR_BETWEEN_JUMPS = {"threshold", "hardshrink", "frac", "remainder", "fmod"}
_DECIDED_BY_SECOND_OPERAND = {
    f"{name}_backward"
    for name in ("threshold", "hardtanh", "leaky_relu", "hardsigmoid", "hardswish", "softshrink", "hardshrink")
} | {"_prelu_kernel_backward"}


@dataclass
class _Decision:
    operator: Any
    operands: list[torch.Tensor]
    results: list[torch.Tensor]


@dataclass
class Effect:
    """What the probes have done to one tensor. Each array has a value for each element."""

    low: np.ndarray  # the range of the values outside the element's bound, else NaN
    high: np.ndarray
    small_jump: np.ndarray  # the largest change that stayed inside the bound
    changed: np.ndarray  # by rounding alone, or by a jump
    scale_error: float = 0.0  # the largest, as `tensor_errors` defines these two
    median_error: float = 0.0

    def add(self, rule: Rule, values: np.ndarray, is_likely: bool) -> None:
        if is_likely and rule.bound is not None:
            scale, median = tensor_errors(rule.residual(values), rule.reference)
            self.scale_error, self.median_error = max(self.scale_error, scale), max(self.median_error, median)
        jumped = (rule.shares(values) > 1) & np.isfinite(values)
        parts = np.where(jumped, values, self.low).view(float)  # a complex number has a range for each part
        self.low = np.fmin(self.low.view(float), parts).view(self.low.dtype)
        self.high = np.fmax(self.high.view(float), parts).view(self.high.dtype)
        if rule.bound is not None:
            change = np.minimum(finite(np.abs(values - rule.cpu)), rule.bound)
            self.small_jump = np.maximum(self.small_jump, np.where(jumped, 0, change))


class Jumps:
    """Runs the probes, and holds their effect on each tensor."""

    def __init__(self, run: Callable[[], Outputs | None], rules: dict[ValueKey, Rule], reduced: bool) -> None:
        """`reduced` says that the device multiplies float32 matrices with 10-bit mantissas."""
        self._run, self._rules, self._reduced = run, rules, reduced
        self._rounds_left = _ROUNDS
        self.effects = {key: _no_effect(rule.cpu) for key, rule in rules.items()}

    def probe_more(self) -> bool:
        """Run one more round of probes. False if no more can be learned."""
        if not self._rounds_left:
            return False
        self._rounds_left -= 1
        cpu = {key: rule.cpu for key, rule in self._rules.items()}
        for amplitude in _AMPLITUDES:
            with _Moving(amplitude, 2 * self._rounds_left + (abs(amplitude) > 1), self._reduced) as moving:
                moved = self._run()
            if not moving.decides_on_rounded_values:
                self._rounds_left = 0
                return False
            with _Replaying(moving.decisions):
                jumped = self._run()
            for key, values in values_in(moved, cpu).items():
                self.effects[key].changed |= ~equal(values, cpu[key])
            for key, values in values_in(jumped, cpu).items():
                self.effects[key].add(self._rules[key], values, is_likely=abs(amplitude) == 1)
        return True


def _no_effect(like: np.ndarray) -> Effect:
    unknown = np.full(like.size, complex("nan+nanj") if np.iscomplexobj(like) else np.nan)
    return Effect(unknown, unknown, np.zeros(like.size), np.zeros(like.size, bool))


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [
        leaf for _, leaf in named_leaves(tree, "") if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    ]


def _name(func: Any) -> str:
    return str(func.overloadpacket.__name__).rstrip("_")


def _is_step(func: Any, kwargs: dict[str, Any]) -> bool:
    return _name(func) in _STEPS or bool(kwargs.get("rounding_mode"))


def _decides(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], results: list[torch.Tensor]) -> bool:
    if func.is_view or not any(each.is_floating_point() for each in _tensors(args)):
        return False
    is_listed = _is_step(func, kwargs) or _name(func) in _LINEAR_BETWEEN_JUMPS | _DECIDED_BY_SECOND_OPERAND
    return is_listed or not all(each.is_floating_point() or each.is_complex() for each in results)


def _listed_operands(func: Any, args: tuple[Any, ...]) -> list[torch.Tensor]:
    position = 1 if _name(func) in _DECIDED_BY_SECOND_OPERAND else 0 if _name(func) in _LINEAR_BETWEEN_JUMPS else None
    return [] if position is None else [each.clone() for each in _tensors(args[position])]


class _Moving(CpuKernelMode):
    """Moves each result that is not exact, and records the decisions."""

    def __init__(self, amplitude: float, seed: int, reduced: bool) -> None:
        super().__init__()
        self._amplitude, self._reduced = amplitude, reduced
        self._generator = torch.Generator().manual_seed(seed)
        self._has_moved = self.decides_on_rounded_values = False
        self.decisions: list[_Decision] = []

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func.is_view:
            return func(*args, **kwargs)
        operands, exact = _listed_operands(func, args), _in_float64(func, args, kwargs)
        returned = func(*args, **kwargs)
        results = _tensors(returned)
        if _decides(func, args, kwargs, results):
            self.decides_on_rounded_values |= self._has_moved
            self.decisions.append(_Decision(func, operands, [each.clone() for each in results]))
        self.decides_on_rounded_values |= self._has_moved and _name(func) in _CORNERS
        for result, wide in zip(results, exact, strict=False):
            if result.is_floating_point() and result.dtype in WIDER and result.shape == wide.shape:
                self._move(result, (result != wide) & result.isfinite(), torch.Tag.pointwise not in func.tags)
        return returned

    def _move(self, result: torch.Tensor, is_rounded: torch.Tensor, may_sum: bool) -> None:
        if not is_rounded.any() or 0 in result.stride():
            return
        self._has_moved = True
        if 2 * is_rounded.sum() > is_rounded.numel():  # the others are exact by chance, and not by another formula
            is_rounded = is_rounded | (result.isfinite() & (result != 0))
        values = torch.where(is_rounded, result.double(), 0)
        size, step = values.abs(), torch.finfo(result.dtype).eps
        if result.dtype == torch.float32:
            step *= _ULP_OF_A_SUM if may_sum else ULP_PER_STEP
            step = _TEN_BIT_MANTISSA if may_sum and self._reduced else step
        if may_sum and values.min() < 0 < values.max():  # the error of a sum that cancels has the size of its terms
            size = size.clamp(min=float(values.square().mean().sqrt()) / 2)
        signs = torch.randint(0, 2, result.shape, generator=self._generator) * 2 - 1
        lengths = 0.5 + torch.rand(result.shape, generator=self._generator)  # equal moves of two steps often cancel
        moved = (values + self._amplitude * step * size * signs * lengths).to(result.dtype)
        result.copy_(torch.where(is_rounded & moved.isfinite(), moved, result))


def _in_float64(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The operator's results without rounding, from copies of its operands. Empty if it cannot give them."""

    def widen(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(WIDER.get(value.dtype, value.dtype), copy=True)
        return WIDER.get(value, value) if isinstance(value, torch.dtype) else value

    if not any(each.is_floating_point() for each in _tensors(args)) or _name(func) in (
        "empty_like",
        "new_empty",
        "set",
    ):
        return []
    wide_args, wide_kwargs = map_leaves(widen, (args, kwargs))
    with contextlib.suppress(RuntimeError):
        return _tensors(func(*wide_args, **wide_kwargs))
    return []


class _Replaying(CpuKernelMode):
    """Gives each discontinuous operator its recorded decision, for as long as the two runs make the same calls."""

    def __init__(self, decisions: list[_Decision]) -> None:
        super().__init__()
        self._decisions = decisions[::-1]

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._decisions or self._decisions[-1].operator is not func:
            return func(*args, **kwargs)
        decision, operands = self._decisions[-1], _listed_operands(func, args)
        if _name(func) in _DECIDED_BY_SECOND_OPERAND and operands[0].shape == decision.operands[0].shape:
            return func(args[0], self._decisions.pop().operands[0], *args[2:], **kwargs)
        returned = func(*args, **kwargs)
        if _decides(func, args, kwargs, results := _tensors(returned)):
            self._decisions.pop()
            for result, recorded in zip(results, decision.results, strict=True):
                if result.shape != recorded.shape:
                    continue
                if _name(func) in _LINEAR_BETWEEN_JUMPS and operands:
                    jumped = (recorded - result).abs() > 2 * (decision.operands[0] - operands[0]).abs()
                    result.copy_(torch.where(jumped, recorded, result))
                elif _is_step(func, kwargs) or not (result.is_floating_point() or result.is_complex()):
                    result.copy_(recorded)
        return returned
