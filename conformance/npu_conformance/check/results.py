"""The results of one case, and the failure messages that are made from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from npu_conformance.cases import Case
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.execute.outputs import Outputs
from npu_conformance.oracle.judge import Oracle
from npu_conformance.oracle.mismatches import Comparison, Mismatch, WorstElement
from npu_conformance.oracle.probes import as_array
from npu_conformance.oracle.reference import CpuReference
from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures
from npu_reports.utils.text import first_lines, some_of

_INPUTS_SHOWN = 12
_MISMATCHES_SHOWN = 6
_INPUT_VALUES_SHOWN = 4
_ADVICE = "Use inputs that are less sensitive to rounding or a wider dtype, or check the function in smaller parts."


@dataclass
class Compilation:
    """How a function was compiled, so that a repro script can do the same."""

    backend: str
    arguments: dict[str, Any]  # for torch.compile
    earlier_calls: list[Case] = field(default_factory=list)


@dataclass
class Finding:
    """One failure of one case, with what a repro script needs. `skipped` means that the case could not run."""

    case: Case
    outcome: Outcome
    summary: str
    details: list[str] = field(default_factory=list)
    cause: BaseException | None = None
    cpu_ref: CpuReference | None = None  # set if the case shows the failure when it runs alone
    mismatches: list[Mismatch] = field(default_factory=list)
    compiled_with: Compilation | None = None
    in_pack: Finding | None = None  # the failure of the whole pack as one call, if only the pack shows it
    outputs: Outputs | None = None  # of the run that has the mismatches
    kernel_names: Sequence[str] = ()  # the generated kernels of that run


class ComparisonFailed(CheckFailed):
    def __init__(self, finding: Finding, details: list[str]) -> None:
        super().__init__(finding.outcome, finding.summary, details)
        self.finding = finding


@dataclass(eq=False)
class RunResult:
    """One run on the device, eager or compiled, and how it compares with the reference."""

    outputs: Outputs
    comparison: Comparison


@dataclass(eq=False)
class CaseResults:
    """The three results of one case: on the CPU, eager and compiled. `Checker` fills in the compiled fields."""

    oracle: Oracle
    eager: RunResult
    compiled: RunResult | None = None
    kernels: int | None = None
    compiled_with: Compilation | None = None
    remark: str = ""  # what happened when the case was compiled alone
    only_in_pack: bool = False
    in_pack: Finding | None = None
    kernel_names: Sequence[str] = ()

    @property
    def cpu_ref(self) -> CpuReference:
        return self.oracle.cpu_ref

    @property
    def case(self) -> Case:
        return self.cpu_ref.case

    @property
    def compiled_mismatches(self) -> list[Mismatch]:
        """The mismatches that compiled code caused. If it calls a faulty eager kernel, the fault is eager mode's."""
        found = self.compiled.comparison.mismatches if self.compiled else []
        return [each for each in found if not (each.same_as_eager and self.eager.comparison.mismatches)]

    def findings(self) -> list[Finding]:
        found = []
        if self.compiled_mismatches:
            finding = self._finding("compiled", Outcome.WRONG_COMPILED, self.compiled_mismatches, self.remark)
            finding.compiled_with, finding.in_pack = self.compiled_with, self.in_pack
            finding.kernel_names = self.kernel_names
            finding.cpu_ref = self.cpu_ref if self.compiled_with and not self.only_in_pack else None
            found.append(finding)
        if self.eager.comparison.mismatches:
            found.append(self._finding("eager", Outcome.WRONG_EAGER, self.eager.comparison.mismatches))
        for name, run in (("eager", self.eager), ("compiled", self.compiled)):
            # A wrong shape or dtype explains such an error, and is already reported.
            if run and (error := run.outputs.compare_error) and not run.comparison.mismatches:
                summary = f"{self.case.name}: compare_instead raised {first_line(error)} on the {name} outputs"
                found.append(Finding(self.case, Outcome.FAIL, summary, describe_inputs(self.case), error))
        return found

    def figures(self, element: WorstElement | None = None) -> CaseFigures:
        """The errors at `element`, which is by default the worst of both runs."""
        worst = [run.comparison.worst for run in (self.eager, self.compiled) if run and run.comparison.worst]
        if not (element := element or max(worst, key=lambda each: each.share, default=None)):
            return CaseFigures(self.case.name, kernels=self.kernels)
        reference, _, eager, compiled = self._values_at(element)
        errors = _distance(eager, reference), _distance(compiled, reference), _distance(eager, compiled)
        where = self._describe_element(element) if element.share > 1 else None
        return CaseFigures(self.case.name, *errors, element.bound, self.kernels, where)

    def _values_at(self, element: WorstElement) -> list[complex | None]:
        """Reference, CPU, eager and compiled."""
        own, reference = self.cpu_ref.expected(element.key)
        on_device = [run.outputs.values.get(element.key) if run else None for run in (self.eager, self.compiled)]
        return [
            as_array(tensor)[element.index].item() if tensor is not None and tensor.shape == own.shape else None
            for tensor in (reference, own, *on_device)
        ]

    def _finding(self, side: str, outcome: Outcome, mismatches: list[Mismatch], remark: str = "") -> Finding:
        mismatches = sorted(mismatches, key=lambda mismatch: mismatch.imprecise)
        shown, others = mismatches[:_MISMATCHES_SHOWN], mismatches[_MISMATCHES_SHOWN:]
        lines = [line for each in shown for line in (f"{side} {each.text}", *self._describe(each.element))]
        if others:  # a model has one for each parameter
            lines.append(f"and {len(others):,} more: {some_of([str(each.key or each.text) for each in others])}")
        details = [*lines[1:], *filter(None, [remark]), *describe_inputs(self.case)]
        outcome = Outcome.IMPRECISE if mismatches[0].imprecise else outcome
        summary, run = f"{self.case.name}: {lines[0]}", self.compiled if side == "compiled" else self.eager
        outputs = run.outputs if run else None
        return Finding(self.case, outcome, summary, details, None, self.cpu_ref, mismatches, outputs=outputs)

    def _describe(self, element: WorstElement | None) -> list[str]:
        if element is None:
            return []
        return [f"worst element {self._describe_element(element)}", self.figures(element).describe()]

    def _describe_element(self, element: WorstElement) -> str:
        shape = self.cpu_ref.expected(element.key)[0].shape
        position = [int(index) for index in np.unravel_index(element.index, shape)]
        values = zip(("reference", "CPU", "eager", "compiled"), self._values_at(element), strict=True)
        results = ", ".join(f"{name} {value}" for name, value in values if value is not None)
        inputs = [
            f"{name} {tensor.detach().expand(shape)[tuple(position)].item()}"
            for name, tensor in self.cpu_ref.inputs.items()
            if _spans(tensor, shape)
        ]
        there = f"; inputs at this position: {', '.join(inputs[:_INPUT_VALUES_SHOWN])}" if inputs else ""
        return f"{position}: {results}{there}"


def inconclusive_findings(checked: list[CaseResults], note: Callable[[str], None]) -> Iterator[Finding]:
    """Tensors for which zeros would pass. It is enough that another case of the same function would catch them."""
    runs = [(results.case, run.comparison) for results in checked for run in (results.eager, results.compiled) if run]
    undecided = {(case, key): why for case, comparison in runs for key, why in comparison.inconclusive.items()}
    for (case, key), why in undecided.items():
        others = (each for other, each in runs if other is not case and other.function == case.function)
        if any(key in comparison.conclusive for comparison in others):
            note(f"some cases say nothing about {key}: zeros would pass. Other cases check it")
        else:
            yield Finding(case, Outcome.INCONCLUSIVE, f"{case.name}: {why}", [_ADVICE, *describe_inputs(case)])


def describe_inputs(case: Case) -> list[str]:
    return first_lines(case.describe_inputs(), _INPUTS_SHOWN)


def _spans(tensor: torch.Tensor, shape: torch.Size) -> bool:
    """Whether an input broadcasts to the shape of a result, as those of an elementwise function do."""
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_quantized or tensor.dim() > len(shape):
        return False
    return all(size in (1, full) for size, full in zip(reversed(tensor.shape), reversed(shape), strict=False))


def _distance(left: complex | None, right: complex | None) -> float | None:
    if left is None or right is None:
        return None
    if left == right or (left != left and right != right):
        return 0.0
    distance = float(abs(left - right))
    return distance if distance == distance else float("inf")
