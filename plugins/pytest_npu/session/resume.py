"""`--npu-resume`: reads the journal of an earlier run, and checks that this run can continue it."""

import dataclasses
from pathlib import Path

import pytest

from npu_reports.errors import ReportError
from npu_reports.journal import read_journal
from npu_reports.records import Collection, Run, RunInfo
from npu_reports.utils.text import some_of
from npu_reports.verdict import ALL_SKIPPED


def run_to_resume(journal: Path, info: RunInfo) -> Run | None:
    if not journal.exists():
        return None
    try:
        earlier = read_journal(journal)
    except ReportError as error:
        raise pytest.UsageError(f"--npu-resume: {error}") from error
    was, now = _identity(earlier.info), _identity(info)
    if changed := [f"{key} was {was.get(key)}, is {now.get(key)}" for key in was | now if was.get(key) != now.get(key)]:
        raise pytest.UsageError(f"--npu-resume: {journal} is from another configuration: {'; '.join(changed)}.")
    if not earlier.selected:
        return None
    results = {test: each for test, each in earlier.results.items() if not each.was_not_reached}
    problems = [text for text in earlier.problems if text != ALL_SKIPPED]  # that one is decided again at the end
    return dataclasses.replace(earlier, results=results, problems=problems, notices=[], finished=False)


def require_same_tests(journal: Path, earlier: Run, selected: list[str], collection: Collection) -> None:
    if changed := sorted(set(earlier.selected) ^ set(selected)):
        raise pytest.UsageError(
            f"--npu-resume: {journal} is from another selection of tests. Only one of the two has {some_of(changed)}."
        )
    if not (was := earlier.collection.sources):
        earlier.notices.append("The resumed journal has version 1, so it does not show whether the tests have changed.")
    if changed := [name for name, digest in collection.sources.items() if was.get(name, digest) != digest]:
        raise pytest.UsageError(
            f"--npu-resume: the tests have changed since {journal} was written: {some_of(changed)}. Run without it."
        )


def _identity(info: RunInfo) -> dict[str, object]:
    return {**info.environment, **info.configuration, "shard": info.shard_text or "none"}
