"""Keeps a run in memory and in its journal, and writes the reports at the end."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from npu_reports.errors import ReportError
from npu_reports.folder import write_reports
from npu_reports.journal import Journal
from npu_reports.records import Result, Run
from pytest_npu.session.report_folder import ReportFolder


class RunStore:
    """The one writer of a run. The journal opens when the tests are known, and until then changes stay in memory."""

    def __init__(self, folder: ReportFolder, run: Run, resumed: bool) -> None:
        self.folder, self.run, self.resumed = folder, run, resumed
        self.earlier_results: set[str] = set()  # ids that came from the resumed journal
        self.stop_reason = ""  # why no further test may start
        self.has_reports = False
        self.journal: Journal | None = None

    def open(self) -> None:
        self.earlier_results = set(self.run.results)
        self.journal = self.folder.open_journal(self.run, self.resumed)

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def add(self, result: Result) -> None:
        self._write(Journal.add, result)

    def add_attempt(self, result: Result) -> None:
        self._write(Journal.attempt, result)

    def problem(self, text: str) -> None:
        if text in self.run.problems:  # a resumed run met it again
            return
        if self.journal:
            self._write(Journal.problem, text)
        else:
            self.run.problems.append(text)

    def notice(self, text: str) -> None:
        if self.journal:
            self._write(Journal.notice, text)
        else:
            self.run.notices.append(text)

    def close(self, finished: bool, junit_copy: Path | None, case_properties: bool) -> None:
        assert self.journal is not None
        if finished:
            self._write(Journal.finish)
        try:
            write_reports(self.run, self.folder.path, junit_copy=junit_copy, case_properties=case_properties)
            self.has_reports = True
            self.journal.close()
        except ReportError as error:
            self.run.problems.append(str(error))

    def _write(self, entry: Callable[..., None], *values: Any) -> None:
        try:
            entry(self.journal, *values)
        except ReportError as error:  # the change is still in memory
            if not self.stop_reason:
                self.stop("the journal could not be written")
                self.run.problems.append(f"{error} Free some space, then continue with --npu-resume.")
