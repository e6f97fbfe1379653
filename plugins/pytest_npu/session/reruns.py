"""Runs a failed test once more in a fresh process, to tell a flaky failure from a real one."""

import dataclasses

from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from pytest_npu.session.pytest_reports import Reports
from pytest_npu.session.store import RunStore

# After these, a second run gives no new information, or costs as much as the first one.
_NEVER_RERUN = (
    Outcome.CRASH,
    Outcome.TIMEOUT,
    Outcome.DEVICE_LOST,
    Outcome.LEAK,
    Outcome.UNEXPECTED_PASS,
    Outcome.INCONCLUSIVE,
    Outcome.FLAKY,
)


class Reruns:
    """Holds the number of reruns that are left, and pytest's reports of each failure that waits for its rerun."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._first_reports: dict[str, Reports] = {}
        self.left = 0

    def request(self, result: Result, reports: Reports) -> bool:
        """Whether this result is to be rerun. If so, it is recorded as a first attempt."""
        if not result.outcome.fails_run or result.outcome in _NEVER_RERUN or result.id in self._store.run.attempts:
            return False
        if not self.left:
            result.notes.append("not rerun, because --npu-max-reruns was reached")
            return False
        self.left -= 1
        self._first_reports[result.id] = reports
        self._store.add_attempt(result)
        return True

    def combine(self, result: Result, reports: Reports | None) -> tuple[Result, Reports | None]:
        """The final result of a test, given its latest one."""
        first, first_reports = self._store.run.attempts.get(result.id), self._first_reports.pop(result.id, None)
        if first and result.outcome is Outcome.PASS:
            message = f"passed in a fresh process, after {first.outcome}: {first.message}"
            first = dataclasses.replace(first, outcome=Outcome.FLAKY, observed=first.outcome, message=message)
        elif first and result.outcome is Outcome.NOT_RUN:
            first.notes.append(f"not rerun: {result.message}")
        elif not first or result.outcome.fails_run:
            return result, reports
        return first, first_reports  # also after a skipped rerun, which does not cancel the first failure
