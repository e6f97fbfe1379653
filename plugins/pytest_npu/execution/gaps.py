"""A test that met a gap of the emulator never passes. It fails only for what a check found beside the gap."""

import contextlib
from collections.abc import Iterator

import pytest

from npu_conformance.targets.base import Gap, Target
from npu_reports.outcomes import Outcome
from npu_reports.records import Result

_GAPS_NOTED = 10


class GapLog:
    """The gaps that the running test has met, and those of each fixture's last set-up."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._of_test: list[Gap] = []
        self._of_fixtures: dict[str, list[Gap]] = {}

    def start_test(self) -> None:
        self._of_test = []
        self._target.take_gaps()  # earlier ones are not this test's

    @contextlib.contextmanager
    def in_fixture(self, name: str) -> Iterator[None]:
        """A fixture with a wider scope is set up once, but a gap in it concerns every test that uses it."""
        self._of_test += self._target.take_gaps()
        try:
            yield
        finally:
            gaps = self._of_fixtures[name] = self._target.take_gaps()
            self._of_test += gaps

    def skip_if_met(self, item: pytest.Item, result: Result) -> bool:
        """Adds the gaps to the notes of the result. True if they have also made it a skip."""
        inherited = [gap for name in getattr(item, "fixturenames", ()) for gap in self._of_fixtures.get(name, ())]
        gaps = [*inherited, *self._of_test, *self._target.take_gaps()]
        result.notes += list(dict.fromkeys(f"{gap.reason}: {gap.detail}" for gap in gaps))[:_GAPS_NOTED]
        unhandled = [gap for gap in gaps if not gap.handled]
        if not (unhandled or (gaps and result.outcome is Outcome.PASS)):
            return False
        if result.outcome.fails_run:
            result.notes.append(f"after that, the test ended with {result.outcome}: {result.message}")
        result.outcome, result.message = Outcome.SKIPPED, (unhandled or gaps)[0].reason
        result.observed, result.reason, result.details, result.xfail = None, "", "", False
        return True
