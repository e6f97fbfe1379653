"""Reads a JUnit file, ours or another tool's, into a run."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError
from xml.parsers import expat

from defusedxml import EntitiesForbidden
from defusedxml.ElementTree import XMLParser
from junitparser import Attr, Error, Failure, Properties, Skipped, SystemOut, TestCase, TestSuite
from junitparser.junitparser import Result as Verdict

from npu_reports.errors import ReportError
from npu_reports.junit import constants
from npu_reports.outcomes import Outcome
from npu_reports.records import FIGURE_LABELS, CaseFigures, Result, Run, RunInfo, checked_shard
from npu_reports.utils.files import cannot
from npu_reports.verdict import UNVERIFIED, worse

_CUT_OFF = ("no element found", "unclosed token", "partial character", "unclosed CDATA section")


class _Case(TestCase):
    time = Attr()  # junitparser would read "0,5" as 5


def read_junit(path: Path) -> Run:
    root = _parse(path)
    if root.tag not in ("testsuites", "testsuite"):
        raise ReportError(f"{path}: not a JUnit file: it begins with <{root.tag:.60}>, not <testsuites>.")
    # junitparser's own iteration misses test cases that are in no suite.
    suites = {element: TestSuite.fromelem(element) for element in root.iter("testsuite")}
    ours = [element for element, suite in suites.items() if constants.FORMAT in _properties(suite)]
    if len(ours) > 1:
        raise ReportError(f"{path}: holds {len(ours)} pytest-npu runs. Join runs with `npu-report merge` instead.")
    try:
        run = _our_run(suites[ours[0]]) if ours else _foreign_run(list(suites.values()))
        our_cases, folder = (set(ours[0]), _properties(suites[ours[0]]).get(constants.FOLDER, "")) if ours else ((), "")
        for element in root.iter("testcase"):
            case = _Case.fromelem(element)
            verdict = case.child(Failure) or case.child(Error) or case.child(Skipped)
            if verdict and verdict.type == constants.RUN_PROBLEM:
                run.problems.append(verdict.text or verdict.message or "")
                continue
            if not case.name:
                raise ValueError("a <testcase> has no name.")
            result = _our_result(case, verdict, folder) if element in our_cases else _foreign_result(case, verdict)
            # pytest writes a test twice when both it and its teardown fail.
            run.results[result.id] = worse(run.results.get(result.id, result), result)
    except ValueError as error:
        raise ReportError(f"{path}: {error}") from error
    run.selected = list(run.results)
    return run


def _parse(path: Path) -> Element:
    parser = XMLParser()
    try:
        parser.feed(path.read_bytes().lstrip(b" \t\r\n"))
        return parser.close()
    except OSError as error:
        raise cannot("read", path, error) from error
    except EntitiesForbidden as error:
        line = parser.parser.CurrentLineNumber
        raise ReportError(f"{path}:{line}: declares the entity {error.name!r:.60}. JUnit needs none.") from error
    except ParseError as error:
        detail = expat.ErrorString(error.code)
        cause = "the XML is cut off" if detail in _CUT_OFF else "not well-formed XML"
        raise ReportError(f"{path}:{error.position[0]}: {cause} ({detail}).") from error
    except (ValueError, LookupError) as error:
        raise ReportError(f"{path}:1: its encoding cannot be read ({error}). Save the file as UTF-8.") from error


def _properties(owner: TestSuite | _Case) -> dict[str, str]:
    return {each.name or "": each.value or "" for group in owner.iterchildren(Properties) for each in group}


def _our_run(suite: TestSuite) -> Run:
    properties = _properties(suite)
    if (version := properties.pop(constants.FORMAT)) != str(constants.VERSION):
        raise ValueError(
            f"has format version {version:.20}, and this release reads version {constants.VERSION}. Upgrade pytest-npu."
        )
    simulated = properties.pop(constants.SIMULATED, "").lower() == "true"
    shard = properties.pop(constants.SHARD, "")
    finished = properties.pop(constants.FINISHED, "true").lower() == "true"
    properties.pop(constants.FOLDER, None)
    info = RunInfo(
        environment={},
        stand_in=properties.pop(constants.STAND_IN, "") or ("a simulator" if simulated else ""),
        shard=checked_shard([int(part) for part in shard.split("/") if part.isdecimal()]) if shard else None,
        started=suite.timestamp or "",
        host=suite.hostname or "",
    )
    for name, value in properties.items():
        section = info.configuration if name.startswith(constants.CONFIGURATION) else info.environment
        section[name.removeprefix(constants.CONFIGURATION)] = value
    notices = [line for output in suite.iterchildren(SystemOut) for line in (output.text or "").splitlines()]
    return Run(info, notices=notices, finished=finished)


def _foreign_run(suites: list[TestSuite]) -> Run:
    first = suites[0] if suites else TestSuite()
    environment = {name: value for suite in suites for name, value in _properties(suite).items()}
    return Run(RunInfo(environment, started=first.timestamp or "", host=first.hostname or ""), finished=True)


def _seconds(case: _Case) -> float:
    time = case.time or "0"
    try:
        # Surefire writes 1,234.5, and a writer that follows its locale writes 0,5.
        seconds = float(time.replace(",", "" if "." in time else "."))
    except ValueError:
        raise ValueError(f"the time of {case.name!r:.200} is {time!r:.60}, not a number of seconds.") from None
    return seconds if math.isfinite(seconds) else 0.0


def _foreign_result(case: _Case, verdict: Verdict | None) -> Result:
    result = Result(_node_id(case), Outcome.PASS, _seconds(case), properties=_properties(case))
    if verdict is None:
        return result
    result.details = verdict.text or ""
    result.message = (verdict.message or result.details).strip().partition("\n")[0]
    if not isinstance(verdict, Skipped):
        result.outcome, result.output = Outcome.FAIL, (case.system_out or "") + (case.system_err or "")
    elif verdict.type == "pytest.xfail":
        result.outcome, result.observed, result.reason = Outcome.EXPECTED, Outcome.FAIL, result.message
    else:
        result.outcome = Outcome.SKIPPED
    return result


def _node_id(case: _Case) -> str:
    """pytest writes `dir/test_x.py::TestA::test_b` as `dir.test_x.TestA` and `test_b`. This reverses that."""
    if not case.classname:
        return case.name
    parts = case.classname.split(".")
    module_end = len(parts)
    while module_end > 1 and parts[module_end - 1].lstrip("_")[:1].isupper():
        module_end -= 1
    return "::".join(["/".join(parts[:module_end]) + ".py", *parts[module_end:], case.name])


def _our_result(case: _Case, verdict: Verdict | None, folder: str) -> Result:
    result = Result(case.name, Outcome.PASS, _seconds(case), output=case.system_err or "")
    try:
        for line in (case.system_out or "").split("\n"):
            _read_line(result, line.strip(), folder)
        if verdict is not None:
            _read_verdict(result, verdict)
    except ValueError as error:
        raise ValueError(f"in {result.id:.200}: {error}.") from error
    return result


def _read_verdict(result: Result, verdict: Verdict) -> None:
    result.outcome = Outcome((verdict.type or ("skipped" if isinstance(verdict, Skipped) else "fail")).lower())
    message = (verdict.message or "").removeprefix(constants.UNVERIFIED_MARK)
    result.message = message.removeprefix(result.reason + constants.OBSERVED_AS)
    details, separator, rerun = (verdict.text or "").rpartition("\n\n" + constants.RERUN)
    if separator:
        result.rerun = rerun
    after_headline = (details if separator else rerun).partition("\n\n")[2]
    result.details = after_headline.removeprefix(UNVERIFIED).lstrip("\n")


def _read_line(result: Result, line: str, folder: str) -> None:
    name, _, value = line.partition(": ")
    if line.startswith(constants.CASE):
        result.cases.append(_case_figures(line.removeprefix(constants.CASE)))
    elif line.startswith(constants.ATTACHMENT):
        result.attachments.append(line.removeprefix(constants.ATTACHMENT).removesuffix("]]").removeprefix(folder))
    elif name in constants.FIELDS:
        setattr(result, name, constants.FIELDS[name](value))
    elif name == constants.NOTE:
        result.notes.append(value)


def _case_figures(line: str) -> CaseFigures:
    name, _, figures = line.rpartition(": ")
    values = dict(figure.rpartition(" ")[::2] for figure in figures.split(", "))
    measured = {field: float(values[label]) for label, field in FIGURE_LABELS.items() if label in values}
    return CaseFigures(name, **measured, kernels=int(values["kernels"]) if "kernels" in values else None)
