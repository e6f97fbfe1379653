"""The report folder of a run: locks it, keeps an earlier run that is still needed, and stores repro scripts."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import tempfile
from pathlib import Path

import pytest

from npu_reports import folder
from npu_reports.errors import ReportError
from npu_reports.journal import Journal, read_journal
from npu_reports.records import Result, Run
from npu_reports.utils.files import replacing

WHOLE = "whole"  # the subfolder that keeps a report while later runs select fewer tests


class ReportFolder:
    def __init__(self, path: Path, has_budget: bool = False) -> None:
        """Fails now, not after hours of tests, if the folder cannot be used. Changes nothing in it."""
        self.path, self._has_budget = path, has_budget
        self.journal = path / folder.JOURNAL
        require_writable(path, "--npu-report")
        # The folder itself is locked. filelock would add a file to it, which CI systems then publish.
        self._lock = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            raise pytest.UsageError(f"Another run is writing to {path}. Give this one its own --npu-report.") from None
        except OSError:
            pass  # some network file systems have no locks

    def release(self) -> None:
        os.close(self._lock)

    def open_journal(self, run: Run, resumed: bool) -> Journal:
        try:
            kept = None if resumed else self._keep_earlier_run(run)
            journal = Journal.create(self.journal, run)
            # If this run is killed, an earlier run's verdict must not be mistaken for its own.
            for name in (folder.JUNIT, folder.PAGE):
                (self.path / name).unlink(missing_ok=True)
            if not (resumed or kept):
                _remove(self.path, _repro_scripts(self.path))
        except OSError as error:
            raise ReportError(f"cannot write to {self.path}: {error.strerror}") from error
        return journal

    def attach_repro(self, result: Result, script: str, data: bytes) -> None:
        digest = hashlib.sha256(result.id.encode(errors="replace")).hexdigest()[:8]
        words = re.sub(r"[^A-Za-z0-9]+", "_", result.id.rpartition("::")[2]).strip("_")[:80]
        name = f"{folder.REPRO}/repro_{words}_{digest}"  # not test_*.py, or pytest would collect it
        try:
            for suffix, content in ((".pt", data), (".py", script.encode())):
                with replacing(self.path / (name + suffix)) as file:
                    file.write(content)
        except ReportError as error:
            result.notes.append(f"no repro script: {error}")
        else:
            result.attachments = [f"{name}.py", f"{name}.pt"]

    def _keep_earlier_run(self, run: Run) -> bool:
        """Move the earlier run out of the way if this one does not replace it. True if its scripts must stay here."""
        earlier, whole = _readable_run(self.path), self.path / WHOLE
        is_unfinished = not earlier or (not earlier.finished and bool(earlier.results or earlier.attempts))
        if self.journal.exists() and is_unfinished:
            names = (self.path / f"results.unfinished-{number}.jsonl" for number in itertools.count(1))
            kept = self.journal.rename(next(name for name in names if not name.exists()))
            run.notices.append(f"The journal of an earlier, unfinished run was kept as {kept}.")
            return True
        size = len(earlier.selected) if earlier and earlier.finished and not earlier.is_partial else 0
        planned, in_whole = 0 if self._has_budget else len(run.selected), _readable_run(whole)
        if in_whole and len(in_whole.selected) <= max(size, planned):
            _remove(whole, _report_files(whole))
        if size > planned and not (whole / folder.JOURNAL).exists():
            for path in _report_files(self.path):
                os.renames(path, whole / path.relative_to(self.path))
            run.notices.append(f"This run may have fewer tests than the earlier one, whose report was kept in {whole}.")
        return False


def _readable_run(path: Path) -> Run | None:
    try:
        return read_journal(path / folder.JOURNAL)
    except ReportError:
        return None


def _repro_scripts(report: Path) -> list[Path]:
    """Only files with our names, because the folder may hold the user's files."""
    paths = (report / folder.REPRO).glob("repro_*")
    return [path for path in paths if re.fullmatch(r"repro_\w*_[0-9a-f]{8}\.p[yt]", path.name)]


def _report_files(report: Path) -> list[Path]:
    reports = (report / name for name in (folder.JOURNAL, folder.JUNIT, folder.PAGE))
    return [*filter(Path.exists, reports), *_repro_scripts(report)]


def _remove(report: Path, files: list[Path]) -> None:
    for remove in (*(path.unlink for path in files), (report / folder.REPRO).rmdir, report.rmdir):
        with contextlib.suppress(OSError):  # a folder that holds other files stays
            remove()


def require_writable(path: Path, option: str) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path, buffering=0) as file:
            file.write(b"\n")
    except OSError as error:
        cause = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise pytest.UsageError(f"{option}: cannot write to {path}: {cause}") from error
