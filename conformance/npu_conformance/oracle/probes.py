"""Further CPU runs of a case with slightly changed inputs or steps. They measure how sensitive it is to rounding."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from npu_conformance.execute.inputs import CPU, Perturbation
from npu_conformance.execute.outputs import Outputs, ValueKey
from npu_conformance.oracle.rounding_model import RoundingModel
from npu_conformance.oracle.rule import finite, tensor_errors

Arrays = dict[ValueKey, np.ndarray]
Run = Callable[[bool, Perturbation | None], Outputs | None]  # given whether to use float64, and a change of the inputs

_SENSITIVITY_PROBES = 8
_NOISE_PROBES = 12  # with fewer, the CPU is too often accurate in all of them at an element that cancels
_MAGNITUDE_PROBES = 4
_TINY_STEP = 2.0**-40
_LARGE_STEP = 0.25
_MAX_SLOPE = 2.0**16  # above it, a probe has crossed a jump such as floor's, which is not rounding
_MAX_OVER_MEDIAN = 8  # rounding errors stay below this multiple of their median. A larger one is a jump


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """The values as a flat array, with floats in double precision."""
    if tensor.is_floating_point() or tensor.is_complex():
        tensor = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
    return tensor.numpy().reshape(-1)


def values_in(probe: Outputs | None, like: Arrays) -> Arrays:
    """A probe that raised or changed a shape gives nothing, which can only make a bound smaller."""
    values = probe.values if probe else {}
    return {key: as_array(values[key]) for key in like if key in values and values[key].numel() == like[key].size}


@dataclass(frozen=True)
class CpuNoise:
    """The CPU's own errors in one tensor, over the real inputs and others that differ by up to 2 ULP."""

    elements: np.ndarray  # the largest of each element, without its jumps
    scale_error: float  # the largest, as `tensor_errors` defines these two
    median_error: float


class Probes:
    """Each measurement runs on first use and covers every float tensor of the case. Only its summary is kept."""

    def __init__(self, run: Run, cpu: Arrays, reference: Arrays, largest_input: float, coarsest_eps: float) -> None:
        """`coarsest_eps` belongs to the narrowest dtype in which the function computes."""
        self._run, self._cpu, self._reference = run, cpu, reference
        self._largest_input, self._coarsest_eps = largest_input, coarsest_eps

    @cached_property
    def sensitivity(self) -> Arrays:
        """The change of each element per unit of relative error in the inputs.

        For a sum this is the size of its terms. Its rounding error has that scale, even when the terms cancel.
        """
        return self._slopes(self._run(True, _by_a_step(_TINY_STEP, seed)) for seed in range(_SENSITIVITY_PROBES))

    @cached_property
    def inner_rounding(self) -> Arrays:
        """The change of each element per ULP, when every step of the function rounds."""

        def run(seed: int) -> Outputs | None:
            with RoundingModel(_TINY_STEP, seed):
                return self._run(True, None)

        return self._slopes(map(run, range(_SENSITIVITY_PROBES)))

    @cached_property
    def usual_magnitude(self) -> dict[ValueKey, float]:
        """How much a tensor changes with clearly different inputs. A much smaller result has cancelled by chance."""
        changes: dict[ValueKey, list[float]] = {key: [] for key in self._reference}
        for seed in range(_MAGNITUDE_PROBES):
            for key, values in values_in(self._run(True, _by_a_step(_LARGE_STEP, seed)), self._reference).items():
                changes[key].append(root_mean_square(values - self._reference[key]))
        return {key: max(found, default=0.0) for key, found in changes.items()}

    @cached_property
    def cpu_noise(self) -> dict[ValueKey, CpuNoise]:
        errors: dict[ValueKey, list[np.ndarray]] = {key: [] for key in self._reference}
        of_tensor: dict[ValueKey, list[tuple[float, float]]] = {key: [] for key in self._reference}

        def add(narrow: Arrays, wide: Arrays) -> None:
            for key in narrow.keys() & wide.keys():
                error = narrow[key] - wide[key]
                errors[key].append(finite(np.abs(error)))
                of_tensor[key].append(tensor_errors(error, wide[key]))

        add(self._cpu, self._reference)
        for seed in range(_NOISE_PROBES):
            runs = (self._run(wide, _by_few_ulp(self._coarsest_eps, seed)) for wide in (False, True))
            add(*(values_in(run, self._reference) for run in runs))
        return {key: CpuNoise(_without_jumps(errors.pop(key)), *np.max(of_tensor[key], axis=0)) for key in of_tensor}

    def _slopes(self, probes: Iterable[Outputs | None]) -> Arrays:
        squares = {key: np.zeros(reference.size) for key, reference in self._reference.items()}
        counts = dict.fromkeys(squares, 0)
        for probe in probes:
            for key, values in values_in(probe, self._reference).items():
                reference = self._reference[key]
                slope = np.abs(values - reference) / _TINY_STEP
                ceiling = _MAX_SLOPE * max(self._largest_input, finite(np.abs(reference)).max(initial=0))
                squares[key] += np.where(slope <= ceiling, slope, 0) ** 2
                counts[key] += 1
        return {key: np.sqrt(total / max(counts[key], 1)) for key, total in squares.items()}


def root_mean_square(values: np.ndarray) -> float:
    sizes = finite(np.abs(values))
    largest = sizes.max(initial=0)
    return float(largest * np.sqrt(np.mean((sizes / largest) ** 2))) if largest else 0.0


def _without_jumps(errors: list[np.ndarray]) -> np.ndarray:
    ordered = np.stack(errors)
    ordered.sort(axis=0)
    return np.minimum(ordered[-1], _MAX_OVER_MEDIAN * ordered[(len(ordered) - 1) // 2])


def _by_a_step(size: float, seed: int) -> Perturbation:
    generator = torch.Generator().manual_seed(seed)

    def perturb(values: torch.Tensor, original: torch.dtype) -> torch.Tensor:
        steps = torch.randn(values.shape, generator=generator, dtype=torch.float64, device=CPU)
        return (values * (1 + size * steps)).to(values.dtype)

    return perturb


def _by_few_ulp(coarsest_eps: float, seed: int) -> Perturbation:
    generator = torch.Generator().manual_seed(seed)

    def perturb(values: torch.Tensor, original: torch.dtype) -> torch.Tensor:
        # Towards zero only, which stays inside domains such as [0, 1].
        steps = torch.randint(0, 3, values.shape, generator=generator, dtype=torch.float64, device=CPU)
        return (values * (1 - max(torch.finfo(original).eps, coarsest_eps) * steps)).to(original).to(values.dtype)

    return perturb
