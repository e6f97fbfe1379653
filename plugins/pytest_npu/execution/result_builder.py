"""Makes a `Result` from pytest's reports."""

import traceback
from typing import NamedTuple

import pytest

from npu_conformance.errors import CheckFailed
from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from npu_reports.utils.text import bounded
from pytest_npu.collection.item_info import ItemInfo

_LONGEST_DETAILS = 20_000
_LONGEST_OUTPUT = 4_000
_FRAMES_OF_A_CAUSE = 8


class Failure(NamedTuple):
    outcome: Outcome
    message: str
    is_assertion: bool = False
    symptoms: dict[str, str] | None = None


def describe_check(item: pytest.Item, error: CheckFailed) -> str:
    """A failed check with only the test's own frames. The harness's frames would hide its message."""
    lines = [str(error)]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(item.path)]
    lines += [f"  at {item.path.name}:{frame.lineno}: {frame.line}" for frame in frames]
    if cause := error.__cause__:
        shown = traceback.format_exception(cause, limit=-_FRAMES_OF_A_CAUSE)
        lines += ["", bounded("".join(shown).rstrip(), _LONGEST_DETAILS)]
    return "\n".join(lines)


def result_of(
    test: ItemInfo, reports: list[pytest.TestReport], subtests: list[pytest.TestReport], failures: dict[str, Failure]
) -> Result:
    """`failures` has the first exception of each phase: setup, call and teardown."""
    result = test.result(Outcome.PASS, duration=sum(report.duration for report in reports))
    result.properties = {str(name): str(value) for name, value in reports[-1].user_properties}
    if failed := [report for report in subtests + reports if report.failed]:
        text, when = failed[0].longreprtext, failed[0].when
        without_exception = Failure(
            Outcome.UNEXPECTED_PASS if text.startswith("[XPASS(strict)]") else Outcome.FAIL, text
        )
        result.outcome, message, _, symptoms = failures.get(when, without_exception)
        result.symptoms = symptoms or {}
        result.message = ("" if when == "call" else f"in {when}: ") + message.strip().partition("\n")[0]
        result.details = bounded("\n\n".join(report.longreprtext for report in failed), _LONGEST_DETAILS)
        result.output = (reports[-1].capstdout + reports[-1].capstderr)[-_LONGEST_OUTPUT:]
    elif skipped := _deciding_skip(reports, subtests):
        if hasattr(skipped, "wasxfail"):
            result.outcome, result.observed, result.xfail = Outcome.EXPECTED, Outcome.FAIL, True
            result.reason = result.message = skipped.wasxfail or "marked xfail"
        else:
            result.outcome, result.message = Outcome.SKIPPED, _skip_reason(skipped)
    return result


def _deciding_skip(reports: list[pytest.TestReport], subtests: list[pytest.TestReport]) -> pytest.TestReport | None:
    """The test's own skip or xfail, or that of its subtests if none of them passed."""
    own = [report for report in reports if report.skipped]
    of_subtests = subtests if all(report.skipped for report in subtests) else []
    return next(iter(own or sorted(of_subtests, key=lambda report: not hasattr(report, "wasxfail"))), None)


def collection_result(report: pytest.CollectReport) -> Result:
    test = report.nodeid or "collection"
    if report.skipped:
        return Result(test, Outcome.SKIPPED, message=_skip_reason(report))
    cause = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
    return Result(test, Outcome.FAIL, message=f"cannot be collected: {cause}", details=report.longreprtext)


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, (tuple, list)) else str(report.longrepr)
    reason = reason.removeprefix("Skipped: ")
    return "no reason given" if reason in ("", "Skipped") else reason
