"""Which tests are known to take so long that starting them late would leave the other workers idle."""

import pytest

from npu_reports.errors import ReportError
from npu_reports.folder import load_run
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.settings import Settings

_SHARE_OF_THE_RUN = 0.02


def recorded_durations(settings: Settings, workers: int) -> dict[str, float]:
    """The durations of an earlier run. Call it before this run replaces the report."""
    if workers == 1 and not settings.durations_from:
        return {}
    try:
        run = load_run(settings.durations_from or settings.report)
    except ReportError as error:
        if settings.durations_from:
            raise pytest.UsageError(f"--npu-durations-from: {error}") from error
        return {}
    return {test: result.duration for test, result in run.results.items()}


def long_tests(tests: list[ItemInfo], durations: dict[str, float], workers: int) -> dict[str, float]:
    """The tests to start first. Others and grouped tests keep their order, because neighbours share fixtures."""
    known = {test.id: durations[test.id] for test in tests if test.id in durations}
    least = _SHARE_OF_THE_RUN * sum(known.values()) / workers
    movable = (test.id for test in tests if test.group is None and workers > 1)
    return {test: known[test] for test in movable if known.get(test, 0) > least}
