"""Describes a failed case in a few fixed phrases. The reports group failures that have the same ones."""

import contextlib
import re
from collections.abc import Iterator

import numpy as np
import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.check.results import Finding
from npu_conformance.execute.cpu_modes import OperatorLog
from npu_conformance.execute.inputs import CPU, Placement
from npu_conformance.execute.outputs import ValueKind, each_call, run_cases
from npu_conformance.oracle.mismatches import Mismatch
from npu_conformance.oracle.probes import as_array
from npu_reports.records import Symptom

_METADATA = {
    "shape": "wrong shape",
    "dtype": "wrong dtype",
    "strides": "wrong strides",
    "device": "wrong device",
    "shares_with": "wrong aliasing",
}
_VALUES = {
    ValueKind.OUTPUT: Symptom.WRONG_VALUES,
    ValueKind.GRADIENT: Symptom.WRONG_GRADIENTS,
    ValueKind.INPUT: Symptom.WRONG_ARGUMENT,
    ValueKind.STORAGE: "a write outside the tensor",
}
_MOST = 0.9  # of the wrong elements
_SMALL_ERROR = 0.02  # relative
_NEARLY_SUBNORMAL = 2.0**-103  # a float32 result this small may well have come through a subnormal step
_TAIL = 128
_LONG_AXES = (65_535, 1024, 256)
_HIGH_RANK = 6
_NAMES_KEPT = 40


def symptoms_of(finding: Finding) -> dict[str, str]:
    """It runs the case once more on the CPU, to list its ATen operators."""
    found = {Symptom.INPUTS: Symptom.joined(_input_features(finding.case))}
    if finding.cpu_ref:
        key = finding.mismatches[0].key if finding.mismatches else None
        names = _backward_operators(finding.case) if key and key.is_gradient else set()
        found[Symptom.OPERATORS] = Symptom.joined(
            sorted(names or finding.cpu_ref.operators - {"unknown"})[:_NAMES_KEPT]
        )
    kernels = sorted({re.sub(r"(_[0-9a-f]*\d[0-9a-f]*)+$", "", name) for name in finding.kernel_names})
    found[Symptom.KERNELS] = Symptom.joined(kernels[:_NAMES_KEPT])
    if finding.mismatches:
        first = finding.mismatches[0]
        found[Symptom.MISMATCH] = _kind(first)
        if first.rule and first.key and finding.outputs:
            with np.errstate(all="ignore"):
                found |= _of_the_values(finding.case, first, finding.outputs.values[first.key])
    return {name: text for name, text in found.items() if text}


def _backward_operators(case: Case) -> set[str]:
    """The outputs were right, so the fault is in one of these. Empty if the function cannot run on the CPU as it is."""
    log = OperatorLog()
    with contextlib.suppress(RuntimeError), torch.enable_grad():
        run_cases([case], Placement(CPU), each_call(case.reference or case.function), lambda: log)
    return log.names


def _kind(mismatch: Mismatch) -> str:
    if mismatch.metadata:
        return _METADATA[mismatch.metadata[1]]
    return _VALUES[mismatch.key.kind] if mismatch.key else "wrong type or number of outputs"


def _of_the_values(case: Case, mismatch: Mismatch, tensor: torch.Tensor) -> dict[str, str]:
    assert mismatch.rule is not None
    positions = np.arange(tensor.numel()) if mismatch.rule.positions is None else mismatch.rule.positions
    actual = as_array(tensor)[positions]
    wrong = np.flatnonzero(mismatch.rule.shares(actual) > 1)
    if not wrong.size:  # only the tensor as a whole is outside its tolerance
        wrong = np.arange(actual.size)
    got, expected = actual[wrong] * 1.0, mismatch.rule.reference[wrong] * 1.0
    tiny = torch.finfo(tensor.dtype).tiny if tensor.is_floating_point() or tensor.is_complex() else 0
    became_zero = (abs(expected) < max(tiny, _NEARLY_SUBNORMAL)) & (got == 0)
    patterns = {
        Symptom.SUBNORMAL: became_zero | _has_subnormal_input(case, tensor.shape, positions[wrong]),
        "NaN in place of a number": np.isnan(got) & ~np.isnan(expected),
        "a number in place of NaN": np.isnan(expected),
        "a finite number in place of infinity": np.isinf(expected) & np.isfinite(got),
        "infinity in place of a finite number": np.isinf(got) & np.isfinite(expected),
        "zero in place of the right value": got == 0,
        "the sign is wrong": abs(got + expected) <= _SMALL_ERROR * abs(expected),
        "small errors": abs(got - expected) <= _SMALL_ERROR * abs(expected),
    }
    pattern = next((name for name, holds in patterns.items() if holds.mean() >= _MOST), "large errors")
    is_most = wrong.size >= _MOST * actual.size
    return {Symptom.VALUES: pattern, Symptom.ELEMENTS: _place(positions[wrong], tensor.numel(), is_most)}


def _place(wrong: np.ndarray, size: int, is_most: bool) -> str:
    if is_most:
        return "" if size == 1 else "nearly all elements"
    if wrong[0] >= max(size - _TAIL, size / 2) and wrong[-1] == size - 1:
        return "only the last elements"
    return "one element" if wrong.size == 1 else ""


def _dense_inputs(case: Case) -> list[torch.Tensor]:
    tensors = named_tensors(case.args, case.kwargs).values()
    return [tensor.detach() for tensor in tensors if tensor.layout == torch.strided and not tensor.is_meta]


def _has_subnormal_input(case: Case, shape: torch.Size, wrong: np.ndarray) -> np.ndarray:
    """For each wrong element. An input of another shape than the result counts for all of them."""
    found = np.zeros(wrong.size, dtype=bool)
    for tensor in filter(torch.is_floating_point, _dense_inputs(case)):
        values = abs(as_array(tensor.cpu()))
        subnormal = (values > 0) & (values < torch.finfo(tensor.dtype).tiny)
        found |= subnormal[wrong] if tensor.shape == shape else subnormal.sum() > values.size / 100
    return found


def _input_features(case: Case) -> Iterator[str]:
    tensors = _dense_inputs(case)
    floats = [as_array(tensor.cpu()) for tensor in tensors if tensor.is_floating_point()]
    longest = max((length for tensor in tensors for length in tensor.shape), default=0)
    features = {
        "an empty input": any(not tensor.numel() for tensor in tensors),
        "a 0-d input": any(not tensor.dim() for tensor in tensors),
        "an input that is not contiguous": any(not tensor.is_contiguous() for tensor in tensors),
        "an input with a storage offset": any(tensor.storage_offset() for tensor in tensors),
        "an input with a stride of 0": any(tensor.numel() > 1 and 0 in tensor.stride() for tensor in tensors),
        f"more than {_HIGH_RANK} dimensions": any(tensor.dim() > _HIGH_RANK for tensor in tensors),
        **{f"an axis longer than {length:,}": longest > length for length in _LONG_AXES},
        "inputs of several dtypes": len({tensor.dtype for tensor in tensors}) > 1,
        "NaN or infinity among the inputs": not all(np.isfinite(values).all() for values in floats),
        "an operand on the CPU": bool(case.host_tensors),
        "out=": "out" in case.kwargs,
    }
    return (name for name, holds in features.items() if holds)
