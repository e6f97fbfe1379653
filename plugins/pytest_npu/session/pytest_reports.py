"""Tells pytest the final result of a test, through pytest's own reports."""

import pytest

from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from pytest_npu.collection.item_info import ItemInfo

Reports = list[pytest.TestReport]


def blank_reports(test: ItemInfo, duration: float = 0.0) -> Reports:
    """Reports for a test that crashed or never ran."""
    file, _, names = test.nodeid.partition("::")
    location = (file, None, names.replace("::", "."))
    return [
        pytest.TestReport(test.nodeid, location, {}, "passed", None, when, duration=duration if when == "call" else 0)
        for when in ("setup", "call", "teardown")
    ]


def log(config: pytest.Config, reports: Reports, result: Result) -> None:
    _apply_result(reports, result)
    config.hook.pytest_runtest_logstart(nodeid=reports[0].nodeid, location=reports[0].location)
    for report in reports:
        config.hook.pytest_runtest_logreport(report=report)
    config.hook.pytest_runtest_logfinish(nodeid=reports[0].nodeid, location=reports[0].location)


def _apply_result(reports: Reports, result: Result) -> None:
    """Change the reports to say what the result says, so that the terminal and other plugins agree with ours."""
    failed = [report for report in reports if report.failed]
    deciding = next((report for report in reversed(reports) if report.when == "call"), reports[0])
    if result.outcome is Outcome.EXPECTED:
        for report in failed or [each for each in reports if each.skipped] or [deciding]:
            report.outcome, report.wasxfail = "skipped", result.reason
    elif result.outcome is Outcome.SKIPPED and (failed or not any(report.skipped for report in reports)):
        for report in failed or [deciding]:
            report.outcome, report.longrepr = "skipped", (report.location[0], 0, result.message)
    elif result.outcome.fails_run:
        report = failed[0] if failed else deciding
        headline = f"{result.outcome}: {result.message}"
        if result.outcome is not Outcome.FAIL or not failed or result.reason:
            said_already = result.details.startswith(headline)
            report.longrepr = result.details if said_already else f"{headline}\n{result.details}".rstrip()
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)
        scripts = [f"or, in the report folder: python {path}" for path in result.attachments if path.endswith(".py")]
        report.sections.append(("rerun with", "\n".join([result.rerun, *scripts])))
