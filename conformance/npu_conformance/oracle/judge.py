"""Judges what a device returned against the cpu_ref. Everything here runs on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from npu_conformance.dtypes import dtype_name
from npu_conformance.execute.inputs import WIDER
from npu_conformance.execute.outputs import Outputs, TensorMetadata
from npu_conformance.oracle import ascend_standards, tolerance
from npu_conformance.oracle.reference import CpuReference, as_array, equal, same_values

_MEAN_SHARE_OF_BOUND = 0.5
_ELEMENTS_FOR_A_MEAN = 32


@dataclass(frozen=True)
class WorstElement:
    """The element of one value that came nearest to its bound, or went furthest past it."""

    label: str
    index: int
    bound: float
    share: float  # its error as a share of the bound


@dataclass(frozen=True)
class Mismatch:
    text: str
    element: WorstElement | None = None
    imprecise: bool = False  # outside our bound, but inside Ascend's mixed standard
    shared: bool = False  # compiled code gave what eager mode gave
    fact: tuple[str, str] | None = None  # the output and what about it, where it is not a value that is wrong
    bounds: np.ndarray = field(default_factory=lambda: np.zeros(0))


@dataclass
class Comparison:
    mismatches: list[Mismatch] = field(default_factory=list)
    worst: WorstElement | None = None


@dataclass(frozen=True)
class Oracle:
    device: torch.device
    precision: str = "default"
    reduced_precision: frozenset[str] = frozenset()

    def judge(self, cpu_ref: CpuReference, seen: Outputs, eager: Outputs | None = None) -> Comparison:
        """`eager` is given when `seen` is the compiled result."""
        comparison = Comparison(list(self._metadata_mismatches(cpu_ref, seen, eager)))
        if cpu_ref.random:
            return comparison
        for label, got in (*seen.values.items(), *seen.inputs.items()):
            if label not in cpu_ref.cpu.values and label not in cpu_ref.cpu.inputs:
                continue  # a difference in structure, reported above
            peer = eager.values.get(label, eager.inputs.get(label)) if eager else None
            with np.errstate(all="ignore"):
                element, mismatch = self._judge_value(cpu_ref, label, got, peer, is_input=label in seen.inputs)
            if mismatch:
                comparison.mismatches.append(mismatch)
            if element and (comparison.worst is None or element.share > comparison.worst.share):
                comparison.worst = element
        return comparison

    def _metadata_mismatches(self, cpu_ref: CpuReference, seen: Outputs, eager: Outputs | None) -> Iterator[Mismatch]:
        if list(seen.outputs) != list(cpu_ref.cpu.outputs):
            shared = eager is not None and list(seen.outputs) == list(eager.outputs)
            yield Mismatch(f"returns {list(seen.outputs)}, not {list(cpu_ref.cpu.outputs)}", shared=shared)
            return
        for name, got in seen.outputs.items():
            own, peer = cpu_ref.cpu.outputs[name], eager.outputs.get(name) if eager else None
            if not (isinstance(got, TensorMetadata) and isinstance(own, TensorMetadata)):
                if got != own:
                    yield Mismatch(f"{name} is {got}, not {own}", shared=eager is not None and got == peer)
                continue
            peer = peer if isinstance(peer, TensorMetadata) else None
            for fact in ("shape", "dtype"):
                if getattr(got, fact) != getattr(own, fact):
                    text = f"{name} has {fact} {getattr(got, fact)}, not {getattr(own, fact)}"
                    yield Mismatch(text, shared=getattr(got, fact) == getattr(peer, fact, None), fact=(name, fact))
            # A copy to another device shares nothing, though the same line is a no-op on the CPU.
            if got.shares_with != own.shares_with and got.device == self.device:
                text = (
                    f"{name} shares storage with {_names(got.shares_with)}, and should with {_names(own.shares_with)}"
                )
                shared = peer is not None and got.shares_with == peer.shares_with
                yield Mismatch(text, shared=shared, fact=(name, "aliases"))
            if peer and got.device != peer.device:
                yield Mismatch(f"{name} is on {got.device}, and in eager mode on {peer.device}", fact=(name, "device"))
            elif not peer and got.device != self.device and name in cpu_ref.outputs_meant_for_device:
                yield Mismatch(f"{name} is on {got.device}, not on {self.device}", fact=(name, "device"))
            comparable = cpu_ref.case.compares_strides and got.shape == own.shape
            if peer and comparable and got.strides not in (peer.strides, own.strides):
                text = f"{name} has strides {_strides(got)}, and in eager mode {_strides(peer)}"
                yield Mismatch(text, fact=(name, "strides"))

    def _judge_value(
        self, cpu_ref: CpuReference, label: str, got: torch.Tensor, peer: torch.Tensor | None, is_input: bool
    ) -> tuple[WorstElement | None, Mismatch | None]:
        own_tensor, reference_tensor = cpu_ref.expected(label)
        if got.shape != own_tensor.shape:
            text = f"{label} has shape {tuple(got.shape)}, not {tuple(own_tensor.shape)}"
            return None, Mismatch(text, shared=peer is not None and peer.shape == got.shape)
        if not got.numel() or (is_input and same_values(got, own_tensor)):
            return None, None
        actual, own, reference = as_array(got), as_array(own_tensor), as_array(reference_tensor)
        right = equal(actual, own)
        if reference_tensor is not own_tensor and not right.all():
            right |= equal(actual, as_array(reference_tensor.to(own_tensor.dtype)))
        dtype = self._working_dtype(cpu_ref, label, own_tensor)
        exact = dtype is None or (
            not right.all() and ((is_input and label in cpu_ref.untouched) or tolerance.is_exact(cpu_ref, label))
        )

        error = np.abs(actual - reference) if dtype else (~right).astype(float)
        # A NaN or an infinity is right or wrong: it has no distance.
        error = np.where(np.isfinite(error), error, np.where(right, 0, np.inf))
        if exact or dtype is None:
            bound, share = np.zeros(actual.size), np.where(right, 0, np.inf)
            complaint = "" if right.all() else f"{(~right).sum()} of {actual.size} elements differ, and none may"
            imprecise = False
        else:
            bound, complaint, imprecise = self._judge_floats(cpu_ref, label, dtype, error, right, own, reference)
            share = error / bound
        # Among elements that are all infinitely far past their bound, the largest error is the telling one.
        index = int(np.argmax(np.where(np.isinf(share), error + 1, 0) if np.isinf(share).any() else share))
        allowed = float(bound[index]) if np.isfinite(reference[index]) else 0.0
        element = WorstElement(label, index, allowed, float(share[index]))
        if not complaint:
            return element, None
        shared = peer is not None and peer.shape == got.shape and _agree(actual, as_array(peer), bound)
        return element, Mismatch(f"{label}: {complaint}", element, imprecise, shared, bounds=bound)

    def _judge_floats(
        self,
        cpu_ref: CpuReference,
        label: str,
        dtype: torch.dtype,
        error: np.ndarray,
        right: np.ndarray,
        own: np.ndarray,
        reference: np.ndarray,
    ) -> tuple[np.ndarray, str, bool]:
        """The bound, what is wrong if anything is, and whether that is merely imprecise."""
        bound = tolerance.first_bound(dtype, own, reference)
        if right.all() or (self.precision not in ascend_standards.RATIOS and not _beyond(error, bound, right)):
            return bound, "", False
        reduced = tolerance.is_reduced(cpu_ref, dtype, self.reduced_precision)
        bound = tolerance.probed_bound(cpu_ref, label, dtype, reduced)
        if np.isfinite(error).all() and _beyond(error, bound, right):
            bound = np.maximum(bound, tolerance.stepwise_bound(cpu_ref, label, dtype))
        name = "hf32" if reduced else dtype_name(dtype)
        size = np.nan_to_num(np.abs(reference), nan=0, posinf=0)
        meets_mixed = ascend_standards.meets_mixed(name, np.where(right, 0, error), size)
        if self.precision in ascend_standards.RATIOS and ascend_standards.covers(name) and np.isfinite(error).all():
            cpu_error = np.nan_to_num(np.abs(own - reference), nan=0, posinf=0)
            return (
                bound,
                ascend_standards.commercial_shortfall(self.precision, name, error, cpu_error, size),
                meets_mixed,
            )
        if self.precision == "mixed" and meets_mixed:
            return bound, "", False
        return bound, _beyond(error, bound, right), meets_mixed

    @staticmethod
    def _working_dtype(cpu_ref: CpuReference, label: str, own: torch.Tensor) -> torch.dtype | None:
        """The precision in which a value was computed. None for integers and booleans."""
        if not (own.is_floating_point() or own.is_complex()):
            return None
        if isinstance(cpu_ref.cpu.outputs.get(label), str):  # a Python float is as precise as its tensor was
            narrow = [tensor.dtype for tensor in cpu_ref.inputs.values() if tensor.dtype in WIDER]
            return max(narrow, key=lambda dtype: torch.finfo(dtype).eps, default=own.dtype).to_real()
        return own.dtype.to_real()


def stride_mismatches(cpu_ref: CpuReference, eager: Outputs) -> list[Mismatch]:
    mismatches = []
    for name, got in eager.outputs.items():
        own = cpu_ref.cpu.outputs.get(name)
        if isinstance(got, TensorMetadata) and isinstance(own, TensorMetadata) and got.strides != own.strides:
            text = f"{name} has strides {_strides(got)}, and on the CPU {_strides(own)}"
            mismatches.append(Mismatch(text, fact=(name, "strides")))
    return mismatches


def mean_share_allowed(elements: int) -> float:
    """A bias shows in the mean error before it shows in the worst one, given enough elements."""
    return _MEAN_SHARE_OF_BOUND if elements >= _ELEMENTS_FOR_A_MEAN else 1.0


def _beyond(error: np.ndarray, bound: np.ndarray, right: np.ndarray) -> str:
    share = np.where(right, 0, error / bound)
    if special := int(np.isinf(error).sum()):
        return f"{special} of {share.size} elements differ in NaN or infinity"
    if outside := int((share > 1).sum()):
        return f"{outside} of {share.size} elements are outside the bound"
    if share.mean() > mean_share_allowed(share.size):
        return f"the mean error is {share.mean():.0%} of the bound, and {_MEAN_SHARE_OF_BOUND:.0%} is allowed"
    return ""


def _agree(compiled: np.ndarray, eager: np.ndarray, bound: np.ndarray) -> bool:
    same = equal(compiled, eager)
    return bool(same.all() or (bound.any() and (same | (np.abs(compiled - eager) <= bound)).all()))


def _names(names: tuple[str, ...]) -> str:
    return " and ".join(names) or "nothing"


def _strides(facts: TensorMetadata) -> str:
    return str(facts.strides).replace("None", "any")
