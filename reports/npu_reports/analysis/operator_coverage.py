"""How many operators of the `ops` suite a run checked, and why it did not check the rest."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from npu_reports.verdict import actual_outcome

_SUITE = "ops"
_NOTHING_COMPARED = (Outcome.SKIPPED, Outcome.NOT_RUN, Outcome.NOT_COMPILED, Outcome.INCONCLUSIVE)


@dataclass
class Coverage:
    side: str
    checked: set[str] = field(default_factory=set)
    unchecked: dict[str, str] = field(default_factory=dict)  # operator -> reason

    def __str__(self) -> str:
        return f"{len(self.checked)} of {len(self.checked) + len(self.unchecked)} {self.side}"


def operator_coverage(results: Iterable[Result]) -> list[Coverage]:
    """Eager, then compiled, among the operators that the run selected. A side that it has no test of is left out."""
    sides = {False: Coverage("eager"), True: Coverage("compiled")}
    for result in results:
        if result.suite == _SUITE and result.operator:
            side = sides[result.backend is not None]
            if actual_outcome(result) not in _NOTHING_COMPARED:
                side.checked.add(result.operator)
                side.unchecked.pop(result.operator, None)
            elif result.operator not in side.checked:
                side.unchecked.setdefault(result.operator, result.reason or result.message)
    return [side for side in sides.values() if side.checked or side.unchecked]
