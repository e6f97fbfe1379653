"""One case with its three results, and what is to be said about them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from npu_conformance.cases import Case
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.execute.outputs import Observation
from npu_conformance.oracle.judge import Deviation, Element, Judgement
from npu_conformance.oracle.reference import Anchor, as_array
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
    anchor: Anchor | None = None  # of the call that shows it when made alone
    deviations: list[Deviation] = field(default_factory=list)
    compiled_with: Compilation | None = None
    in_pack: Finding | None = None  # the same failure of its whole pack as one call, if only the pack shows it


class ComparisonFailed(CheckFailed):
    def __init__(self, finding: Finding, details: list[str]) -> None:
        super().__init__(finding.outcome, finding.summary, details)
        self.finding = finding


@dataclass(eq=False)
class Side:
    observation: Observation
    judgement: Judgement


@dataclass(eq=False)
class Trial:
    anchor: Anchor
    eager: Side
    compiled: Side | None = None
    kernels: int | None = None
    compiled_with: Compilation | None = None
    remark: str = ""
    only_in_pack: bool = False
    in_pack: Finding | None = None

    @property
    def compiled_deviations(self) -> list[Deviation]:
        """Those of compiled code's own making. Where it calls a faulty eager kernel, eager mode is to blame."""
        if self.compiled is None:
            return []
        eager_is_wrong = bool(self.eager.judgement.deviations)
        return [each for each in self.compiled.judgement.deviations if not (each.shared and eager_is_wrong)]

    def findings(self) -> list[Finding]:
        sides = (
            ("compiled", Outcome.WRONG_COMPILED, self.compiled_deviations),
            ("eager", Outcome.WRONG_EAGER, self.eager.judgement.deviations),
        )
        found = [self._finding(side, outcome, deviations) for side, outcome, deviations in sides if deviations]
        for name, side in (("eager", self.eager), ("compiled", self.compiled)):
            # A wrong shape or dtype explains such an error, and has been reported.
            if side and (error := side.observation.compare_error) and not side.judgement.deviations:
                summary = f"{self.anchor.case.name}: compare_instead raised {first_line(error)} on the {name} outputs"
                found.append(Finding(Outcome.FAIL, summary, describe_inputs(self.anchor), error))
        return found

    def figures(self) -> CaseFigures:
        judged = [side.judgement.worst for side in (self.eager, self.compiled) if side and side.judgement.worst]
        if not judged:
            return CaseFigures(self.anchor.case.name, kernels=self.kernels)
        return self._figures_at(max(judged, key=lambda element: element.share))

    def _figures_at(self, element: Element) -> CaseFigures:
        reference, _, eager, compiled = self._values_at(element)
        return CaseFigures(
            self.anchor.case.name,
            eager_error=_distance(eager, reference),
            compiled_error=_distance(compiled, reference),
            difference=_distance(eager, compiled),
            bound=element.bound,
            kernels=self.kernels,
        )

    def _values_at(self, element: Element) -> list[complex | None]:
        """Reference, CPU, eager and compiled."""
        own, reference = self.anchor.expected(element.label)
        tensors: list[torch.Tensor | None] = [reference, own]
        for side in (self.eager, self.compiled):
            tensors.append({**side.observation.values, **side.observation.inputs}.get(element.label) if side else None)
        return [
            as_array(tensor)[element.index].item() if tensor is not None and tensor.shape == own.shape else None
            for tensor in tensors
        ]

    def _finding(self, side: str, outcome: Outcome, deviations: list[Deviation]) -> Finding:
        deviations = sorted(deviations, key=lambda deviation: deviation.imprecise)
        details = []
        for deviation in deviations:
            details += [f"{side} {deviation.text}"] if deviation is not deviations[0] else []
            details += self._describe(deviation.element) if deviation.element else []
        details += [self.remark] if self.remark and side == "compiled" else []
        details += describe_inputs(self.anchor)
        summary = f"{self.anchor.case.name}: {side} {deviations[0].text}"
        return Finding(
            Outcome.IMPRECISE if deviations[0].imprecise else outcome,
            summary,
            details,
            anchor=None if side == "compiled" and (self.only_in_pack or not self.compiled_with) else self.anchor,
            deviations=deviations,
            compiled_with=self.compiled_with if side == "compiled" else None,
            in_pack=self.in_pack if side == "compiled" else None,
        )

    def _describe(self, element: Element) -> list[str]:
        shape = self.anchor.expected(element.label)[0].shape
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


def describe_inputs(anchor: Anchor) -> list[str]:
    lines = anchor.case.describe_inputs()
    more = [f"and {len(lines) - _INPUTS_SHOWN} more arguments"] if len(lines) > _INPUTS_SHOWN else []
    return lines[:_INPUTS_SHOWN] + more


def _distance(left: complex | None, right: complex | None) -> float | None:
    if left is None or right is None:
        return None
    if left == right or (left != left and right != right):
        return 0.0
    distance = float(abs(left - right))
    return distance if distance == distance else float("inf")
