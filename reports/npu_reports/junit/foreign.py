"""Reads the JUnit files of other tools: pytest, PyTorch's runner, gtest and Surefire."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from npu_reports.junit.elements import properties_of, seconds_of
from npu_reports.outcomes import Outcome
from npu_reports.records import Result, Run
from npu_reports.utils.text import counted, one_line, some_of
from npu_reports.verdict import ALL_SKIPPED, worse

_FAILED = ("failure", "error", "rerunFailure", "rerunError")
_FAILED_AT_FIRST = ("rerun", "flakyFailure", "flakyError")
_NO_VERDICT = ("system-out", "system-err", "properties", "property", "attachments")
# Of the attributes `status` and `result`, by which gtest and CTest give a verdict.
_STATES = {
    **dict.fromkeys(("", "run", "completed", "pass", "passed", "ok", "success"), Outcome.PASS),
    **dict.fromkeys(("notrun", "suppressed", "disabled", "skip", "skipped"), Outcome.SKIPPED),
    **dict.fromkeys(("fail", "failed", "failure", "error"), Outcome.FAIL),
}
_SUBTEST = re.compile(r"^(test[^\s\[]*) [\[(].*", re.DOTALL)  # unittest's `test_a [message] (n=2)`
_DISABLED = re.compile(r"(?<![^./])DISABLED_")


@dataclass
class _Record:
    """One <testcase>. A test may have several: its subtests, its teardown, and its reruns."""

    result: Result
    suite: Element
    is_unique: bool  # its id has the test's Python file, so no other test can have that id
    is_subtest: bool


class ForeignTests:
    """Collects the test cases of one or more files, and then makes one result for each test."""

    def __init__(self) -> None:
        self._records: dict[str, list[_Record]] = defaultdict(list)
        self._problems: list[str] = []

    def add_case(self, case: Element, suite: Element, path: Path) -> None:
        """Raises ValueError if the case's verdict cannot be read."""
        name, owner, file = case.get("name", ""), case.get("classname", ""), _python_file(case, path)
        by_pytest = suite.get("name") == "pytest" or _is_teardown(case)
        plain = _SUBTEST.sub(r"\1", name) if file else name
        if case.get("status") and case.get("result") and not file:
            test = _DISABLED.sub("", f"{owner}.{name}")  # gtest: a test keeps its id when it is disabled
        else:
            test = _node_id(owner, plain, file)
        self._records[test].append(_Record(_result(test, case), suite, bool(file) or by_pytest, plain != name))

    def add_suite(self, suite: Element) -> None:
        """A suite can fail as a whole, with no test case that says so."""
        name = suite.get("name", "")
        for element in (each for each in suite if each.tag in _FAILED):
            self._problems.append(f"The suite {name!r} failed: {one_line(_message(element)) or 'no reason given'}")
        counts = (suite.get(attribute, "") for attribute in ("failures", "errors"))
        declared = sum(int(count[:9]) for count in counts if count.isdecimal())
        if declared and not any(
            each.tag in (*_FAILED, *_FAILED_AT_FIRST) or _has_failed(each) for each in suite.iter()
        ):
            self._problems.append(f"The suite {name!r} counts {counted(declared, 'failure')}, but no test has one.")

    def move_to(self, run: Run) -> None:
        numbered = []
        for test, records in self._records.items():
            if len(records) == 1 or any(record.is_unique for record in records):
                run.results[test] = _combined(records)
                continue
            numbered.append(test)
            for number, record in enumerate(records, 1):
                record.result.id = test if number == 1 else f"{test} #{number}"
                run.results[record.result.id] = record.result
        if numbered:
            run.notices.append(f"Several tests have the same name, and are numbered in order: {some_of(numbered)}.")
        run.problems += dict.fromkeys(self._problems)
        if self._records and all(result.outcome is Outcome.SKIPPED for result in run.results.values()):
            run.problems.append(ALL_SKIPPED)


def _has_failed(element: Element) -> bool:
    return _STATES.get(element.get("status", "").lower()) is Outcome.FAIL


def _is_teardown(case: Element) -> bool:
    return any(error.get("message", "").startswith("failed on teardown") for error in case.iter("error"))


def _python_file(case: Element, path: Path) -> str:
    """unittest names the file that made the class. For a device's class that is torch's, so the folder decides."""
    file = case.get("file", "").replace("\\", "/").removeprefix("./")
    folder = path.absolute().parent
    if folder.parent.name.startswith("python-unittest") and (not file or "torch/testing/" in file):
        return folder.name.replace(".", "/") + ".py"
    return file if file.endswith(".py") else ""


def _node_id(owner: str, name: str, file: str) -> str:
    """pytest writes `dir/test_x.py::TestA::test_b` as `dir.test_x.TestA` and `test_b`. This reverses that."""
    owner = owner.removeprefix("__main__.") if file else owner
    if not owner:  # a file that could not be collected, or unittest's `setUpClass (module.Class)`
        return f"{file}::{name}" if file and name.endswith(")") else name
    parts = owner.split(".")
    names_its_module = owner == file.removesuffix(".py") or (len(parts) > 1 and not _is_class(parts[0]))
    if file and not names_its_module:
        return f"{file}::{owner}::{name}"
    module_end = len(parts)
    while module_end > 1 and _is_class(parts[module_end - 1]):
        module_end -= 1
    return "::".join(["/".join(parts[:module_end]) + ".py", *parts[module_end:], name])


def _is_class(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


def _message(element: Element) -> str:
    text = (element.get("message") or element.text or "").strip()
    first, _, rest = text.partition("\n")
    if first.startswith("Traceback "):
        return text.rpartition("\n")[2]
    return one_line(text) if rest and re.fullmatch(r"\S+:\d+", first) else first  # gtest begins with the place


def _result(test: str, case: Element) -> Result:
    result = Result(test, Outcome.PASS, seconds_of(case), properties=properties_of(case))
    verdicts = (element for tag in (*_FAILED, *_FAILED_AT_FIRST, "skipped") for element in case.findall(tag))
    if (verdict := next(verdicts, None)) is None:
        result.outcome, result.message = _outcome_by_attributes(case)
        return result
    result.details, result.message, kind = verdict.text or "", _message(verdict), verdict.get("type", "")
    if verdict.tag in _FAILED_AT_FIRST:
        return _flaky(result, "passed in a rerun")
    if verdict.tag in _FAILED:
        result.outcome = Outcome.UNEXPECTED_PASS if kind == "UnexpectedSuccess" else Outcome.FAIL
        result.output = case.findtext("system-out", "") + case.findtext("system-err", "")
    elif kind in ("pytest.xfail", "XFAIL"):
        result.message = result.message.partition(": (<class ")[0]  # unittest adds the address of a traceback
        result.outcome, result.observed, result.reason = Outcome.EXPECTED, Outcome.FAIL, result.message
    else:
        result.outcome = Outcome.SKIPPED
    return result


def _outcome_by_attributes(case: Element) -> tuple[Outcome, str]:
    """A pass needs more than the lack of a failure that we know."""
    unread = f"cannot tell whether {case.get('name')!r:.200} passed: it has"
    for attribute in ("status", "result"):
        value = case.get(attribute, "")
        if (outcome := _STATES.get(value.lower())) is None:
            raise ValueError(f"{unread} {attribute}={value!r:.60}.")
        if outcome is not Outcome.PASS:
            return outcome, f"its {attribute} is {value}"
    for child in case:
        if child.tag not in _NO_VERDICT:
            raise ValueError(f"{unread} the element <{child.tag:.60}>.")
    return Outcome.PASS, ""


def _flaky(failed: Result, how: str) -> Result:
    failed.message = f"{how}, after a failure: {failed.message or 'its text was not recorded'}"
    failed.outcome, failed.observed = Outcome.FLAKY, Outcome.FAIL
    return failed


def _combined(records: list[_Record]) -> Result:
    """The records of one suite are one process's attempts. PyTorch's runner also reruns a test in a new process."""
    by_suite = defaultdict(list)
    for record in records:
        by_suite[record.suite].append(record)
    results = [_of_one_process(each) for each in by_suite.values()]
    worst = functools.reduce(worse, results)
    if worst.outcome is Outcome.FAIL and any(result.outcome is Outcome.PASS for result in results):
        return _flaky(worst, "passed in another process")
    return worst


def _of_one_process(records: list[_Record]) -> Result:
    worst = functools.reduce(worse, (record.result for record in records))
    # pytest-rerunfailures leaves an empty record for each attempt that failed.
    attempts = sum(record.result.outcome is Outcome.PASS and not record.is_subtest for record in records)
    if worst.outcome is Outcome.PASS and attempts > 1:
        return _flaky(worst, f"passed in attempt {attempts}")
    return worst
