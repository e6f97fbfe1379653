"""Makes a result of pytest's reports."""

from __future__ import annotations

import traceback

import pytest

from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.targets import Target
from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from npu_reports.utils.text import bounded
from pytest_npu.collection.item_info import ItemInfo

_LONGEST_DETAILS = 20_000
_LONGEST_OUTPUT = 4_000
_FRAMES_OF_A_CAUSE = 8


def label_failure(item: pytest.Item, report: pytest.TestReport, error: BaseException, target: Target) -> Outcome:
    """Note on the report which kind of failure it is, while the exception is still at hand."""
    message = first_line(error)
    if isinstance(error, CheckFailed):
        outcome, message = error.outcome, error.summary
        # The check has said all that matters. Frames of our own would bury it.
        report.longrepr = _describe(item, error)
    elif isinstance(error, RuntimeError) and target.poisons(error):
        outcome = Outcome.DEVICE_LOST
    elif hasattr(error, "npu_outcome"):
        outcome = error.npu_outcome
    elif isinstance(error, RuntimeError) and target.is_unsupported(error) and _raised_by_torch(error):
        outcome = Outcome.UNSUPPORTED
    else:
        outcome = Outcome.FAIL
    message = f"{target.advice(error)} {message}".lstrip()
    report.npu_failure = [outcome.value, message]  # type: ignore[attr-defined]
    return outcome


def _raised_by_torch(error: RuntimeError) -> bool:
    """A test's own `raise NotImplementedError` says nothing about the device."""
    last = traceback.extract_tb(error.__traceback__)[-1:]
    return not (last and (last[0].line or "").startswith("raise") and last[0].name.startswith("test"))


def _describe(item: pytest.Item, error: CheckFailed) -> str:
    lines = [str(error)]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(item.path)]
    lines += [f"  at {item.path.name}:{frame.lineno}: {frame.line}" for frame in frames]
    if cause := error.__cause__:
        shown = traceback.format_exception(type(cause), cause, cause.__traceback__, limit=-_FRAMES_OF_A_CAUSE)
        lines += ["", bounded("".join(shown).rstrip(), _LONGEST_DETAILS)]
    return "\n".join(lines)


def result_of(plan: ItemInfo, reports: list[pytest.TestReport], subtests: list[pytest.TestReport]) -> Result:
    result = plan.result(Outcome.PASS, duration=sum(report.duration for report in reports))
    result.properties = {str(name): str(value) for name, value in reports[-1].user_properties}
    if failed := [report for report in subtests + reports if report.failed]:
        strictly_xpassed = failed[0].longreprtext.startswith("[XPASS(strict)]")
        fallback = [Outcome.UNEXPECTED_PASS if strictly_xpassed else Outcome.FAIL, failed[0].longreprtext]
        outcome, message = getattr(failed[0], "npu_failure", fallback)
        phase = "" if failed[0].when == "call" else f"in {failed[0].when}: "
        result.outcome, result.message = Outcome(outcome), phase + message.strip().partition("\n")[0]
        result.details = bounded("\n\n".join(report.longreprtext for report in failed), _LONGEST_DETAILS)
        result.output = (reports[-1].capstdout + reports[-1].capstderr)[-_LONGEST_OUTPUT:]
    elif skipped := next((report for report in reports if report.skipped), None):
        if hasattr(skipped, "wasxfail"):
            result.outcome, result.observed = Outcome.EXPECTED, Outcome.FAIL
            result.reason = result.message = skipped.wasxfail or "marked xfail"
        else:
            result.outcome, result.message = Outcome.SKIPPED, skip_reason(skipped)
    return result


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, (tuple, list)) else str(report.longrepr)
    reason = reason.removeprefix("Skipped: ")
    return "no reason given" if reason in ("", "Skipped") else reason
