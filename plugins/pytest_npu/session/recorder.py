"""Gives each selected test exactly one final result, whatever happens to its process."""

from collections.abc import Callable
from pathlib import Path

import pytest

from npu_reports.errors import ReportError
from npu_reports.expectations.matching import is_judged_by, load_expectations
from npu_reports.outcomes import Outcome
from npu_reports.records import LEFT_OUT, PREFLIGHT_SUITE, Collection, Result, Run, RunInfo
from npu_reports.verdict import ALL_SKIPPED, actual_outcome
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.execution.result_builder import collection_result
from pytest_npu.session import pytest_reports, resume
from pytest_npu.session.preflights import Preflights
from pytest_npu.session.pytest_reports import Reports
from pytest_npu.session.report_folder import ReportFolder, require_writable
from pytest_npu.session.reruns import Reruns
from pytest_npu.session.run_info import rerun_command
from pytest_npu.session.store import RunStore
from pytest_npu.settings import npu_settings

_NOTHING_SELECTED = "No test was selected, so nothing was checked. To run the shipped suites, add --pyargs npu_suites."


class ResultRecorder:
    """Takes each raw result, applies the rerun and the expectations, stores it, and then tells pytest.

    It holds the selected tests and the expectations. The run is in `store`, and the backends' state in `preflights`.
    """

    def __init__(self, config: pytest.Config, info: RunInfo, junit_copy: Path | None, missing: dict[str, str]) -> None:
        """`missing` says what each backend's toolchain lacks."""
        self._config, self._junit_copy = config, junit_copy
        self._settings = settings = npu_settings(config)
        try:
            self._expectations = load_expectations(
                settings.expect, info.environment, shipped=settings.shipped_expectations, emulated=info.simulated
            )
        except ReportError as error:
            raise pytest.UsageError(str(error)) from error
        if junit_copy:
            require_writable(junit_copy.parent, "--junitxml")
        folder = ReportFolder(settings.report, bool(settings.budget))
        config.add_cleanup(folder.release)
        earlier = resume.run_to_resume(folder.journal, info) if settings.resume else None
        self.store = RunStore(folder, earlier or Run(info), resumed=earlier is not None)
        self.preflights = Preflights(self.store.run, missing)
        self._reruns = Reruns(self.store)
        self._tests: list[ItemInfo] = []
        self._uncollected: dict[str, Result] = {}

    @pytest.hookimpl(tryfirst=True)  # before the session counts a failure
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """A file that cannot be collected gets one result, in place of its tests."""
        if report.passed:
            return
        result = self._expectations.judge(collection_result(report))
        if (entry := self._expectations.match(result.id, None)) and entry.skips:
            result = Result(result.id, Outcome.SKIPPED, message=f"listed as skip: {entry.reason}", reason=entry.reason)
        self._uncollected[result.id] = result
        if report.failed and not result.outcome.fails_run:
            report.outcome, report.longrepr = "skipped", (result.id, 0, f"{result.outcome}: {result.message}")

    def start(self, tests: list[ItemInfo], collection: Collection) -> list[ItemInfo]:
        """Open the journal for these tests, and return those that still have to run."""
        run, settings = self.store.run, self._settings
        self._tests = tests
        self.preflights.ids = {test.backend: test.id for test in tests if test.is_preflight}
        self._reruns.left = 10 + len(tests) // 100 if settings.max_reruns is None else settings.max_reruns
        selected = [*self._uncollected, *(test.id for test in tests)]
        if self.store.resumed:
            resume.require_same_tests(self.store.folder.journal, run, selected, collection)
        for test in tests:
            if test.id in run.results and self._must_run_again(test, run.results[test.id]):
                del run.results[test.id]
        run.selected, run.collection = selected, collection
        try:
            self.store.open()
        except ReportError as error:
            raise pytest.UsageError(str(error)) from error
        for result in self._uncollected.values():
            self.store.add(result)
        for notice in self._expectations.unmatched(selected) if not settings.shard else ():
            self.store.notice(notice)
        for test in self._unfinished():
            if (entry := self._expectations.match(test.id, test.backend)) and entry.skips:
                self.record(test, test.result(Outcome.SKIPPED, f"listed as skip: {entry.reason}", reason=entry.reason))
        return self._unfinished()

    def listed_outcomes(self, test: ItemInfo) -> list[Outcome]:
        entry = self._expectations.match(test.id, test.backend)
        return list(filter(entry.covers, Outcome)) if entry else []

    def request_rerun(self, test: ItemInfo, result: Result, reports: Reports) -> bool:
        """Whether this result is to be rerun in a fresh process. If so, `record` gets only the second result."""
        is_listed = result.outcome in self.listed_outcomes(test)
        return not (test.is_preflight or is_listed) and self._reruns.request(result, reports)

    def record(self, test: ItemInfo, result: Result, reports: Reports | None = None) -> None:
        result, reports = self._reruns.combine(result, reports)
        if test.is_preflight:
            self.preflights.explain(result)
        result = self._expectations.judge(result)
        result.rerun = rerun_command(test, self._settings, self.store.run.info, self._config.invocation_params.dir)
        self.store.add(result)
        if not result.was_not_reached:  # there may be thousands with one reason, so the summary counts them
            pytest_reports.log(self._config, reports or pytest_reports.blank_reports(test, result.duration), result)

    def record_not_run(self, test: ItemInfo, reason: str) -> None:
        self.record(test, test.result(Outcome.NOT_RUN, reason))

    def record_left_out(self, test: ItemInfo) -> None:
        self.record(test, test.result(Outcome.SKIPPED, LEFT_OUT))

    def close(self, interruption: str, final_problems: Callable[[], list[str]]) -> None:
        """Record every test that is left as `not-run`, and write the reports."""
        store, run = self.store, self.store.run
        if store.journal is None:
            if store.resumed:
                return  # nothing was added, so the earlier journal stays as it is
            try:
                store.open()
            except ReportError as error:
                store.problem(str(error))
                return
        unfinished = self._unfinished()
        for test in unfinished:
            self.record_not_run(test, store.stop_reason or interruption or "the run ended first")
        results = list(run.results.values())
        tests = [result for result in results if result.suite != PREFLIGHT_SUITE] or results
        if not run.selected and not run.problems:
            store.problem(interruption or _NOTHING_SELECTED)
        elif not run.failed and all(map(self._checked_nothing, tests)):
            store.problem(ALL_SKIPPED)
        if results and not store.earlier_results and all(each.outcome is not Outcome.NOT_RUN for each in results):
            for problem in final_problems():
                store.problem(problem)
        store.close(not (unfinished or interruption), self._junit_copy, self._settings.junit_properties)

    def _checked_nothing(self, result: Result) -> bool:
        return actual_outcome(result) is Outcome.SKIPPED or result.id in self._uncollected

    def _unfinished(self) -> list[ItemInfo]:
        return [test for test in self._tests if test.id not in self.store.run.results]

    def _must_run_again(self, test: ItemInfo, earlier: Result) -> bool:
        """For a resumed run: the toolchain may be fixed now, or the expectations may have changed."""
        if test.is_preflight and self.preflights.why_blocked(test.backend):
            return True
        return not is_judged_by(earlier, self._expectations.match(test.id, test.backend))
