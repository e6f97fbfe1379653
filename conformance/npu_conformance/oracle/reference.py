"""What the CPU says about a case: the float64 reference, its own result, and how uncertain that result is."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.execute.cpu_modes import OperatorLog, on_cpu
from npu_conformance.execute.inputs import CPU, WIDER, Placement, place_arguments
from npu_conformance.execute.outputs import Call, Outputs, TensorMetadata, input_values, observe
from npu_conformance.oracle.rounding_model import RoundingModel
from npu_conformance.utils.trees import named_leaves
from npu_reports.outcomes import Outcome

Perturbation = Callable[[torch.Tensor, torch.dtype], torch.Tensor]

_SENSITIVITY_PROBES = 8
_NOISE_PROBES = 12  # with fewer, the CPU is too often lucky in all of them at a cancelling element
_TINY_STEP = 2.0**-40
_STEEPEST_SLOPE = 2.0**16  # beyond it, a probe has crossed a jump such as floor's, and says nothing of rounding


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """Flat, and in the widest type of its kind."""
    if tensor.is_floating_point() or tensor.is_complex():
        tensor = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
    return tensor.numpy().reshape(-1)


def same_values(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.shape != right.shape:
        return False
    quickly = left.dtype == right.dtype != torch.complex32 and torch.equal(left, right)
    return quickly or bool(equal(as_array(left), as_array(right)).all())


def equal(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left == right) | ((left != left) & (right != right))


class CpuReference:
    def __init__(self, case: Case, device_type: str) -> None:
        self.case = case
        self._device_type = device_type
        self.notes: list[str] = []
        random_state = torch.get_rng_state()
        cpu, cpu_error = self._attempt(wide=False)
        self.random = not torch.equal(random_state, torch.get_rng_state())
        if self.random and not case.may_be_random:
            raise CheckFailed(
                Outcome.FAIL,
                f"{case.name} draws random numbers, so its values cannot be compared between devices. "
                "Put modules in eval mode, or pass the noise as an argument.",
            )
        self.notes += ["random values: only shapes and dtypes were compared"] * self.random
        reference, reference_error = (cpu, None) if self.random else self._attempt(wide=True)
        if cpu is None and reference is not None and "not implemented for" in str(cpu_error):
            cpu = self._narrowed(reference)
            self.notes.append("the CPU lacks this dtype, so the rounded reference stood in for its result")
        if cpu is None:
            raise CheckFailed(
                Outcome.FAIL, f"{case.name} cannot run on the CPU, so it has no reference: {first_line(cpu_error)}"
            ) from cpu_error
        if reference is None:
            self.notes.append(f"no float64 reference, so the CPU's result stood in: {first_line(reference_error)}")
        self.cpu = cpu
        self._reference = reference or cpu

    def expected(self, label: str) -> tuple[torch.Tensor, torch.Tensor]:
        """The CPU's own value and the reference. They are one where widening changed the shape or the kind."""
        own = self.cpu.values[label] if label in self.cpu.values else self.cpu.inputs[label]
        wide = self._reference.values.get(label, self._reference.inputs.get(label))
        comparable = wide is not None and wide.shape == own.shape and wide.dtype == WIDER.get(own.dtype, own.dtype)
        return own, wide if wide is not None and comparable else own

    @cached_property
    def inputs(self) -> dict[str, torch.Tensor]:
        return named_tensors(self.case.args, self.case.kwargs)

    @cached_property
    def untouched(self) -> set[str]:
        """Labels of the inputs that the call leaves as they were."""
        before = input_values(self.inputs)
        return {
            label for label, after in self.cpu.inputs.items() if label in before and same_values(before[label], after)
        }

    @cached_property
    def operators(self) -> set[str]:
        log = OperatorLog()
        function = self.case.reference or self.case.function

        def logged(*args: Any, **kwargs: Any) -> Any:
            with log:
                return function(*args, **kwargs)

        _, error = self._attempt(wide=False, function=logged)
        return log.names if error is None else {"unknown"}

    @cached_property
    def outputs_meant_for_device(self) -> set[str]:
        """The outputs that follow their inputs' device, as opposed to those that the function moves itself."""
        if self.case.outputs_on_device:
            return set(self.cpu.outputs)
        try:
            args, kwargs = place_arguments(self.case, Placement(torch.device("meta")))
            leaves = named_leaves(self.case.function(*args, **kwargs), "output")
        except Exception:  # a copy out of the meta device raises: the function does move data itself
            return set()
        return {name for name, leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.is_meta}

    def sensitivity(self, label: str) -> np.ndarray:
        """How far each element moves per unit of relative error in the inputs.

        For a sum this is the size of its terms, which its rounding error follows however much they cancel.
        """
        return self._slope(self._tiny_steps, label)

    def inner_rounding(self, label: str) -> np.ndarray:
        """How far each element moves, per unit of the last place, when every step of the function rounds."""
        return self._slope(self._rounded_steps, label)

    def _slope(self, probes: list[Outputs | None], label: str) -> np.ndarray:
        reference = as_array(self.expected(label)[1])
        moved = [np.abs(values - reference) / _TINY_STEP for values in _probed(probes, label, reference.size)]
        if not moved:
            return np.zeros(reference.size)
        sizes = [reference, *(as_array(values) for values in self.cpu.inputs.values() if values.is_floating_point())]
        ceiling = _STEEPEST_SLOPE * max(float(np.abs(size[np.isfinite(size)]).max(initial=0)) for size in sizes)
        slopes = np.stack(moved)
        return np.sqrt(np.mean(np.where(slopes <= ceiling, slopes, 0) ** 2, axis=0))

    def cpu_noise(self, label: str) -> np.ndarray:
        """The CPU's largest error at each element, over these inputs and a few that differ in their last place."""
        own, reference = map(as_array, self.expected(label))
        errors = [np.abs(own - reference)]
        for pair in self._neighbours:
            both = list(_probed(pair, label, reference.size))
            errors += [np.abs(both[0] - both[1])] if len(both) == 2 else []
        return np.nan_to_num(np.stack(errors), nan=0, posinf=0).max(axis=0)

    @cached_property
    def _tiny_steps(self) -> list[Outputs | None]:
        return [self._attempt(wide=True, perturb=_tiny_step(seed))[0] for seed in range(_SENSITIVITY_PROBES)]

    @cached_property
    def _rounded_steps(self) -> list[Outputs | None]:
        probes = []
        for seed in range(_SENSITIVITY_PROBES):
            with RoundingModel(_TINY_STEP, seed):
                probes.append(self._attempt(wide=True)[0])
        return probes

    @cached_property
    def _neighbours(self) -> list[list[Outputs | None]]:
        return [
            [self._attempt(wide=wide, perturb=_last_place(seed))[0] for wide in (False, True)]
            for seed in range(_NOISE_PROBES)
        ]

    def _attempt(
        self, wide: bool, perturb: Perturbation | None = None, function: Callable[..., Any] | None = None
    ) -> tuple[Outputs | None, Exception | None]:
        chosen = function or self.case.reference or self.case.function

        def run(calls: list[Call]) -> list[Any]:
            with on_cpu(wide, self._device_type):
                return [chosen(*args, **kwargs) for args, kwargs in calls]

        try:
            [seen] = observe([self.case], Placement(CPU, wide, perturb), run)
        except Exception as error:
            return None, error
        return (None, seen.compare_error) if seen.compare_error else (seen, None)

    def _narrowed(self, reference: Outputs) -> Outputs:
        dtype = next((tensor.dtype for tensor in self.inputs.values() if tensor.dtype in WIDER), torch.float32)

        def narrow(item: Any) -> Any:
            if getattr(item, "dtype", None) != WIDER[dtype]:
                return item
            return dataclasses.replace(item, dtype=dtype) if isinstance(item, TensorMetadata) else item.to(dtype)

        parts = (reference.outputs, reference.values, reference.inputs)
        outputs, values, inputs = ({name: narrow(item) for name, item in part.items()} for part in parts)
        return Outputs(outputs, values, inputs)


def _probed(probes: list[Outputs | None], label: str, size: int) -> Iterator[np.ndarray]:
    """A probe that left the function's domain or changed a shape is dropped, which can only tighten the bound."""
    for probe in probes:
        values = probe.values.get(label, probe.inputs.get(label)) if probe else None
        if values is not None and values.numel() == size:
            yield as_array(values)


def _tiny_step(seed: int) -> Perturbation:
    generator = torch.Generator().manual_seed(seed)

    def perturb(values: torch.Tensor, original: torch.dtype) -> torch.Tensor:
        steps = torch.randn(values.shape, generator=generator, dtype=torch.float64, device=CPU)
        return (values * (1 + _TINY_STEP * steps)).to(values.dtype)

    return perturb


def _last_place(seed: int) -> Perturbation:
    generator = torch.Generator().manual_seed(seed)

    def perturb(values: torch.Tensor, original: torch.dtype) -> torch.Tensor:
        # Towards zero only, which stays inside domains such as [0, 1].
        steps = torch.randint(0, 3, values.shape, generator=generator, dtype=torch.float64, device=CPU)
        return (values * (1 - torch.finfo(original).eps * steps)).to(original).to(values.dtype)

    return perturb
