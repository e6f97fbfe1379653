"""One case with its three results, and what is to be said about them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from npu_conformance.cases import Case
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.execute.outputs import Outputs
from npu_conformance.oracle.judge import Comparison, Mismatch, WorstElement
from npu_conformance.oracle.reference import CpuReference, as_array
from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures

_INPUTS_SHOWN = 12


@dataclass
class Compilation:
    backend: str
    arguments: dict[str, Any]  # for torch.compile
    earlier_calls: list[Case] = field(default_factory=list)


@dataclass
class Finding:
    outcome: Outcome
    summary: str
    details: list[str] = field(default_factory=list)
    cause: BaseException | None = None
    cpu_ref: CpuReference | None = None  # of the call that shows it when made alone
    mismatches: list[Mismatch] = field(default_factory=list)
    compiled_with: Compilation | None = None
    in_pack: Finding | None = None  # the same failure of its whole pack as one call, if only the pack shows it


class ComparisonFailed(CheckFailed):
    def __init__(self, finding: Finding, details: list[str]) -> None:
        super().__init__(finding.outcome, finding.summary, details)
        self.finding = finding


@dataclass(eq=False)
class RunResult:
    outputs: Outputs
    comparison: Comparison


@dataclass(eq=False)
class CaseResults:
    cpu_ref: CpuReference
    eager: RunResult
    compiled: RunResult | None = None
    kernels: int | None = None
    compiled_with: Compilation | None = None
    remark: str = ""
    only_in_pack: bool = False
    in_pack: Finding | None = None

    @property
    def compiled_mismatches(self) -> list[Mismatch]:
        """Those of compiled code's own making. Where it calls a faulty eager kernel, eager mode is to blame."""
        if self.compiled is None:
            return []
        eager_is_wrong = bool(self.eager.comparison.mismatches)
        return [each for each in self.compiled.comparison.mismatches if not (each.shared and eager_is_wrong)]

    def findings(self) -> list[Finding]:
        sides = (
            ("compiled", Outcome.WRONG_COMPILED, self.compiled_mismatches),
            ("eager", Outcome.WRONG_EAGER, self.eager.comparison.mismatches),
        )
        found = [self._finding(side, outcome, mismatches) for side, outcome, mismatches in sides if mismatches]
        for name, side in (("eager", self.eager), ("compiled", self.compiled)):
            # A wrong shape or dtype explains such an error, and has been reported.
            if side and (error := side.outputs.compare_error) and not side.comparison.mismatches:
                summary = f"{self.cpu_ref.case.name}: compare_instead raised {first_line(error)} on the {name} outputs"
                found.append(Finding(Outcome.FAIL, summary, describe_inputs(self.cpu_ref), error))
        return found

    def figures(self) -> CaseFigures:
        judged = [side.comparison.worst for side in (self.eager, self.compiled) if side and side.comparison.worst]
        if not judged:
            return CaseFigures(self.cpu_ref.case.name, kernels=self.kernels)
        return self._figures_at(max(judged, key=lambda element: element.share))

    def _figures_at(self, element: WorstElement) -> CaseFigures:
        reference, _, eager, compiled = self._values_at(element)
        return CaseFigures(
            self.cpu_ref.case.name,
            eager_error=_distance(eager, reference),
            compiled_error=_distance(compiled, reference),
            difference=_distance(eager, compiled),
            bound=element.bound,
            kernels=self.kernels,
        )

    def _values_at(self, element: WorstElement) -> list[complex | None]:
        """Reference, CPU, eager and compiled."""
        own, reference = self.cpu_ref.expected(element.label)
        tensors: list[torch.Tensor | None] = [reference, own]
        for side in (self.eager, self.compiled):
            tensors.append({**side.outputs.values, **side.outputs.inputs}.get(element.label) if side else None)
        return [
            as_array(tensor)[element.index].item() if tensor is not None and tensor.shape == own.shape else None
            for tensor in tensors
        ]

    def _finding(self, side: str, outcome: Outcome, mismatches: list[Mismatch]) -> Finding:
        mismatches = sorted(mismatches, key=lambda mismatch: mismatch.imprecise)
        details = []
        for mismatch in mismatches:
            details += [f"{side} {mismatch.text}"] if mismatch is not mismatches[0] else []
            details += self._describe(mismatch.element) if mismatch.element else []
        details += [self.remark] if self.remark and side == "compiled" else []
        details += describe_inputs(self.cpu_ref)
        summary = f"{self.cpu_ref.case.name}: {side} {mismatches[0].text}"
        return Finding(
            Outcome.IMPRECISE if mismatches[0].imprecise else outcome,
            summary,
            details,
            cpu_ref=None if side == "compiled" and (self.only_in_pack or not self.compiled_with) else self.cpu_ref,
            mismatches=mismatches,
            compiled_with=self.compiled_with if side == "compiled" else None,
            in_pack=self.in_pack if side == "compiled" else None,
        )

    def _describe(self, element: WorstElement) -> list[str]:
        shape = self.cpu_ref.expected(element.label)[0].shape
        position = [int(index) for index in np.unravel_index(element.index, shape)]
        values = zip(("reference", "CPU", "eager", "compiled"), self._values_at(element), strict=True)
        figures = self._figures_at(element)
        errors = {
            "eager error": figures.eager_error,
            "compiled error": figures.compiled_error,
            "difference": figures.difference,
            "bound": figures.bound,
        }
        return [
            f"worst element {position}: " + ", ".join(f"{name} {value}" for name, value in values if value is not None),
            ", ".join(f"{name} {value:.3g}" for name, value in errors.items() if value is not None),
        ]


def describe_inputs(cpu_ref: CpuReference) -> list[str]:
    lines = cpu_ref.case.describe_inputs()
    more = [f"and {len(lines) - _INPUTS_SHOWN} more arguments"] if len(lines) > _INPUTS_SHOWN else []
    return lines[:_INPUTS_SHOWN] + more


def _distance(left: complex | None, right: complex | None) -> float | None:
    if left is None or right is None:
        return None
    if left == right or (left != left and right != right):
        return 0.0
    distance = float(abs(left - right))
    return distance if distance == distance else float("inf")
