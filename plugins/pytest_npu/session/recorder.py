"""The account of an active run. Each selected test gets exactly one result, whatever happens to its process."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from npu_reports.errors import ReportError
from npu_reports.expectations.matching import is_judged_by, load_expectations
from npu_reports.folder import write_reports
from npu_reports.journal import Journal
from npu_reports.outcomes import Outcome
from npu_reports.records import PREFLIGHT_SUITE, Result, Run, RunInfo
from npu_reports.verdict import actual_outcome
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.execution import result_builder
from pytest_npu.session import pytest_reports
from pytest_npu.session.report_folder import ReportFolder, require_writable
from pytest_npu.session.run_info import rerun_command
from pytest_npu.settings import npu_settings

Reports = list[pytest.TestReport]

# A second try says nothing new after these, or costs as much as the first one did.
_NEVER_RERUN = (Outcome.CRASH, Outcome.TIMEOUT, Outcome.DEVICE_LOST, Outcome.LEAK, Outcome.UNEXPECTED_PASS)
# A preflight that ends in another way did compile and run something, so its backend's tests can say more.
_STOPS_A_BACKEND = (
    Outcome.ERROR_COMPILED,
    Outcome.NOT_COMPILED,
    Outcome.CRASH,
    Outcome.TIMEOUT,
    Outcome.DEVICE_LOST,
    Outcome.NOT_RUN,
)


class ResultRecorder:
    def __init__(self, config: pytest.Config, info: RunInfo, junit_copy: Path | None, lacking: dict[str, str]) -> None:
        """`lacking` says what the survey found missing from each backend's toolchain."""
        self._lacking = lacking
        self._config = config
        self._settings = settings = npu_settings(config)
        try:
            self._expectations = load_expectations(
                settings.expect, info.environment, shipped=settings.shipped_expectations, emulated=info.simulated
            )
        except ReportError as error:
            raise pytest.UsageError(str(error)) from error
        if junit_copy:
            require_writable(junit_copy.parent, "--junitxml")
        self._junit_copy = junit_copy
        self.folder = ReportFolder(settings.report)
        config.add_cleanup(self.folder.release)
        earlier = self.folder.run_to_resume(info) if settings.resume else None
        self._resumed = earlier is not None
        self.run = earlier or Run(info)
        self.carried_over = set(self.run.results)
        self.run.problems.clear()
        self.plans: dict[str, ItemInfo] = {}
        self.stopped = ""  # why no further test may start
        self.written = False
        self._journal: Journal | None = None
        self._uncollected: dict[str, Result] = {}
        self._first_reports: dict[str, Reports] = {}
        self._preflights: dict[str | None, str] = {}
        self._reruns_left = 0

    def admit(self, plans: list[ItemInfo]) -> list[ItemInfo]:
        """Open the journal for these tests, and return those that are yet to run."""
        self.plans = {plan.id: plan for plan in plans}
        self._preflights = {plan.backend: plan.id for plan in plans if plan.is_preflight}
        selected = [*self._uncollected, *self.plans]
        if self._resumed:
            self.folder.require_same_tests(self.run, selected)
            for plan in plans:
                if plan.id in self.run.results and not self._still_stands(plan, self.run.results[plan.id]):
                    del self.run.results[plan.id]
                    self.carried_over.remove(plan.id)
        self.run.selected = selected
        try:
            self._journal = self.folder.open_journal(self.run, self._resumed)
        except ReportError as error:
            raise pytest.UsageError(str(error)) from error
        for result in self._uncollected.values():
            self._write(Journal.add, result)
        for notice in self._expectations.unmatched(selected) if not self._settings.shard else ():
            self.notice(notice)
        limit = self._settings.max_reruns
        self._reruns_left = 10 + len(plans) // 100 if limit is None else limit

        for plan in plans:
            entry = self._expectations.match(plan.id, plan.backend)
            if entry and entry.skips and plan.id not in self.run.results:
                self.settle(plan, plan.result(Outcome.SKIPPED, f"listed as skip: {entry.reason}", reason=entry.reason))
        return [plan for plan in plans if plan.id not in self.run.results]

    def _still_stands(self, plan: ItemInfo, earlier: Result) -> bool:
        """A toolchain may have been mended since, or the expectations changed."""
        if plan.is_preflight and self.blocked(plan.backend):
            return False
        return is_judged_by(earlier, self._expectations.match(plan.id, plan.backend))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """A file that cannot be collected stands in for the tests that it holds."""
        test = report.nodeid or "collection"
        if report.failed:
            cause = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
            result = Result(test, Outcome.FAIL, message=f"cannot be collected: {cause}", details=report.longreprtext)
            self._uncollected[test] = result
        elif report.skipped:
            self._uncollected[test] = Result(test, Outcome.SKIPPED, message=result_builder.skip_reason(report))

    def awaits_preflight(self, backend: str | None) -> bool:
        return backend in self._preflights and self._preflights[backend] not in self.run.results

    def blocked(self, backend: str | None) -> str | None:
        """Why the backend's tests cannot run, going by its preflight."""
        result = self.run.results.get(self._preflights.get(backend, ""))
        if result and actual_outcome(result) in _STOPS_A_BACKEND:
            return f"the preflight of {backend} failed: {result.message}"
        return None

    def listed_outcomes(self, plan: ItemInfo) -> list[str]:
        entry = self._expectations.match(plan.id, plan.backend)
        return [outcome.value for outcome in Outcome if entry.covers(outcome)] if entry else []

    def hold_for_rerun(self, plan: ItemInfo, result: Result, reports: Reports) -> bool:
        """Whether this failure is to be tried again in a fresh process. If so, `settle` gets the second result."""
        entry = self._expectations.match(plan.id, plan.backend)
        if not result.outcome.fails_run or result.outcome in _NEVER_RERUN or plan.is_preflight:
            return False
        if plan.id in self.run.attempts or (entry and entry.covers(result.outcome)):
            return False
        if not self._reruns_left:
            result.notes.append("not rerun, because --npu-max-reruns was reached")
            return False
        self._reruns_left -= 1
        self._first_reports[plan.id] = reports
        self._write(Journal.attempt, result)
        return True

    def settle(self, plan: ItemInfo, result: Result, reports: Reports | None = None) -> None:
        first, first_reports = self.run.attempts.get(plan.id), self._first_reports.pop(plan.id, None)
        if first and not result.outcome.fails_run:
            reports = first_reports
            if result.outcome is Outcome.PASS:
                message = f"passed in a fresh process, after {first.outcome}: {first.message}"
                result = dataclasses.replace(first, outcome=Outcome.FLAKY, observed=first.outcome, message=message)
            else:
                result = first  # a skip clears no one
        if plan.is_preflight and result.outcome.fails_run and (lacks := self._lacking.get(plan.backend or "")):
            result.message = f"{plan.backend} lacks {lacks.removesuffix('.')}. {result.message}"
        result = self._expectations.judge(result)
        result.rerun = rerun_command(plan, self._settings, self.run.info, self._config.invocation_params.dir)
        self._write(Journal.add, result)
        if result.outcome is not Outcome.NOT_RUN:  # there may be thousands, all for one reason: the summary counts them
            self._log(reports or pytest_reports.blank_reports(plan, result.duration), result)

    def abandon(self, plan: ItemInfo, reason: str) -> None:
        """No process will run this test. If it has failed once already, that stands."""
        if first := self.run.attempts.get(plan.id):
            first.notes.append(f"not rerun: {reason}")
            self.settle(plan, first, self._first_reports.get(plan.id))
        else:
            self.settle(plan, plan.result(Outcome.NOT_RUN, reason))

    def problem(self, text: str) -> None:
        if self._journal:
            self._write(Journal.problem, text)
        else:  # the journal opens only once the tests are known, and starts with what is in memory
            self.run.problems.append(text)

    def notice(self, text: str) -> None:
        if self._journal:
            self._write(Journal.notice, text)
        else:
            self.run.notices.append(text)

    def close(self, interruption: str, final_problems: Callable[[], list[str]]) -> None:
        """Account for every test that is left, and write the reports."""
        if self._journal is None:
            if self._resumed:
                return  # nothing was added, so what the journal holds is still the best account
            try:
                self._journal = self.folder.open_journal(self.run, resumed=False)
            except ReportError as error:
                self.problem(str(error))
                return
        unreached = [plan for plan in self.plans.values() if plan.id not in self.run.results]
        for plan in unreached:
            self.abandon(plan, self.stopped or interruption or "the run ended first")
        results = self.run.results.values()
        if not self.run.selected and not self.run.problems:
            self.problem(interruption or "No test was selected, so nothing was checked. " + _HOW_TO_SELECT)
        elif not self.run.failed and not self._checked_something():
            self.problem("Every selected test was skipped, so nothing was checked.")
        if results and not self.carried_over and all(each.outcome is not Outcome.NOT_RUN for each in results):
            for problem in final_problems():
                self.problem(problem)
        if not (unreached or interruption):
            self._write(Journal.finish)
        try:
            write_reports(
                self.run, self.folder.path, junit_copy=self._junit_copy, case_properties=self._settings.junit_properties
            )
            self.written = True
            self._journal.close()
        except ReportError as error:
            self.run.problems.append(str(error))

    def _checked_something(self) -> bool:
        results = list(self.run.results.values())
        tests = [result for result in results if result.suite != PREFLIGHT_SUITE] or results
        return any(result.outcome is not Outcome.SKIPPED for result in tests)

    def _write(self, entry: Callable[..., None], *values: Any) -> None:
        try:
            entry(self._journal, *values)
        except ReportError as error:  # it is in memory all the same
            if not self.stopped:
                self.stopped = "the journal could not be written"
                self.run.problems.append(f"{error} Make room, then go on with --npu-resume.")

    def _log(self, reports: Reports, result: Result) -> None:
        pytest_reports.conform(reports, result)
        hook, where = self._config.hook, {"nodeid": reports[0].nodeid, "location": reports[0].location}
        hook.pytest_runtest_logstart(**where)
        for report in reports:
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(**where)


_HOW_TO_SELECT = "To run the shipped suites, add --pyargs npu_suites."
