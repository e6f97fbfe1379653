"""Runs one test, then asks what it did to the device: is that still alive, and did memory stay behind?"""

from __future__ import annotations

import copy
import functools
import gc
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import pytest

from npu_conformance.errors import first_line
from npu_conformance.utils.byte_sizes import format_size
from npu_reports.outcomes import Outcome
from npu_reports.records import FALLBACK_KERNELS, Result
from pytest_npu.collection.item_info import KEEPS_MEMORY, LISTED, USED_DEVICE, info_of
from pytest_npu.execution import result_builder
from pytest_npu.execution.device import EVIDENCE, DeviceContext
from pytest_npu.pytest_internals import forget_last_failure, run_unreported

if TYPE_CHECKING:
    from npu_conformance.check.results import Finding
    from npu_conformance.targets.base import Gap

_LEAK_REPEATS = 3
_GAPS_NOTED = 10


class ItemRunner:
    def __init__(self, runtime: DeviceContext) -> None:
        self._runtime = runtime
        self._subtests: list[pytest.TestReport] = []
        self.last_report: pytest.TestReport | None = None
        self.device_lost = False
        self.repro: tuple[str, bytes] | None = None  # for the last test: a script and its data
        self._notes: list[str] = []
        self._gaps: list[Gap] = []
        self._fixture_gaps: dict[str, list[Gap]] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        """A wide fixture is set up once, but a gap in it concerns every test that uses it."""
        self._gaps += self._runtime.target.take_gaps()
        try:
            return (yield)
        finally:
            gaps = self._fixture_gaps[fixturedef.argname] = self._runtime.target.take_gaps()
            self._gaps += gaps

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = self.last_report = yield
        if report.failed and call.excinfo:
            outcome = result_builder.label_failure(item, report, call.excinfo.value, self._runtime.target)
            if hasattr(call.excinfo.value, "finding") and outcome.value not in item.stash.get(LISTED, ()):
                self._write_repro(item, call.excinfo.value.finding)
        return report

    def _write_repro(self, item: pytest.Item, finding: Finding) -> None:
        from npu_conformance.repro import write_repro

        try:
            self.repro = write_repro(info_of(item).id, finding, self._runtime.target, self._runtime.devices[0])
        except Exception as error:  # the failure itself must reach the report, whatever becomes of its script
            self._notes.append(f"no repro script: {first_line(error)}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        self._subtests.append(copy.copy(report))  # they alone are logged while the test is still running
        return (yield)

    def run(
        self, item: pytest.Item, next_item: Callable[[], pytest.Item | None]
    ) -> tuple[Result, list[pytest.TestReport]]:
        """The reports are not logged yet: a rerun or an expectation may still change what they say."""
        plan, runtime = info_of(item), self._runtime
        next_item = functools.cache(next_item)
        self._subtests, self._notes, self._gaps, self.repro = [], [], [], None
        before = self._allocated()
        runtime.target.take_gaps()  # earlier ones are not this test's
        runtime.timer.restart(plan.timeout)
        reports = run_unreported(item, next_item)

        result = result_builder.result_of(plan, reports, self._subtests)
        result.cards = runtime.cards[: plan.cards]
        result.fallbacks = runtime.target.cpu_fallbacks(reports[-1].capstderr)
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
        if self._left_behind(before) and result.outcome is Outcome.PASS and not item.stash.get(KEEPS_MEMORY, False):
            self._check_leak(item, next_item, result)
            self._check_health(result)
        if runtime.binding.shared and not self.device_lost:
            runtime.target.empty_cache()  # cached memory is lost to the other workers on the card
        return result, reports

    def _check_health(self, result: Result) -> None:
        from npu_conformance.targets.health import probe

        faults = probe(self._runtime.target, self._runtime.devices)
        self.device_lost = bool(faults) or result.outcome is Outcome.DEVICE_LOST
        if faults and result.outcome is not Outcome.DEVICE_LOST:
            result.message = f"after the test, {next(iter(faults.values()))}"
            result.outcome, result.observed, result.reason = Outcome.DEVICE_LOST, None, ""

    def _skip_if_not_emulated(self, item: pytest.Item, result: Result) -> None:
        """A test that met a gap of the emulator never passes. It fails only for what a check found beside the gap."""
        inherited = [gap for name in getattr(item, "fixturenames", ()) for gap in self._fixture_gaps.get(name, ())]
        gaps = [*inherited, *self._gaps, *self._runtime.target.take_gaps()]
        result.notes += list(dict.fromkeys(f"{gap.reason}: {gap.detail}" for gap in gaps))[:_GAPS_NOTED]
        unhandled = [gap for gap in gaps if not gap.handled]
        if unhandled or (gaps and result.outcome is Outcome.PASS):
            if result.outcome.fails_run:
                result.notes.append(f"after that, the test ended with {result.outcome}: {result.message}")
            result.outcome, result.message = Outcome.SKIPPED, (unhandled or gaps)[0].reason
            result.observed, result.reason, result.details, self.repro = None, "", "", None

    def _allocated(self) -> int:
        return sum(map(self._runtime.target.memory_allocated, self._runtime.devices))

    def _left_behind(self, before: int) -> int:
        if self._allocated() > before:
            gc.collect()
        return max(self._allocated() - before, 0)

    def _check_leak(self, item: pytest.Item, next_item: Callable[[], pytest.Item | None], result: Result) -> None:
        """The first run was the warm-up, which may fill a cache or a wide fixture. A leak grows every time."""
        growth = []
        for _ in range(_LEAK_REPEATS):
            before = self._allocated()
            self._runtime.timer.restart(info_of(item).timeout)
            repeated = all(report.passed for report in run_unreported(item, next_item))
            forget_last_failure()
            growth.append(self._left_behind(before))
            if not repeated:
                result.notes.append("it left device memory behind, but cannot be repeated to see whether that leaks")
            if not (repeated and growth[-1]):
                return
        result.outcome = Outcome.LEAK
        result.message = f"device memory grew by {', '.join(map(format_size, growth))} in {_LEAK_REPEATS} repeats"
