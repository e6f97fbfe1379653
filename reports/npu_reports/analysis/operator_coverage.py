"""How many operators of the `ops` and `fused` suites a run checked, and why it did not check the rest."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from npu_reports.verdict import actual_outcome

_SUITES = {"ops": "", "fused": "fused "}
_COMPARED = (Outcome.PASS, Outcome.WRONG_EAGER, Outcome.WRONG_COMPILED, Outcome.IMPRECISE, Outcome.FLAKY, Outcome.LEAK)
_COMPUTES_NOTHING = re.compile(r"::test_(?:eager_(?:errors|refusals|error_types)|meta_kernel\w*)\[")


@dataclass
class Coverage:
    side: str
    checked: set[str] = field(default_factory=set)
    unchecked: dict[str, str] = field(default_factory=dict)  # operator -> reason
    without_kernel: set[str] = field(default_factory=set)  # checked, but no generated kernel ran in any test

    def __str__(self) -> str:
        plain = f" ({len(self.without_kernel)} with no generated kernel)" if self.without_kernel else ""
        return f"{len(self.checked)} of {len(self.checked) + len(self.unchecked)} {self.side}{plain}"

    def add(self, operator: str, result: Result) -> None:
        outcome = actual_outcome(result)
        if outcome in _COMPARED:
            if result.kernels:
                self.without_kernel.discard(operator)
            elif result.kernels == 0 and operator not in self.checked:
                self.without_kernel.add(operator)
            self.checked.add(operator)
            self.unchecked.pop(operator, None)
        elif operator not in self.checked:
            why = result.reason or result.message
            self.unchecked.setdefault(operator, f"{outcome}: {why}" if result.outcome.fails_run else why)


def operator_coverage(results: Iterable[Result]) -> list[Coverage]:
    """Eager, then compiled, among the operators that the run selected. A side that it has no test of is left out."""
    sides = {
        (suite, side == "compiled"): Coverage(prefix + side)
        for suite, prefix in _SUITES.items()
        for side in ("eager", "compiled")
    }
    for result in results:
        if result.suite in _SUITES and result.operator and not _COMPUTES_NOTHING.search(result.id):
            sides[result.suite, result.backend is not None].add(result.operator, result)
    return [side for side in sides.values() if side.checked or side.unchecked]
