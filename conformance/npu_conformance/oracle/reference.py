"""Computes the expected results of a case on the CPU, and measures how sensitive they are to rounding."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.execute.cpu_modes import OperatorLog, on_cpu
from npu_conformance.execute.inputs import CPU, WIDER, Perturbation, Placement, place_arguments
from npu_conformance.execute.outputs import Call, Outputs, TensorMetadata, ValueKey, input_values, run_cases
from npu_conformance.oracle.rounding_model import RoundingModel
from npu_conformance.utils.trees import named_leaves
from npu_reports.outcomes import Outcome

_SENSITIVITY_PROBES = 8
_NOISE_PROBES = 12  # with fewer, the CPU is too often accurate in all of them at an element that cancels
_TINY_STEP = 2.0**-40
_MAX_SLOPE = 2.0**16  # above it, a probe has crossed a discontinuity such as floor's, which is not rounding


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """The values as a flat array, with floats in double precision."""
    if tensor.is_floating_point() or tensor.is_complex():
        tensor = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
    return tensor.numpy().reshape(-1)


def same_values(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.shape != right.shape:
        return False
    identical = left.dtype == right.dtype != torch.complex32 and torch.equal(left, right)
    return identical or bool(equal(as_array(left), as_array(right)).all())


def equal(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Elementwise equality, in which NaN equals NaN."""
    return (left == right) | ((left != left) & (right != right))


class CpuReference:
    """The results of one case on the CPU: `result` in the tested dtype, and the reference in float64.

    It also holds probes, which are further CPU runs with slightly changed inputs. They run on first use, because
    only a case that exceeds the basic tolerance needs them. Raises CheckFailed if the case cannot have a reference.
    """

    def __init__(self, case: Case, device_type: str) -> None:
        self.case = case
        self._device_type = device_type
        self.notes: list[str] = []
        random_state = torch.get_rng_state()
        result, error = self._run(wide=False)
        self.random = not torch.equal(random_state, torch.get_rng_state())
        if self.random and not case.may_be_random:
            raise CheckFailed(
                Outcome.FAIL,
                f"{case.name} draws random numbers, so its values cannot be compared between devices. "
                "Put modules in eval mode, or pass the noise as an argument.",
            )
        if self.random:
            self.notes.append("random values: only shapes and dtypes were compared")
        reference, reference_error = (result, None) if self.random else self._run(wide=True)
        if result is None and reference is not None and "not implemented for" in str(error):
            result = self._narrowed(reference)
            self.notes.append("the CPU lacks this dtype, so the rounded reference replaces its result")
        if result is None:
            raise CheckFailed(
                Outcome.FAIL, f"{case.name} cannot run on the CPU, so it has no reference: {first_line(error)}"
            ) from error
        if reference is None:
            self.notes.append(f"no float64 reference, so the CPU's result replaces it: {first_line(reference_error)}")
        self.result = result
        self._reference = reference or result

    def expected(self, key: ValueKey) -> tuple[torch.Tensor, torch.Tensor]:
        """The CPU's value and the reference. Both are the CPU's value if float64 changed the shape or the kind."""
        own, wide = self.result.values[key], self._reference.values.get(key)
        comparable = wide is not None and wide.shape == own.shape and wide.dtype == WIDER.get(own.dtype, own.dtype)
        return own, wide if wide is not None and comparable else own

    @cached_property
    def inputs(self) -> dict[str, torch.Tensor]:
        return named_tensors(self.case.args, self.case.kwargs)

    @cached_property
    def unchanged_inputs(self) -> set[ValueKey]:
        after = self.result.values
        return {key for key, old in input_values(self.inputs).items() if key in after and same_values(old, after[key])}

    @cached_property
    def operators(self) -> set[str]:
        """The names of the ATen operators that the function runs."""
        log = OperatorLog()
        function = self.case.reference or self.case.function

        def logged(*args: Any, **kwargs: Any) -> Any:
            with log:
                return function(*args, **kwargs)

        _, error = self._run(wide=False, function=logged)
        return log.names if error is None else {"unknown"}

    @cached_property
    def outputs_meant_for_device(self) -> set[str]:
        """The outputs that stay on the device of the inputs. The function moves the others itself."""
        if self.case.outputs_on_device:
            return set(self.result.metadata)
        try:
            args, kwargs = place_arguments(self.case, Placement(torch.device("meta")))
            leaves = named_leaves(self.case.function(*args, **kwargs), "output")
        except Exception:  # a copy from the meta device raises, so the function does move data itself
            return set()
        return {name for name, leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.is_meta}

    def sensitivity(self, key: ValueKey) -> np.ndarray:
        """The change of each element per unit of relative error in the inputs.

        For a sum this is the size of its terms. Its rounding error has that scale, even when the terms cancel.
        """
        return self._slope(self._input_probes, key)

    def inner_rounding(self, key: ValueKey) -> np.ndarray:
        """The change of each element per ULP, when every step of the function rounds."""
        return self._slope(self._rounding_probes, key)

    def _slope(self, probes: list[Outputs | None], key: ValueKey) -> np.ndarray:
        reference = as_array(self.expected(key)[1])
        moved = [np.abs(values - reference) / _TINY_STEP for values in _probed(probes, key, reference.size)]
        if not moved:
            return np.zeros(reference.size)
        inputs = [value for each, value in self.result.values.items() if each.is_input and value.is_floating_point()]
        sizes = [reference, *map(as_array, inputs)]
        ceiling = _MAX_SLOPE * max(float(np.abs(size[np.isfinite(size)]).max(initial=0)) for size in sizes)
        slopes = np.stack(moved)
        return np.sqrt(np.mean(np.where(slopes <= ceiling, slopes, 0) ** 2, axis=0))

    def cpu_noise(self, key: ValueKey) -> np.ndarray:
        """The CPU's largest error at each element, over these inputs and others that differ by up to 2 ULP."""
        own, reference = map(as_array, self.expected(key))
        pairs = (list(_probed(pair, key, reference.size)) for pair in self._noise_probes)
        errors = [np.abs(own - reference), *(np.abs(pair[0] - pair[1]) for pair in pairs if len(pair) == 2)]
        return np.nan_to_num(np.stack(errors), nan=0, posinf=0).max(axis=0)

    @cached_property
    def _input_probes(self) -> list[Outputs | None]:
        return [self._run(wide=True, perturb=_by_a_tiny_step(seed))[0] for seed in range(_SENSITIVITY_PROBES)]

    @cached_property
    def _rounding_probes(self) -> list[Outputs | None]:
        probes = []
        for seed in range(_SENSITIVITY_PROBES):
            with RoundingModel(_TINY_STEP, seed):
                probes.append(self._run(wide=True)[0])
        return probes

    @cached_property
    def _noise_probes(self) -> list[list[Outputs | None]]:
        return [[self._run(wide, _by_few_ulp(seed))[0] for wide in (False, True)] for seed in range(_NOISE_PROBES)]

    def _run(
        self, wide: bool, perturb: Perturbation | None = None, function: Callable[..., Any] | None = None
    ) -> tuple[Outputs | None, Exception | None]:
        chosen = function or self.case.reference or self.case.function

        def run(calls: list[Call]) -> list[Any]:
            with on_cpu(wide, self._device_type):
                return [chosen(*args, **kwargs) for args, kwargs in calls]

        try:
            [outputs] = run_cases([self.case], Placement(CPU, wide, perturb), run)
        except Exception as error:
            return None, error
        return (None, outputs.compare_error) if outputs.compare_error else (outputs, None)

    def _narrowed(self, reference: Outputs) -> Outputs:
        dtype = next((tensor.dtype for tensor in self.inputs.values() if tensor.dtype in WIDER), torch.float32)

        def narrow(item: Any) -> Any:
            if not isinstance(item, (TensorMetadata, torch.Tensor)) or item.dtype != WIDER[dtype]:
                return item
            return dataclasses.replace(item, dtype=dtype) if isinstance(item, TensorMetadata) else item.to(dtype)

        metadata = {name: narrow(item) for name, item in reference.metadata.items()}
        return Outputs(metadata, {key: narrow(item) for key, item in reference.values.items()})


def _probed(probes: list[Outputs | None], key: ValueKey, size: int) -> Iterator[np.ndarray]:
    """The value in each probe. One that raised or changed a shape is dropped, which can only tighten the bound."""
    for probe in probes:
        if probe and (values := probe.values.get(key)) is not None and values.numel() == size:
            yield as_array(values)


def _by_a_tiny_step(seed: int) -> Perturbation:
    generator = torch.Generator().manual_seed(seed)

    def perturb(values: torch.Tensor, original: torch.dtype) -> torch.Tensor:
        steps = torch.randn(values.shape, generator=generator, dtype=torch.float64, device=CPU)
        return (values * (1 + _TINY_STEP * steps)).to(values.dtype)

    return perturb


def _by_few_ulp(seed: int) -> Perturbation:
    generator = torch.Generator().manual_seed(seed)

    def perturb(values: torch.Tensor, original: torch.dtype) -> torch.Tensor:
        # Towards zero only, which stays inside domains such as [0, 1].
        steps = torch.randint(0, 3, values.shape, generator=generator, dtype=torch.float64, device=CPU)
        return (values * (1 - torch.finfo(original).eps * steps)).to(original).to(values.dtype)

    return perturb
