"""Compares the outputs of a device with the CPU reference. Everything here runs on the CPU."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from npu_conformance.dtypes import dtype_name
from npu_conformance.execute.inputs import WIDER
from npu_conformance.execute.outputs import Outputs, TensorMetadata, ValueKey
from npu_conformance.oracle import ascend_standards as standards
from npu_conformance.oracle import tolerance
from npu_conformance.oracle.reference import CpuReference, as_array, equal, same_values


@dataclass(frozen=True)
class WorstElement:
    """The element of one tensor whose error is the largest share of its bound."""

    key: ValueKey
    index: int
    bound: float
    share: float


@dataclass(frozen=True)
class Mismatch:
    """One way in which a run differs from the reference: in the values of a tensor, or in its metadata."""

    text: str
    element: WorstElement | None = None
    imprecise: bool = False  # outside our bound, but inside Ascend's mixed standard
    same_as_eager: bool = False
    metadata: tuple[str, str] | None = None  # the output, and the field of TensorMetadata that is wrong
    bounds: np.ndarray = field(default_factory=lambda: np.zeros(0))


@dataclass
class Comparison:
    """The oracle's answer for one run. The run is correct if there is no mismatch."""

    mismatches: list[Mismatch] = field(default_factory=list)
    worst: WorstElement | None = None


@dataclass(frozen=True)
class Oracle:
    """Compares runs on one device under one precision policy. It keeps no state between cases."""

    device: torch.device
    precision: str = "default"
    reduced_precision: frozenset[str] = frozenset()

    def judge(self, cpu_ref: CpuReference, actual: Outputs, eager: Outputs | None = None) -> Comparison:
        """Compare metadata, then values. `eager` is given when `actual` is the compiled result."""
        comparison = Comparison(list(self._metadata_mismatches(cpu_ref, actual, eager)))
        if cpu_ref.random:
            return comparison
        for key, got in actual.values.items():
            if key not in cpu_ref.result.values:
                continue  # a difference in structure, reported above
            with np.errstate(all="ignore"):
                element, mismatch = self._judge_value(cpu_ref, key, got, eager.values.get(key) if eager else None)
            if mismatch:
                comparison.mismatches.append(mismatch)
            if element and (comparison.worst is None or element.share > comparison.worst.share):
                comparison.worst = element
        return comparison

    def _metadata_mismatches(self, cpu_ref: CpuReference, actual: Outputs, eager: Outputs | None) -> Iterator[Mismatch]:
        names, expected = list(actual.metadata), cpu_ref.result.metadata
        if names != list(expected):
            same = eager is not None and names == list(eager.metadata)
            yield Mismatch(f"returns {names}, not {list(expected)}", same_as_eager=same)
            return
        for name, got in actual.metadata.items():
            own, peer = expected[name], eager.metadata.get(name) if eager else None
            if not (isinstance(got, TensorMetadata) and isinstance(own, TensorMetadata)):
                if got != own:
                    yield Mismatch(
                        f"{name} is {_kind(got)}, not {_kind(own)}", same_as_eager=eager is not None and got == peer
                    )
                continue
            peer = peer if isinstance(peer, TensorMetadata) else None
            for attribute, text in self._tensor_differences(cpu_ref, name, got, own, peer):
                same = getattr(got, attribute) == getattr(peer, attribute, None)
                yield Mismatch(f"{name} {text}", same_as_eager=peer is not None and same, metadata=(name, attribute))

    def _tensor_differences(
        self, cpu_ref: CpuReference, name: str, got: TensorMetadata, own: TensorMetadata, eager: TensorMetadata | None
    ) -> Iterator[tuple[str, str]]:
        for attribute in ("shape", "dtype"):
            if getattr(got, attribute) != getattr(own, attribute):
                yield attribute, f"has {attribute} {getattr(got, attribute)}, not {getattr(own, attribute)}"
        # A copy to another device shares no storage, although the same line is a no-op on the CPU.
        if got.shares_with != own.shares_with and got.device == self.device:
            yield "shares_with", f"should be {_view_or_copy(own)}, but is {_view_or_copy(got)}"
        if eager and got.device != eager.device:
            yield "device", f"is on {got.device}, and in eager mode on {eager.device}"
        elif not eager and got.device != self.device and name in cpu_ref.outputs_meant_for_device:
            yield "device", f"is on {got.device}, not on {self.device}"
        comparable = cpu_ref.case.compares_strides and got.shape == own.shape
        if eager and comparable and got.strides not in (eager.strides, own.strides):
            yield "strides", f"has strides {_strides(got)}, and in eager mode {_strides(eager)}"

    def _judge_value(
        self, cpu_ref: CpuReference, key: ValueKey, got: torch.Tensor, eager: torch.Tensor | None
    ) -> tuple[WorstElement | None, Mismatch | None]:
        own_tensor, reference_tensor = cpu_ref.expected(key)
        if got.shape != own_tensor.shape:
            text = f"{key} has shape {tuple(got.shape)}, not {tuple(own_tensor.shape)}"
            return None, Mismatch(text, same_as_eager=eager is not None and eager.shape == got.shape)
        if not got.numel() or (key.is_input and same_values(got, own_tensor)):
            return None, None
        actual, own, reference = as_array(got), as_array(own_tensor), as_array(reference_tensor)
        right = equal(actual, own)
        if reference_tensor is not own_tensor and not right.all():
            right |= equal(actual, as_array(reference_tensor.to(own_tensor.dtype)))
        dtype = _working_dtype(cpu_ref, key, own_tensor)

        error = np.abs(actual - reference) if dtype else (~right).astype(float)
        # A NaN or an infinity is either right or infinitely wrong.
        error = np.where(np.isfinite(error), error, np.where(right, 0, np.inf))
        if dtype is None or (not right.all() and tolerance.is_exact(cpu_ref, key)):
            bound, share, imprecise = np.zeros(actual.size), np.where(right, 0, np.inf), False
            wrong = (~right).sum()
            problem = f"{wrong} of {actual.size} elements differ; an exact match is required" if wrong else ""
        else:
            bound, problem, imprecise = self._judge_floats(cpu_ref, key, dtype, error, right, own, reference)
            share = error / bound
        # Among elements that all have an infinite share, show the one with the largest error.
        index = int(np.argmax(np.where(np.isinf(share), error + 1, 0) if np.isinf(share).any() else share))
        allowed = float(bound[index]) if np.isfinite(reference[index]) else 0.0
        element = WorstElement(key, index, allowed, float(share[index]))
        if not problem:
            return element, None
        same = eager is not None and eager.shape == got.shape and _agree(actual, as_array(eager), bound)
        return element, Mismatch(f"{key}: {problem}", element, imprecise, same, bounds=bound)

    def _judge_floats(
        self,
        cpu_ref: CpuReference,
        key: ValueKey,
        dtype: torch.dtype,
        error: np.ndarray,
        right: np.ndarray,
        own: np.ndarray,
        reference: np.ndarray,
    ) -> tuple[np.ndarray, str, bool]:
        """The bound, the problem or "", and whether the problem is only imprecision."""
        bound = tolerance.basic_bound(dtype, own, reference)
        if right.all() or (self.precision not in standards.RATIOS and not _excess(error, bound, right)):
            return bound, "", False
        reduced = tolerance.is_reduced(cpu_ref, dtype, self.reduced_precision)
        bound = tolerance.probed_bound(cpu_ref, key, dtype, reduced)
        if np.isfinite(error).all() and _excess(error, bound, right):
            bound = np.maximum(bound, tolerance.stepwise_bound(cpu_ref, key, dtype))
        name = "hf32" if reduced else dtype_name(dtype)
        size = np.nan_to_num(np.abs(reference), nan=0, posinf=0)
        meets_mixed = standards.meets_mixed(name, np.where(right, 0, error), size)
        if self.precision in standards.RATIOS and standards.covers(name) and np.isfinite(error).all():
            cpu_error = np.nan_to_num(np.abs(own - reference), nan=0, posinf=0)
            return bound, standards.exceeded_limit(self.precision, name, error, cpu_error, size), meets_mixed
        if self.precision == "mixed" and meets_mixed:
            return bound, "", False
        return bound, _excess(error, bound, right), meets_mixed


def _working_dtype(cpu_ref: CpuReference, key: ValueKey, own: torch.Tensor) -> torch.dtype | None:
    """The precision in which a value was computed. None for integers and booleans."""
    if not (own.is_floating_point() or own.is_complex()):
        return None
    if cpu_ref.result.is_python_number(key):  # it is only as precise as the tensor that it came from
        narrow = [tensor.dtype for tensor in cpu_ref.inputs.values() if tensor.dtype in WIDER]
        return max(narrow, key=lambda dtype: torch.finfo(dtype).eps, default=own.dtype).to_real()
    return own.dtype.to_real()


def stride_mismatches(cpu_ref: CpuReference, eager: Outputs) -> Iterator[Mismatch]:
    for name, got in eager.metadata.items():
        own = cpu_ref.result.metadata.get(name)
        if isinstance(got, TensorMetadata) and isinstance(own, TensorMetadata) and got.strides != own.strides:
            text = f"{name} has strides {_strides(got)}, and on the CPU {_strides(own)}"
            yield Mismatch(text, metadata=(name, "strides"))


def _excess(error: np.ndarray, bound: np.ndarray, right: np.ndarray) -> str:
    """How the errors exceed their bounds, or ""."""
    share = np.where(right, 0, error / bound)
    if special := int(np.isinf(error).sum()):
        return f"{special} of {share.size} elements differ in NaN or infinity"
    if outside := int((share > 1).sum()):
        return f"{outside} of {share.size} elements are outside the bound"
    if share.mean() > (allowed := tolerance.mean_share_allowed(share.size)):
        return f"the mean error is {share.mean():.0%} of the bound, and {allowed:.0%} is allowed"
    return ""


def _agree(compiled: np.ndarray, eager: np.ndarray, bound: np.ndarray) -> bool:
    same = equal(compiled, eager)
    return bool(same.all() or (bound.any() and (same | (np.abs(compiled - eager) <= bound)).all()))


def _kind(value: object) -> str:
    if isinstance(value, TensorMetadata):
        return "a tensor"
    return f"a Python {value.__name__}" if isinstance(value, type) else repr(value)


def _view_or_copy(tensor: TensorMetadata) -> str:
    return f"a view of {' and '.join(tensor.shares_with)}" if tensor.shares_with else "a copy"


def _strides(tensor: TensorMetadata) -> str:
    return str(tensor.strides).replace("None", "any")
