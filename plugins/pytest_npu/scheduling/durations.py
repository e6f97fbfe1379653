"""How long each test is expected to take, and which tests must start early so that no worker is left idle."""

import json
from collections.abc import Iterable

import pytest

from npu_reports.errors import ReportError
from npu_reports.folder import load_run
from npu_reports.records import Result
from pytest_npu import activation
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.session.report_folder import WHOLE
from pytest_npu.settings import Settings

ESTIMATES_FILE = "durations.json"  # in the suites. benchmarks/durations.py writes it
_SHARE_OF_THE_RUN = 0.02
_UNKNOWN_EAGER_SECONDS, _UNKNOWN_COMPILED_SECONDS = 0.1, 2.0


def earlier_results(settings: Settings, workers: int) -> dict[str, Result]:
    """The tests that an earlier run has run. Call it before this run replaces the report."""
    if workers == 1 and not (settings.durations_from or settings.budget):
        return {}
    results: dict[str, Result] = {}
    for path in [settings.durations_from] if settings.durations_from else [settings.report / WHOLE, settings.report]:
        try:
            results |= {test: each for test, each in load_run(path).results.items() if not each.was_not_reached}
        except ReportError as error:
            if settings.durations_from:
                raise pytest.UsageError(f"--npu-durations-from: {error}") from error
    return results


def split_id(test_id: str, backend: str | None) -> tuple[str, list[str]]:
    """A test's function, and its parameters without the backend."""
    function, _, parameters = test_id.removesuffix("]").partition("[")
    return function, [each for each in parameters.split("-") if each != backend]


def estimate_keys(test_id: str, backend: str | None) -> tuple[str, str]:
    """The names of a test and of its function in the file of estimates. They hold for any backend."""
    function, parameters = split_id(test_id, backend)
    function += " compiled" if backend else ""
    return f"{function} {'-'.join(parameters)}", function


class Durations:
    """Seconds for each test: from the earlier run, or else from the estimates that ship with the suites."""

    def __init__(self, earlier: dict[str, Result]) -> None:
        self.earlier = earlier
        folder = activation.suites_folder()
        self._estimates: dict[str, float] = json.loads((folder / ESTIMATES_FILE).read_bytes()) if folder else {}

    def known(self, test: ItemInfo) -> float | None:
        if test.id in self.earlier:
            return self.earlier[test.id].duration
        own, of_function = estimate_keys(test.id, test.backend)
        return self._estimates.get(own, self._estimates.get(of_function))

    def expected(self, test: ItemInfo) -> float:
        if (seconds := self.known(test)) is not None:
            return seconds
        return _UNKNOWN_COMPILED_SECONDS if test.backend else _UNKNOWN_EAGER_SECONDS

    def long_tests(self, tests: Iterable[ItemInfo], workers: int) -> dict[str, float]:
        """The tests to start first. Others and grouped tests keep their order, because neighbours share fixtures."""
        known = {test: self.known(test) or 0 for test in tests} if workers > 1 else {}
        least = _SHARE_OF_THE_RUN * sum(known.values()) / workers
        return {test.id: seconds for test, seconds in known.items() if seconds > least and test.group is None}
