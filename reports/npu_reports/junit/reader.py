"""Reads JUnit files into a run: ours here, and those of other tools through `foreign`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from npu_reports.errors import ReportError
from npu_reports.junit import constants
from npu_reports.junit.elements import parse, properties_of, seconds_of
from npu_reports.junit.foreign import ForeignTests
from npu_reports.outcomes import Outcome
from npu_reports.records import FIGURE_LABELS, TRAIT, CaseFigures, Result, Run, RunInfo, checked_shard
from npu_reports.verdict import UNVERIFIED, worse


def read_junit(path: Path, *more: Path) -> Run:
    """Several files are one run of another tool, such as PyTorch's runner, which writes a file for each class."""
    run, foreign = None, ForeignTests()
    for each in (path, *more):
        root = parse(each)
        suites = list(root.iter("testsuite"))
        ours = [suite for suite in suites if constants.FORMAT in properties_of(suite)]
        if ours and (more or len(ours) > 1):
            said = "is a pytest-npu run among other JUnit files" if more else f"holds {len(ours)} pytest-npu runs"
            raise ReportError(f"{each}: {said}. Join runs with `npu-report merge` instead.")
        try:
            run = run or (_our_run(ours[0]) if ours else _foreign_run(suites))
            _read_cases(root, each, ours[0] if ours else None, run, foreign)
        except ValueError as error:
            raise ReportError(f"{each}: {error}") from error
    assert run is not None
    foreign.move_to(run)
    run.selected = list(run.results)
    return run


def _read_cases(root: Element, path: Path, ours: Element | None, run: Run, foreign: ForeignTests) -> None:
    folder = "" if ours is None else properties_of(ours).get(constants.FOLDER, "")
    for suite, case in _cases(root):
        verdicts = (element for tag in ("failure", "error", "skipped") for element in case.findall(tag))
        verdict = next(verdicts, None)
        if verdict is not None and verdict.get("type") == constants.RUN_PROBLEM:
            run.problems.append(verdict.text or verdict.get("message", ""))
        elif not case.get("name"):
            raise ValueError("a <testcase> has no name.")
        elif suite is ours:
            result = _our_result(case, verdict, folder)
            run.results[result.id] = worse(run.results.get(result.id, result), result)
        else:
            foreign.add_case(case, suite, path)
    for suite in (*root.iter("testsuites"), *root.iter("testsuite")) if ours is None else ():
        foreign.add_suite(suite)


def _cases(root: Element) -> Iterator[tuple[Element, Element]]:
    """Each test case with its parent, which need not be a suite."""
    return ((parent, case) for parent in root.iter() for case in parent.iterfind("testcase"))


def _our_run(suite: Element) -> Run:
    properties = properties_of(suite)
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
        started=suite.get("timestamp", ""),
        host=suite.get("hostname", ""),
    )
    for name, value in properties.items():
        section = info.configuration if name.startswith(constants.CONFIGURATION) else info.environment
        section[name.removeprefix(constants.CONFIGURATION)] = value
    notices = [line for output in suite.iterfind("system-out") for line in (output.text or "").splitlines()]
    return Run(info, notices=notices, finished=finished)


def _foreign_run(suites: Sequence[Element]) -> Run:
    first = suites[0].attrib if suites else {}
    environment = {name: value for suite in suites for name, value in properties_of(suite).items()}
    return Run(RunInfo(environment, started=first.get("timestamp", ""), host=first.get("hostname", "")), finished=True)


def _our_result(case: Element, verdict: Element | None, folder: str) -> Result:
    result = Result(case.attrib["name"], Outcome.PASS, seconds_of(case), output=case.findtext("system-err", ""))
    try:
        for line in case.findtext("system-out", "").split("\n"):
            _read_line(result, line.strip(), folder)
        if verdict is not None:
            _read_verdict(result, verdict)
    except ValueError as error:
        raise ValueError(f"in {result.id:.200}: {error}.") from error
    return result


def _read_verdict(result: Result, verdict: Element) -> None:
    result.outcome = Outcome((verdict.get("type") or ("skipped" if verdict.tag == "skipped" else "fail")).lower())
    message = verdict.get("message", "").removeprefix(constants.UNVERIFIED_MARK)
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
    elif name.startswith(TRAIT):
        result.properties[name] = value


def _case_figures(line: str) -> CaseFigures:
    name, _, figures = line.rpartition(": ")
    values = dict(figure.rpartition(" ")[::2] for figure in figures.split(", "))
    eager, compiled, difference, bound = (float(values[label]) if label in values else None for label in FIGURE_LABELS)
    return CaseFigures(
        name, eager, compiled, difference, bound, int(values["kernels"]) if "kernels" in values else None
    )
