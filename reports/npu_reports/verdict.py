"""What every report says of a run as a whole."""

import dataclasses

from npu_reports.outcomes import SEVERITY, Outcome
from npu_reports.records import Result, Run, RunInfo
from npu_reports.utils.text import one_line

ALL_SKIPPED = "Every selected test was skipped, so nothing was checked."
PARTIAL = "PARTIAL"
UNVERIFIED = "The body of this test has never been executed by pytest-npu's authors, so the fault may be the test's."


def worse(first: Result, second: Result) -> Result:
    return second if SEVERITY[second.outcome] > SEVERITY[first.outcome] else first


def actual_outcome(result: Result) -> Outcome:
    """What the test did, whatever was expected of it."""
    if result.outcome is Outcome.EXPECTED:
        return result.observed or Outcome.FAIL
    return Outcome.PASS if result.outcome is Outcome.UNEXPECTED_PASS else result.outcome


def completed(run: Run) -> Run:
    """A copy with exactly one result for each test, in the order of selection."""
    results = {test: run.results.get(test) or _not_run(test, run.attempts.get(test)) for test in run.selected}
    results.update(run.results)
    results.update({test: _not_run(test, first) for test, first in run.attempts.items() if test not in results})
    problems = run.problems or ([] if results else ["The run holds no test, so nothing was checked."])
    return dataclasses.replace(run, selected=list(results), results=results, attempts={}, problems=problems)


def _not_run(test: str, first: Result | None) -> Result:
    if first is None:
        return Result(test, Outcome.NOT_RUN, message="the run ended before this test had a result")
    message = f"the run ended before the rerun of a first {first.outcome}: {first.message}"
    return dataclasses.replace(first, outcome=Outcome.NOT_RUN, message=message)


def title_of(info: RunInfo, is_partial: bool = False) -> str:
    words = [*(info.environment.get(key, "none") for key in ("target", "backend")), *([PARTIAL] if is_partial else [])]
    title = one_line(" ".join(["pytest-npu", *(word for word in words if word != "none")]))
    return f"{title} ({info.stand_in_label}: {one_line(info.stand_in)})" if info.simulated else title
