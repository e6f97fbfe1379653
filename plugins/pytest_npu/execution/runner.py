"""Runs one test, then checks that the device still works and that no device memory leaked."""

from __future__ import annotations

import copy
import functools
import gc
import os
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import pytest

from npu_conformance.errors import CheckFailed, first_line, with_root_cause
from npu_conformance.utils.byte_sizes import format_size
from npu_reports.outcomes import Outcome
from npu_reports.records import FALLBACK_KERNELS, Result
from pytest_npu.collection.item_info import KEEPS_MEMORY, LISTED, USED_DEVICE, info_of
from pytest_npu.execution.costs import CostMeter
from pytest_npu.execution.device import EVIDENCE, DeviceContext
from pytest_npu.execution.gaps import GapLog
from pytest_npu.execution.other_plugins import retries_of
from pytest_npu.execution.process_exit import end_if_forked
from pytest_npu.execution.result_builder import Failure, describe_check, result_of
from pytest_npu.pytest_internals import forget_last_failure, run_unreported

if TYPE_CHECKING:
    from npu_conformance.check.results import Finding

_LEAK_REPEATS = 3
# Any other error of a repeat may only mean that the test cannot run twice, as when it registers an operator.
_WRONG = (Outcome.WRONG_EAGER, Outcome.WRONG_COMPILED, Outcome.IMPRECISE, Outcome.DEVICE_LOST)

_Reports = list[pytest.TestReport]
_NextItem = Callable[[], pytest.Item | None]


class ItemRunner:
    """Runs tests one at a time. Its state describes the running test, and `run` resets it."""

    def __init__(self, context: DeviceContext) -> None:
        self._context, self._process = context, os.getpid()
        self._gave_up = False  # the test called pytest.xfail, or is marked not to run
        self._subtests: list[pytest.TestReport] = []
        self.last_report: pytest.TestReport | None = None
        self.device_lost = False
        self.repro: tuple[str, bytes] | None = None  # for the last test: a script and its data
        self._notes: list[str] = []
        self._failures: dict[str, Failure] = {}
        self._gaps = GapLog(context.target)
        self._costs = CostMeter(context)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        with self._costs.measuring():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        with self._gaps.in_fixture(fixturedef.argname):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = self.last_report = yield
        error = call.excinfo.value if call.excinfo else None
        end_if_forked(self._process, error)
        self._gave_up |= isinstance(error, pytest.xfail.Exception) and error.__context__ is None
        if report.failed and error is not None:
            self._record_failure(item, report, error)
        return report

    def _record_failure(self, item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
        from npu_conformance.check.classify import classify
        from npu_conformance.check.compare import side_of
        from npu_conformance.check.results import ComparisonFailed

        target, message = self._context.target, first_line(error)
        outcome = classify(error, side_of(error), target)
        if isinstance(error, CheckFailed):
            message, report.longrepr = error.summary, describe_check(item, error)
        elif outcome is Outcome.ERROR_COMPILED:
            message = with_root_cause(error)
        is_assertion = outcome is Outcome.FAIL and isinstance(error, (AssertionError, pytest.fail.Exception))
        failure = Failure(outcome, f"{target.advice(error)} {message}".lstrip(), is_assertion)
        if isinstance(error, ComparisonFailed) and outcome not in item.stash.get(LISTED, ()):
            self._write_repro(item, error.finding)
            failure = failure._replace(symptoms=self._symptoms(error.finding))
        self._failures.setdefault(report.when, failure)

    def _symptoms(self, finding: Finding) -> dict[str, str]:
        from npu_conformance.symptoms import symptoms_of

        try:
            return symptoms_of(finding)
        except Exception as error:  # the failure itself must reach the report, even without them
            self._notes.append(f"no symptoms: {first_line(error)}")
            return {}

    def _write_repro(self, item: pytest.Item, finding: Finding) -> None:
        from npu_conformance.repro import write_repro

        try:
            self.repro = write_repro(
                info_of(item).id, finding, self._context.target, self._context.devices[0], item.path
            )
        except Exception as error:  # the failure itself must reach the report, even without a script
            self._notes.append(f"no repro script: {first_line(error)}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        self._subtests.append(copy.copy(report))  # only subtests are logged while the test is still running
        return (yield)

    def run(self, item: pytest.Item, next_item: _NextItem) -> tuple[Result, _Reports]:
        """The reports are not logged yet: a rerun or an expectation may still change what they say."""
        next_item, before = functools.cache(next_item), self._allocated()
        result, reports = self._run_once(item, next_item)
        if result.outcome.fails_run:
            self._retry(item, next_item, result)
        elif result.outcome is Outcome.PASS and not item.stash.get(KEEPS_MEMORY, False) and self._growth_since(before):
            result, reports = self._check_leak(item, next_item, result) or (result, reports)
        if result.outcome is not Outcome.PASS and not self.device_lost:
            self._growth_since(before)  # tensors that wait for the garbage collector would hide the next test's leak
        if self._context.config.shared and not self.device_lost:
            self._context.target.empty_cache()  # other workers on the card cannot use cached memory
        return result, reports

    def _run_once(self, item: pytest.Item, next_item: _NextItem) -> tuple[Result, _Reports]:
        test, context = info_of(item), self._context
        self._subtests, self._notes, self._failures, self.repro = [], [], {}, None
        self._gave_up = False
        self._gaps.start_test()
        context.timer.start(test.timeout)
        try:
            reports = run_unreported(item, next_item)
        except BaseException as error:
            end_if_forked(self._process, error)
            raise

        result = result_of(test, reports, self._subtests, self._failures)
        self._costs.move_to(result)
        result.cards = context.cards[: test.cards]
        result.fallbacks = context.target.cpu_fallbacks(reports[-1].capstderr)
        result.used_device = item.stash.get(USED_DEVICE, None)
        if evidence := item.stash.get(EVIDENCE, None):
            result.cases, result.kernels, result.notes = evidence.cases, evidence.kernels, evidence.notes
            if evidence.fallback_kernels:
                result.properties[FALLBACK_KERNELS] = str(evidence.fallback_kernels)
        result.notes += self._notes
        if result.xfail and self._gave_up and not result.cases:
            result.observed = Outcome.SKIPPED
        if not item.config.getoption("usepdb"):
            forget_last_failure(item)

        self._check_health(result)
        if self._gaps.skip_if_met(item, result):
            self.repro = None
        return result, reports

    def _retry(self, item: pytest.Item, next_item: _NextItem, failed: Result) -> None:
        """Makes the result `flaky` if pytest-rerunfailures asks for more attempts, and one of them passes."""
        retries, repro = retries_of(item), self.repro
        if retries.unapplied:
            failed.notes.append(f"every failure is retried, whatever {', '.join(retries.unapplied)} says")
        for attempt in range(2, retries.times + 2):
            if self.device_lost:
                break
            with self._context.timer.paused():
                time.sleep(retries.delay)
            if self._run_once(item, next_item)[0].outcome is Outcome.PASS:
                failed.message = f"passed in attempt {attempt}, after {failed.outcome}: {failed.message}"
                failed.outcome, failed.observed = Outcome.FLAKY, failed.outcome
                break
        self.repro = repro

    def _check_health(self, result: Result) -> None:
        faults = self._context.probe()
        self.device_lost = bool(faults) or result.outcome is Outcome.DEVICE_LOST
        if faults and result.outcome is not Outcome.DEVICE_LOST:
            own_failure = f". The test had failed: {result.message}" if result.outcome.fails_run else ""
            result.message = f"after the test, {next(iter(faults.values()))}{own_failure}"
            result.outcome, result.observed, result.reason, result.xfail = Outcome.DEVICE_LOST, None, "", False

    def _allocated(self) -> int:
        return sum(map(self._context.target.memory_allocated, self._context.devices))

    def _growth_since(self, before: int) -> int:
        if self._allocated() > before:
            gc.collect()
        return max(self._allocated() - before, 0)

    def _check_leak(self, item: pytest.Item, next_item: _NextItem, result: Result) -> tuple[Result, _Reports] | None:
        """The first run was the warm-up, which may fill a cache or a shared fixture. A leak grows every time.

        Returns a repeat that found something wrong, which then replaces the first result.
        """
        growth = []
        for number in range(2, _LEAK_REPEATS + 2):
            before = self._allocated()
            repeat, reports = self._run_once(item, next_item)
            if repeat.outcome in _WRONG or any(failure.is_assertion for failure in self._failures.values()):
                repeat.message = f"in run {number} of the test, during the leak check: {repeat.message}"
                repeat.notes.append("a test is repeated only if it leaves device memory behind")
                return repeat, reports
            growth.append(self._growth_since(before))
            if repeat.outcome is not Outcome.PASS:
                result.notes.append(f"it left device memory behind, but cannot be repeated: {repeat.message}")
            if repeat.outcome is not Outcome.PASS or not growth[-1]:
                self.repro = None
                return None
        result.outcome = Outcome.LEAK
        result.message = f"device memory grew by {', '.join(map(format_size, growth))} in {_LEAK_REPEATS} repeats"
        return None
