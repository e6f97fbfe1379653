"""The report folder of a run: claiming it, keeping what an earlier run left unfinished, and resuming from it."""

from __future__ import annotations

import contextlib
import dataclasses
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
from npu_reports.outcomes import Outcome
from npu_reports.records import Result, Run, RunInfo
from npu_reports.utils.text import some_of


class ReportFolder:
    def __init__(self, path: Path) -> None:
        """Fails now, not after hours of tests, if the folder cannot be used. Changes nothing in it."""
        self.path = path
        self._journal = path / folder.JOURNAL
        require_writable(path, "--npu-report")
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

    def run_to_resume(self, info: RunInfo) -> Run | None:
        if not self._journal.exists():
            return None
        try:
            earlier = read_journal(self._journal)
        except ReportError as error:
            raise pytest.UsageError(f"--npu-resume: {error}") from error
        was, now = _identity(earlier.info), _identity(info)
        if changed := [
            f"{key} was {was.get(key)}, is {now.get(key)}" for key in was | now if was.get(key) != now.get(key)
        ]:
            raise pytest.UsageError(
                f"--npu-resume: {self._journal} is from another configuration: {'; '.join(changed)}."
            )
        results = {test: each for test, each in earlier.results.items() if each.outcome is not Outcome.NOT_RUN}
        return dataclasses.replace(earlier, results=results, notices=[], finished=False)

    def require_same_tests(self, earlier: Run, selected: list[str]) -> None:
        if earlier.selected and (changed := sorted(set(earlier.selected) ^ set(selected))):
            raise pytest.UsageError(
                f"--npu-resume: {self._journal} is from another selection of tests. Only one of the two has "
                f"{some_of(changed)}."
            )

    def open_journal(self, run: Run, resumed: bool) -> Journal:
        try:
            if kept := None if resumed else self._keep_unfinished():
                run.notices.append(f"The journal of an earlier, unfinished run was kept as {kept}.")
            journal = Journal.create(self._journal, run)
            # If this run is killed, an earlier run's verdict must not pass for its own.
            for name in (folder.JUNIT, folder.PAGE):
                (self.path / name).unlink(missing_ok=True)
        except OSError as error:
            raise ReportError(f"cannot write to {self.path}: {error.strerror}") from error
        if not (resumed or kept):
            self._remove_repro_scripts()
        return journal

    def _remove_repro_scripts(self) -> None:
        """Only ours: the folder may be the user's own."""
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
            (self.path / folder.REPRO).mkdir(exist_ok=True)
            (self.path / f"{name}.pt").write_bytes(data)
            (self.path / f"{name}.py").write_text(script, "utf-8")
        except OSError as error:
            result.notes.append(f"no repro script: {error}")
        else:
            result.attachments = [f"{name}.py", f"{name}.pt"]

    def _keep_unfinished(self) -> Path | None:
        if not self._journal.exists():
            return None
        try:
            earlier = read_journal(self._journal)
            if earlier.finished or not (earlier.results or earlier.attempts):
                return None
        except ReportError:
            pass  # not ours to judge, so not ours to overwrite
        names = (self.path / f"results.unfinished-{number}.jsonl" for number in itertools.count(1))
        return self._journal.rename(next(name for name in names if not name.exists()))


def require_writable(path: Path, option: str) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path, buffering=0) as trial:
            trial.write(b"\n")
    except OSError as error:
        cause = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise pytest.UsageError(f"{option}: cannot write to {path}: {cause}") from error


def _identity(info: RunInfo) -> dict[str, object]:
    return {**info.environment, **info.configuration, "shard": info.shard_text or "none"}
