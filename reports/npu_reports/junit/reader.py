"""Reads a JUnit file, ours or plain pytest's, back into a run."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from npu_reports.errors import ReportError
from npu_reports.json_codec import to_shard
from npu_reports.junit import constants as words
from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures, Result, Run, RunInfo
from npu_reports.utils.files import read_start
from npu_reports.verdict import UNVERIFIED, worse

_CUT_OFF = {
    expat.errors.codes[message]
    for message in (
        expat.errors.XML_ERROR_NO_ELEMENTS,
        expat.errors.XML_ERROR_UNCLOSED_TOKEN,
        expat.errors.XML_ERROR_PARTIAL_CHAR,
        expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    )
}


def read_junit(path: Path) -> Run:
    root = _parse(path)
    suites = list(root.iter("testsuite"))
    if root.tag not in ("testsuites", "testsuite"):
        raise ReportError(f"{path}: not a JUnit file: it begins with <{root.tag:.60}>, not <testsuites>.")
    ours = [suite for suite in suites if words.FORMAT in _properties(suite)]
    if len(ours) > 1:
        raise ReportError(f"{path}: holds {len(ours)} pytest-npu runs. Join runs with `npu-report merge` instead.")
    try:
        run = _begin(ours[0]) if ours else _begin_plain(suites)
        own_cases = set(ours[0].iterfind("testcase")) if ours else set()
        folder = _properties(ours[0]).get(words.FOLDER, "") if ours else ""
        for case in root.iter("testcase"):
            verdict = _verdict(case)
            if verdict is not None and verdict.get("type") == words.RUN_PROBLEM:
                run.problems.append(verdict.text or verdict.get("message", ""))
                continue
            if not case.get("name"):
                raise ValueError("a <testcase> has no name.")
            result = _our_result(case, verdict, folder) if case in own_cases else _plain_result(case, verdict)
            # pytest writes a test twice when both it and its teardown fail.
            run.results[result.id] = worse(run.results.get(result.id, result), result)
    except ValueError as error:
        raise ReportError(f"{path}: {error}") from error
    run.selected = list(run.results)
    return run


class _PrologEnded(Exception):
    pass


def _parse(path: Path) -> Element:
    def refuse(name: str, *_: object) -> None:
        raise ReportError(f"{path}:{prolog.CurrentLineNumber}: declares the entity {name!r:.60}. JUnit needs none.")

    def stop(*_: object) -> None:
        raise _PrologEnded

    data = read_start(path, -1).lstrip(b" \t\r\n")
    # Entities can only be declared before the first element, so they are refused before any is expanded.
    prolog = expat.ParserCreate()
    prolog.EntityDeclHandler = refuse
    prolog.StartElementHandler = stop
    try:
        with contextlib.suppress(_PrologEnded):
            prolog.Parse(data, True)
        return ElementTree.fromstring(data)
    except (expat.ExpatError, ElementTree.ParseError) as error:
        line = error.lineno if isinstance(error, expat.ExpatError) else error.position[0]
        cause = "the XML is cut off" if error.code in _CUT_OFF else "not well-formed XML"
        raise ReportError(f"{path}:{line}: {cause} ({expat.ErrorString(error.code)}).") from error
    except (ValueError, LookupError) as error:
        raise ReportError(f"{path}:1: its encoding cannot be read ({error}). Save the file as UTF-8.") from error


def _properties(element: Element) -> dict[str, str]:
    return {entry.get("name", ""): entry.get("value", "") for entry in element.iterfind("properties/property")}


def _begin(suite: Element) -> Run:
    properties = _properties(suite)
    version = properties.pop(words.FORMAT)
    if version != str(words.VERSION):
        raise ValueError(
            f"has format version {version:.20}, and this release reads version {words.VERSION}. Upgrade pytest-npu."
        )
    simulated = properties.pop(words.SIMULATED, "").lower() == "true"
    shard = properties.pop(words.SHARD, "")
    finished = properties.pop(words.FINISHED, "true").lower() == "true"
    properties.pop(words.FOLDER, None)
    info = RunInfo(
        environment={},
        stand_in=properties.pop(words.STAND_IN, "") or ("a simulator" if simulated else ""),
        shard=to_shard([int(part) for part in shard.split("/") if part.isdecimal()]) if shard else None,
        started=suite.get("timestamp", ""),
        host=suite.get("hostname", ""),
    )
    for name, value in properties.items():
        section = info.configuration if name.startswith(words.CONFIGURATION) else info.environment
        section[name.removeprefix(words.CONFIGURATION)] = value
    return Run(info, notices=(suite.findtext("system-out") or "").splitlines(), finished=finished)


def _begin_plain(suites: list[Element]) -> Run:
    first = suites[0].attrib if suites else {}
    environment = {name: value for suite in suites for name, value in _properties(suite).items()}
    return Run(RunInfo(environment, started=first.get("timestamp", ""), host=first.get("hostname", "")), finished=True)


def _verdict(case: Element) -> Element | None:
    return next((found for tag in ("failure", "error", "skipped") if (found := case.find(tag)) is not None), None)


def _seconds(case: Element) -> float:
    time = case.get("time") or "0"
    try:
        # Surefire writes 1,234.5, and a writer that follows its locale writes 0,5.
        seconds = float(time.replace(",", "" if "." in time else "."))
    except ValueError:
        raise ValueError(f"the time of {case.get('name')!r:.200} is {time!r:.60}, not a number of seconds.") from None
    return seconds if math.isfinite(seconds) else 0.0


def _plain_result(case: Element, verdict: Element | None) -> Result:
    result = Result(_node_id(case), Outcome.PASS, _seconds(case), properties=_properties(case))
    if verdict is None:
        return result
    result.details = verdict.text or ""
    result.message = (verdict.get("message") or result.details).strip().partition("\n")[0]
    if verdict.tag != "skipped":
        result.outcome = Outcome.FAIL
        result.output = (case.findtext("system-out") or "") + (case.findtext("system-err") or "")
    elif verdict.get("type") == "pytest.xfail":
        result.outcome, result.observed, result.reason = Outcome.EXPECTED, Outcome.FAIL, result.message
    else:
        result.outcome = Outcome.SKIPPED
    return result


def _node_id(case: Element) -> str:
    """Undoes pytest's mangling of `dir/test_x.py::TestA::test_b` into `dir.test_x.TestA` and `test_b`."""
    name, classname = case.get("name", ""), case.get("classname", "")
    if not classname:
        return name
    parts = classname.split(".")
    module_end = len(parts)
    while module_end > 1 and parts[module_end - 1].lstrip("_")[:1].isupper():
        module_end -= 1
    return "::".join(["/".join(parts[:module_end]) + ".py", *parts[module_end:], name])


def _our_result(case: Element, verdict: Element | None, folder: str) -> Result:
    result = Result(case.get("name", ""), Outcome.PASS, _seconds(case), output=case.findtext("system-err") or "")
    try:
        for line in (case.findtext("system-out") or "").split("\n"):
            _read_fact(result, line.strip(), folder)
        if verdict is not None:
            _read_verdict(result, verdict)
    except ValueError as error:
        raise ValueError(f"in {result.id:.200}: {error}.") from error
    return result


def _read_verdict(result: Result, verdict: Element) -> None:
    result.outcome = Outcome(verdict.get("type", "skipped" if verdict.tag == "skipped" else "fail").lower())
    message = verdict.get("message", "").removeprefix(words.UNVERIFIED_MARK)
    result.message = message.removeprefix(result.reason + words.OBSERVED_AS)
    details, separator, rerun = (verdict.text or "").rpartition("\n\n" + words.RERUN)
    if separator:
        result.rerun = rerun
    after_headline = (details if separator else rerun).partition("\n\n")[2]
    result.details = after_headline.removeprefix(UNVERIFIED).lstrip("\n")


def _read_fact(result: Result, line: str, folder: str) -> None:
    name, _, value = line.partition(": ")
    if line.startswith(words.CASE):
        result.cases.append(_case_figures(line.removeprefix(words.CASE)))
    elif line.startswith(words.ATTACHMENT):
        result.attachments.append(line.removeprefix(words.ATTACHMENT).removesuffix("]]").removeprefix(folder))
    elif name in ("suite", "operator", "dtype", "backend", "host", "reason"):
        setattr(result, name, value)
    elif name == "cards":
        result.cards = [int(card) for card in value.split(", ")]
    elif name == "kernels":
        result.kernels = int(value)
    elif name == "fallbacks":
        result.fallbacks = value.split(", ")
    elif name == "used_device":
        result.used_device = value == "true"
    elif name == "observed":
        result.observed = Outcome(value)
    elif name == "unverified":
        result.unverified = True
    elif name == words.NOTE:
        result.notes.append(value)


def _case_figures(line: str) -> CaseFigures:
    name, _, figures = line.rpartition(": ")
    case = CaseFigures(name)
    for figure in figures.split(", "):
        label, _, value = figure.rpartition(" ")
        if label == "kernels":
            case.kernels = int(value)
        elif label in words.FIGURES:
            setattr(case, words.FIGURES[label], float(value))
    return case
