"""Computes the expected results of a case on the CPU."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.errors import CaseRaised, CheckFailed, case_code, first_line
from npu_conformance.execute.cpu_modes import OperatorLog, autocast_dtype, on_cpu
from npu_conformance.execute.inputs import CPU, WIDER, Perturbation, Placement, place_arguments
from npu_conformance.execute.outputs import (
    Call,
    Outputs,
    TensorMetadata,
    ValueKey,
    input_values,
    named_outputs,
    run_cases,
)
from npu_conformance.oracle.probes import Probes, as_array
from npu_conformance.oracle.rule import equal, finite
from npu_conformance.torch_internals.custom_operators import CustomCall
from npu_conformance.utils.stopwatch import host_work
from npu_reports.outcomes import Outcome

_REPEATS = 8
_CPU_NONDETERMINISM = 2.0**-18  # of the largest element: the CPU's threads may sum in any order


def same_values(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.shape != right.shape:
        return False
    identical = left.dtype == right.dtype != torch.complex32 and torch.equal(left, right)
    return identical or bool(equal(as_array(left), as_array(right)).all())


class CpuReference:
    """The results of one case on the CPU: `result` in the tested dtype, and the reference in float64.

    Its `probes` run on first use, because only a case that exceeds the basic tolerance needs them. Raises CheckFailed
    if the case cannot have a reference.
    """

    @host_work
    def __init__(self, case: Case, device_type: str) -> None:
        self.case = case
        self._device_type = device_type
        self.autocast = autocast_dtype(device_type)
        self.grad_enabled = torch.is_grad_enabled()
        self.inference_mode = torch.is_inference_mode_enabled()
        self.notes: list[str] = []
        self.custom_calls: list[CustomCall] = []
        self.random, self._is_repeatable = False, False
        random_state = torch.get_rng_state()
        result, error = self._run(wide=False)
        self._tested_dtypes = {key: value.dtype for key, value in result.values.items()} if result else {}
        if not torch.equal(random_state, torch.get_rng_state()):
            self._found_random()
        reference, reference_error = (result, None) if self.random else self._run(wide=True, calls=self.custom_calls)
        if result is None and reference is not None and "not implemented for" in str(error):
            result, self._is_repeatable = self._narrowed(reference), True
            self.notes.append("the CPU lacks this dtype, so the rounded reference replaces its result")
        if result is None:
            raise CheckFailed(
                Outcome.FAIL, f"{case.name} cannot run on the CPU, so it has no reference: {first_line(error)}"
            ) from error
        if reference is None:
            self.notes.append(f"no float64 reference, so the CPU's result replaces it: {first_line(reference_error)}")
        self.result = result
        self._reference = reference or result
        self.elements = {key: value.numel() for key, value in result.values.items()}
        self.positions: dict[ValueKey, torch.Tensor] = {}  # of the tensors that are sampled
        self.share_unchanged_inputs(result)
        for key in self.unchanged_inputs:  # frees the wide copies. A destination may change only in the wide run
            wide = self._reference.values.get(key)
            if wide is None or same_values(result.values[key].to(wide.dtype), wide):
                self._reference.values[key] = result.values[key]

    def share_unchanged_inputs(self, outputs: Outputs) -> None:
        """Frees the run's copy of each argument that it has not changed. In a model these are all the weights."""
        for key, old in self._inputs_before.items():
            new = outputs.values.get(key)
            if new is not None and key in self.unchanged_inputs and new.dtype == old.dtype and same_values(old, new):
                outputs.values[key] = old

    def sample(self, positions: dict[ValueKey, torch.Tensor]) -> "CpuReference":
        """The same reference for only these elements of these tensors. Its probes keep nothing of the others."""
        sampled = copy.copy(self)
        vars(sampled).pop("probes", None)
        sampled.positions = positions
        sampled.result, sampled._reference = sampled.in_sample(self.result), sampled.in_sample(self._reference)
        return sampled

    def in_sample(self, outputs: Outputs) -> Outputs:
        fitting = {key: at for key, at in self.positions.items() if key in outputs.values}
        fitting = {key: at for key, at in fitting.items() if outputs.values[key].numel() == self.elements[key]}
        values = {**outputs.values, **{key: outputs.values[key].reshape(-1)[at] for key, at in fitting.items()}}
        return dataclasses.replace(outputs, values=values)

    def is_random_on_repeat(self) -> bool:
        """Finds randomness from any source by its effect. Ask before the CPU's error widens a tolerance."""
        if not (self.random or self._is_repeatable):
            repeats = (self.run(wide=False) for _ in range(_REPEATS))
            if not all(repeat and _is_repeated(self.result, repeat) for repeat in repeats):
                self._found_random()
            self._is_repeatable = not self.random
        return self.random

    def _found_random(self) -> None:
        if not self.case.may_be_random:
            raise CheckFailed(
                Outcome.FAIL,
                f"{self.case.name} draws random numbers, or keeps state between calls, so its values cannot be "
                "compared between devices. Put modules in eval mode, or pass the noise and the state as arguments.",
            )
        self.random = True
        self.notes.append("random values: only shapes and dtypes were compared")

    def working_dtype(self, key: ValueKey) -> torch.dtype | None:
        """The precision in which a value was computed. None for integers and booleans."""
        own = self.result.values[key]
        if not (own.is_floating_point() or own.is_complex()):
            return None
        if key in self.result.numbers:  # it is only as precise as the tensor that it came from
            narrow = [tensor.dtype for tensor in self.inputs.values() if tensor.dtype in WIDER]
            return max([*narrow, own.dtype], key=lambda dtype: torch.finfo(dtype).eps).to_real()
        return own.dtype.to_real()

    def expected(self, key: ValueKey) -> tuple[torch.Tensor, torch.Tensor]:
        """The CPU's value and the reference. Both are the CPU's value if float64 changed the shape or the kind."""
        own, wide = self.result.values[key], self._reference.values.get(key)
        comparable = wide is not None and wide.shape == own.shape and wide.dtype == WIDER.get(own.dtype, own.dtype)
        return own, wide if wide is not None and comparable else own

    @cached_property
    def inputs(self) -> dict[str, torch.Tensor]:
        return named_tensors(self.case.args, self.case.kwargs)

    def computed_floats(self) -> list[ValueKey]:
        return [key for key in self.result.values if self.working_dtype(key) and key not in self.unchanged_inputs]

    @cached_property
    def unchanged_inputs(self) -> set[ValueKey]:
        after = self.result.values
        return {key for key, old in self._inputs_before.items() if key in after and same_values(old, after[key])}

    @cached_property
    def _inputs_before(self) -> dict[ValueKey, torch.Tensor]:
        return input_values(self.inputs)

    @property
    def operators(self) -> set[str]:
        """The names of the ATen operators that the function runs."""
        return self._log.names

    @cached_property
    def _log(self) -> OperatorLog:
        log = OperatorLog()
        function = self.case.reference or self.case.function

        def logged(*args: Any, **kwargs: Any) -> Any:
            with log:
                return function(*args, **kwargs)

        if self._run(wide=False, function=logged)[0] is None:
            log.names.add("unknown")
        return log

    @cached_property
    def outputs_meant_for_device(self) -> set[str]:
        """The outputs that stay on the device of the inputs. The function moves the others itself."""
        if self.case.outputs_on_device:
            return set(self.result.metadata)
        args, kwargs = place_arguments(self.case, Placement(torch.device("meta")))
        try:
            output = self.case.function(*args, **kwargs)
        except Exception:  # a copy from the meta device raises, so the function does move data itself
            return set()
        return {name for name, leaf in named_outputs(output) if isinstance(leaf, torch.Tensor) and leaf.is_meta}

    @cached_property
    def probes(self) -> Probes:
        keys = self.computed_floats()
        cpu, reference = ({key: as_array(self.expected(key)[side]) for key in keys} for side in (0, 1))
        inputs = [value for key, value in self.result.values.items() if key.is_input and value.is_floating_point()]
        largest = max((finite(np.abs(as_array(value))).max(initial=0) for value in inputs), default=0)
        return Probes(self.run, cpu, reference, largest, self._log.coarsest_eps)

    def run(self, wide: bool, perturb: Perturbation | None = None) -> Outputs | None:
        """One more run, or None if the function raised."""
        outputs = self._run(wide, perturb)[0]
        return outputs and self.in_sample(outputs)

    def _run(
        self,
        wide: bool,
        perturb: Perturbation | None = None,
        function: Callable[..., Any] | None = None,
        calls: list[CustomCall] | None = None,
    ) -> tuple[Outputs | None, BaseException | None]:
        chosen = function or self.case.reference or self.case.function

        def run(each: list[Call]) -> list[Any]:
            with on_cpu(wide, self._device_type, self.autocast, calls), case_code():
                return [chosen(*args, **kwargs) for args, kwargs in each]

        try:
            [outputs] = run_cases([self.case], Placement(CPU, wide, perturb), run, case_code)
        except CaseRaised as raised:
            return None, raised.__cause__
        if wide:
            outputs.values.update(_with_tested_limits(outputs.values, self._tested_dtypes))
        return (None, outputs.compare_error) if outputs.compare_error else (outputs, None)

    def _narrowed(self, reference: Outputs) -> Outputs:
        dtype = next((tensor.dtype for tensor in self.inputs.values() if tensor.dtype in WIDER), torch.float32)

        def narrow(item: Any) -> Any:
            if not isinstance(item, (TensorMetadata, torch.Tensor)) or item.dtype != WIDER[dtype]:
                return item
            return dataclasses.replace(item, dtype=dtype) if isinstance(item, TensorMetadata) else item.to(dtype)

        metadata = {name: narrow(item) for name, item in reference.metadata.items()}
        return Outputs(metadata, {key: narrow(item) for key, item in reference.values.items()}, reference.numbers)


def _with_tested_limits(
    wide: dict[ValueKey, torch.Tensor], tested_dtypes: dict[ValueKey, torch.dtype]
) -> Iterator[tuple[ValueKey, torch.Tensor]]:
    """The largest float64, as from `nan_to_num` or a mask of `finfo(x.dtype).min`, stands for the tested dtype's."""
    for key, dtype in tested_dtypes.items():
        values = wide.get(key)
        if values is not None and values.dtype == torch.float64 and dtype.is_floating_point:
            is_limit = values.abs() == sys.float_info.max
            if is_limit.any():
                yield key, torch.where(is_limit, values.sign() * torch.finfo(dtype).max, values)


def _is_repeated(first: Outputs, second: Outputs) -> bool:
    for key, tensor in first.values.items():
        if key not in second.values or tensor.shape != second.values[key].shape:
            return False
        if not same_values(tensor, second.values[key]):
            old, new = as_array(tensor) * 1.0, as_array(second.values[key])
            close = equal(old, new) | (np.abs(old - new) <= _CPU_NONDETERMINISM * finite(np.abs(old)).max())
            if not close.all():
                return False
    return True
