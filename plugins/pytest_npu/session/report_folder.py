"""The report folder of a run: locks it, keeps an earlier unfinished journal, and stores repro scripts."""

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


class ReportFolder:
    def __init__(self, path: Path) -> None:
        """Fails now, not after hours of tests, if the folder cannot be used. Changes nothing in it."""
        self.path = path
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
            if kept := None if resumed else self._keep_unfinished():
                run.notices.append(f"The journal of an earlier, unfinished run was kept as {kept}.")
            journal = Journal.create(self.journal, run)
            # If this run is killed, an earlier run's verdict must not be mistaken for its own.
            for name in (folder.JUNIT, folder.PAGE):
                (self.path / name).unlink(missing_ok=True)
        except OSError as error:
            raise ReportError(f"cannot write to {self.path}: {error.strerror}") from error
        if not (resumed or kept):
            self._remove_repro_scripts()
        return journal

    def _remove_repro_scripts(self) -> None:
        """Remove only files with our names, because the folder may hold the user's files."""
        for path in (self.path / folder.REPRO).glob("repro_*"):
            if re.fullmatch(r"repro_\w*_[0-9a-f]{8}\.p[yt]", path.name):
                with contextlib.suppress(OSError):
                    path.unlink()
        with contextlib.suppress(OSError):
            (self.path / folder.REPRO).rmdir()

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

    def _keep_unfinished(self) -> Path | None:
        if not self.journal.exists():
            return None
        try:
            earlier = read_journal(self.journal)
            if earlier.finished or not (earlier.results or earlier.attempts):
                return None
        except ReportError:
            pass  # it cannot be read, so it must not be overwritten
        names = (self.path / f"results.unfinished-{number}.jsonl" for number in itertools.count(1))
        return self.journal.rename(next(name for name in names if not name.exists()))


def require_writable(path: Path, option: str) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path, buffering=0) as file:
            file.write(b"\n")
    except OSError as error:
        cause = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise pytest.UsageError(f"{option}: cannot write to {path}: {cause}") from error
