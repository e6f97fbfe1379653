"""Runs one test, then checks that the device still works and that no device memory leaked."""

from __future__ import annotations

import copy
import functools
import gc
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import pytest

from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.utils.byte_sizes import format_size
from npu_reports.outcomes import Outcome
from npu_reports.records import FALLBACK_KERNELS, Result
from pytest_npu.collection.item_info import KEEPS_MEMORY, LISTED, USED_DEVICE, info_of
from pytest_npu.execution.device import EVIDENCE, DeviceContext
from pytest_npu.execution.result_builder import Failure, describe_check, result_of
from pytest_npu.pytest_internals import forget_last_failure, run_unreported

if TYPE_CHECKING:
    from npu_conformance.check.results import Finding
    from npu_conformance.targets.base import Gap

_LEAK_REPEATS = 3
_GAPS_NOTED = 10


class ItemRunner:
    """Runs tests one at a time. Its state describes the running test, and `run` resets it."""

    def __init__(self, context: DeviceContext) -> None:
        self._context = context
        self._subtests: list[pytest.TestReport] = []
        self.last_report: pytest.TestReport | None = None
        self.device_lost = False
        self.repro: tuple[str, bytes] | None = None  # for the last test: a script and its data
        self._notes: list[str] = []
        self._failures: dict[str, Failure] = {}
        self._gaps: list[Gap] = []
        self._fixture_gaps: dict[str, list[Gap]] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        """A fixture with a wider scope is set up once, but a gap in it concerns every test that uses it."""
        self._gaps += self._context.target.take_gaps()
        try:
            return (yield)
        finally:
            gaps = self._fixture_gaps[fixturedef.argname] = self._context.target.take_gaps()
            self._gaps += gaps

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = self.last_report = yield
        if report.failed and call.excinfo:
            self._record_failure(item, report, call.excinfo.value)
        return report

    def _record_failure(self, item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
        from npu_conformance.check.classify import classify
        from npu_conformance.check.compare import side_of
        from npu_conformance.check.results import ComparisonFailed

        target, message = self._context.target, first_line(error)
        outcome = classify(error, side_of(error), target)
        if isinstance(error, CheckFailed):
            message, report.longrepr = error.summary, describe_check(item, error)
        self._failures.setdefault(report.when, Failure(outcome, f"{target.advice(error)} {message}".lstrip()))
        if isinstance(error, ComparisonFailed) and outcome not in item.stash.get(LISTED, ()):
            self._write_repro(item, error.finding)

    def _write_repro(self, item: pytest.Item, finding: Finding) -> None:
        from npu_conformance.repro import write_repro

        try:
            self.repro = write_repro(info_of(item).id, finding, self._context.target, self._context.devices[0])
        except Exception as error:  # the failure itself must reach the report, even without a script
            self._notes.append(f"no repro script: {first_line(error)}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        self._subtests.append(copy.copy(report))  # only subtests are logged while the test is still running
        return (yield)

    def run(
        self, item: pytest.Item, next_item: Callable[[], pytest.Item | None]
    ) -> tuple[Result, list[pytest.TestReport]]:
        """The reports are not logged yet: a rerun or an expectation may still change what they say."""
        test, context = info_of(item), self._context
        next_item = functools.cache(next_item)
        self._subtests, self._notes, self._gaps, self._failures, self.repro = [], [], [], {}, None
        before = self._allocated()
        context.target.take_gaps()  # earlier ones are not this test's
        context.timer.restart(test.timeout)
        reports = run_unreported(item, next_item)

        result = result_of(test, reports, self._subtests, self._failures)
        result.cards = context.cards[: test.cards]
        result.fallbacks = context.target.cpu_fallbacks(reports[-1].capstderr)
        result.used_device = item.stash.get(USED_DEVICE, None)
        if evidence := item.stash.get(EVIDENCE, None):
            result.cases, result.kernels, result.notes = evidence.cases, evidence.kernels, evidence.notes
            if evidence.fallback_kernels:
                result.properties[FALLBACK_KERNELS] = str(evidence.fallback_kernels)
        result.notes += self._notes
        if not item.config.getoption("usepdb"):
            forget_last_failure()

        self._check_health(result)
        self._skip_if_not_emulated(item, result)
        if self._growth_since(before) and result.outcome is Outcome.PASS and not item.stash.get(KEEPS_MEMORY, False):
            self._check_leak(item, next_item, result)
            self._check_health(result)
        if context.config.shared and not self.device_lost:
            context.target.empty_cache()  # other workers on the card cannot use cached memory
        return result, reports

    def _check_health(self, result: Result) -> None:
        faults = self._context.probe()
        self.device_lost = bool(faults) or result.outcome is Outcome.DEVICE_LOST
        if faults and result.outcome is not Outcome.DEVICE_LOST:
            result.message = f"after the test, {next(iter(faults.values()))}"
            result.outcome, result.observed, result.reason, result.xfail = Outcome.DEVICE_LOST, None, "", False

    def _skip_if_not_emulated(self, item: pytest.Item, result: Result) -> None:
        """A test that met a gap of the emulator never passes. It fails only for what a check found beside the gap."""
        inherited = [gap for name in getattr(item, "fixturenames", ()) for gap in self._fixture_gaps.get(name, ())]
        gaps = [*inherited, *self._gaps, *self._context.target.take_gaps()]
        result.notes += list(dict.fromkeys(f"{gap.reason}: {gap.detail}" for gap in gaps))[:_GAPS_NOTED]
        unhandled = [gap for gap in gaps if not gap.handled]
        if unhandled or (gaps and result.outcome is Outcome.PASS):
            if result.outcome.fails_run:
                result.notes.append(f"after that, the test ended with {result.outcome}: {result.message}")
            result.outcome, result.message = Outcome.SKIPPED, (unhandled or gaps)[0].reason
            result.observed, result.reason, result.details, result.xfail, self.repro = None, "", "", False, None

    def _allocated(self) -> int:
        return sum(map(self._context.target.memory_allocated, self._context.devices))

    def _growth_since(self, before: int) -> int:
        if self._allocated() > before:
            gc.collect()
        return max(self._allocated() - before, 0)

    def _check_leak(self, item: pytest.Item, next_item: Callable[[], pytest.Item | None], result: Result) -> None:
        """The first run was the warm-up, which may fill a cache or a shared fixture. A leak grows every time."""
        growth = []
        for _ in range(_LEAK_REPEATS):
            before = self._allocated()
            self._context.timer.restart(info_of(item).timeout)
            repeated = all(report.passed for report in run_unreported(item, next_item))
            forget_last_failure()
            growth.append(self._growth_since(before))
            if not repeated:
                result.notes.append("it left device memory behind, but cannot be repeated to see whether that leaks")
            if not (repeated and growth[-1]):
                return
        result.outcome = Outcome.LEAK
        result.message = f"device memory grew by {', '.join(map(format_size, growth))} in {_LEAK_REPEATS} repeats"
