"""Writes a run as JUnit XML that Jenkins' xunit schema accepts and that fits GitLab's size limit."""

from __future__ import annotations

import functools
import io
import math
import zlib
from collections import Counter
from dataclasses import dataclass

from junitparser import Error, Failure, Properties, Property, Skipped, SystemErr, SystemOut
from junitparser.xunit2 import FlakyFailure, JUnitXml, TestCase, TestSuite

from npu_reports.analysis.error_ratios import nearest_cases
from npu_reports.junit import constants
from npu_reports.outcomes import Outcome
from npu_reports.records import FIGURE_LABELS, TRAIT, CaseFigures, Result, Run
from npu_reports.utils.text import bounded, one_line
from npu_reports.verdict import UNVERIFIED, completed, title_of

SIZE_LIMIT = 29_000_000  # GitLab reads files under 30 MB
# The test gave no result. Other failures gave a wrong one.
_ERRORS = {Outcome.CRASH, Outcome.TIMEOUT, Outcome.DEVICE_LOST, Outcome.NOT_RUN}
_NOTICES_SHOWN = 200


@dataclass(frozen=True)
class _Limits:
    """How many characters and cases each test may use. The journal keeps the rest."""

    text: int
    cases: int

    @classmethod
    def of(cls, text: int, cases: int) -> _Limits:
        # Six rows of figures fit in the 1,000 characters that Jenkins keeps of a passing test.
        return cls(min(max(text, 200), 16_000), min(max(cases, 1), 6))

    @classmethod
    def estimate(cls, run: Run) -> _Limits:
        spare = SIZE_LIMIT - sum(len(test) + 300 for test in run.results)
        with_text = sum(bool(result.details or result.output) for result in run.results.values())
        with_cases = sum(bool(result.cases) for result in run.results.values())
        return cls.of(spare // 3 // max(with_text, 1), spare // 2 // max(with_cases, 1) // 120)


def render_junit(run: Run, *, attachment_prefix: str = "", case_properties: bool = False) -> bytes:
    """`attachment_prefix` is the report folder as the CI system should see it, with its final slash."""
    run = completed(run)
    limits = _Limits.estimate(run)
    while True:
        xml = _document(run, limits, attachment_prefix, case_properties)
        smaller = _Limits.of(limits.text // 3, limits.cases // 2)
        if len(xml) <= SIZE_LIMIT or smaller == limits:
            return xml
        limits = smaller


def _document(run: Run, limits: _Limits, attachment_prefix: str, case_properties: bool) -> bytes:
    title = title_of(run.info, run.is_partial)
    tests = TestSuite(title)
    tests.append(_properties(_run_properties(run, attachment_prefix)))
    tests.extend([_case(result, limits, attachment_prefix, case_properties) for result in run.results.values()])
    if run.notices:
        tests.append(SystemOut("\n".join(_line(notice, 1000) for notice in run.notices[:_NOTICES_SHOWN])))
    # Counted here: junitparser's own count wraps every element again, which doubles the time.
    kinds = Counter(_element_for(result.outcome) for result in run.results.values())
    tests.tests, tests.failures = len(run.results), kinds[Failure]
    tests.errors, tests.skipped = kinds[Error], kinds[Skipped]
    tests.time = round(sum(map(_seconds, run.results.values())), 3)
    if run.info.started:
        tests.timestamp = _line(run.info.started)
    if run.info.host:
        tests.hostname = _line(run.info.host)

    root = JUnitXml(title)
    root.append(tests)
    if run.problems:
        root.append(_problem_suite(title, run.problems))
    root.tests, root.errors = tests.tests + len(run.problems), tests.errors + len(run.problems)
    root.failures, root.time = tests.failures, tests.time
    buffer = io.BytesIO()
    root.write(buffer)
    return buffer.getvalue()


def _run_properties(run: Run, attachment_prefix: str) -> dict[str, str]:
    info = run.info
    properties = {**info.environment, constants.SIMULATED: str(info.simulated).lower()}
    optional = {
        constants.STAND_IN: info.stand_in,
        constants.SHARD: info.shard_text,
        constants.FINISHED: str(run.finished).lower(),
        constants.FOLDER: attachment_prefix,
        constants.FORMAT: str(constants.VERSION),
    }
    properties.update({name: value for name, value in optional.items() if value})
    properties.update({constants.CONFIGURATION + name: value for name, value in info.configuration.items()})
    return properties


def _properties(values: dict[str, str]) -> Properties:
    element = Properties()
    element.extend([Property(_line(str(name)), _line(str(value), 1000)) for name, value in values.items()])
    return element


def _problem_suite(title: str, problems: list[str]) -> TestSuite:
    """Dashboards count test cases and nothing else, so a problem of the run has to look like one."""
    suite = TestSuite(f"{title}: problems of the run")
    for number, problem in enumerate(problems, 1):
        error = Error(_line(problem), constants.RUN_PROBLEM)
        error.text = _block(problem, 4000)
        case = TestCase(f"problem {number} of the run: {_line(problem, 80)}", "pytest_npu.run", 0)
        case.append(error)
        suite.append(case)
    suite.update_statistics()
    return suite


def _element_for(outcome: Outcome) -> type | None:
    if outcome is Outcome.PASS:
        return None
    if not outcome.fails_run:
        return Skipped
    return Error if outcome in _ERRORS else Failure


def _case(result: Result, limits: _Limits, attachment_prefix: str, case_properties: bool) -> TestCase:
    case = TestCase(_name(result.id), _classname(result.id.partition("[")[0]), _seconds(result))
    fields = _fields(result)
    cases = nearest_cases(result, limits.cases)
    if case_properties:
        case.append(
            _properties({**result.properties, "outcome": result.outcome.value, **fields, **_figure_properties(cases)})
        )
    if element := _element_for(result.outcome):
        verdict = element(_message(result, min(limits.text, 1000)), result.outcome.value)
        if result.outcome.fails_run:
            verdict.text = _failure_text(result, limits.text)
        case.append(verdict)
    if result.outcome is Outcome.FLAKY:
        # Alone, flakyFailure reads as a pass. Beside the failure it tells Jenkins how the first attempt went.
        case.append(FlakyFailure(_line(result.message), (result.observed or Outcome.FAIL).value))

    lines = [_figures_line(figures) for figures in cases]
    if len(cases) < len(result.cases):
        lines.append(f"({len(result.cases) - len(cases)} more cases in results.jsonl)")
    lines += [f"{name}: {_line(text, 1000)}" for name, text in fields.items()]
    lines += [_line(f"{name}: {value}") for name, value in result.properties.items() if name.startswith(TRAIT)]
    lines += [f"{constants.NOTE}: {_line(note)}" for note in result.notes[:10]]
    lines += [f"{constants.ATTACHMENT}{_line(attachment_prefix + path, 4000)}]]" for path in result.attachments[:20]]
    if lines:
        case.append(SystemOut("\n".join(lines)))
    if result.output and result.outcome.fails_run:
        case.append(SystemErr(_block(result.output, limits.text // 2)))
    return case


def _name(test: str) -> str:
    """The whole id, since Azure shows nothing else. An id that had to be changed stays unique by its checksum."""
    if test.isprintable() and len(test) <= 2000:
        return test
    return f"{one_line(test, 1900)} #{zlib.crc32(test.encode('utf-8', 'surrogatepass')):08x}"


def _classname(function: str) -> str:
    path, *scopes = function.split("::")
    return one_line(".".join([path.removesuffix(".py").replace("/", "."), *scopes[:-1]]))


def _seconds(result: Result) -> float:
    return round(result.duration, 3) if math.isfinite(result.duration) and result.duration > 0 else 0.0


def _message(result: Result, limit: int) -> str:
    message = _line(result.message or result.reason, limit) or result.outcome.value
    if result.outcome is Outcome.EXPECTED and result.reason and result.reason not in message:
        return f"{_line(result.reason, limit)}{constants.OBSERVED_AS}{message}"
    return constants.UNVERIFIED_MARK + message if result.unverified and result.outcome.fails_run else message


def _failure_text(result: Result, limit: int) -> str:
    # GitLab shows this text and hides the attributes, so it opens with the outcome and the message.
    parts = [f"{result.outcome}: {_line(result.message, min(limit, 1000))}"]
    if result.unverified:
        parts.append(UNVERIFIED)
    if result.details:
        parts.append(_block(result.details, limit))
    if result.rerun:
        parts.append(constants.RERUN + _block(result.rerun, 4000))
    return "\n\n".join(parts)


def _fields(result: Result) -> dict[str, str]:
    """The fields that are set, as text."""
    values = {name: getattr(result, name) for name in constants.FIELDS}
    values["unverified"], values["warm_up_seconds"] = result.unverified or None, result.warm_up_seconds or None
    return {name: text for name, value in values.items() if value is not None and (text := _field_text(value))}


def _field_text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _figures_line(case: CaseFigures) -> str:
    figures = [case.describe(), "" if case.kernels is None else f"kernels {case.kernels}"]
    return f"{constants.CASE}{_line(case.name, 60)}: {', '.join(filter(None, figures)) or '-'}"


def _figure_properties(cases: list[CaseFigures]) -> dict[str, str]:
    values = {name: getattr(case, name) for case in cases[:1] for name in FIGURE_LABELS.values()}
    return {name: f"{value:.3g}" for name, value in values.items() if value is not None}


@functools.lru_cache(4096)  # most names and fields repeat
def _line(text: str, limit: int = 300) -> str:
    return _without_attachments(one_line(text, limit))


def _block(text: str, limit: int) -> str:
    return _without_attachments(bounded(text, limit))


def _without_attachments(text: str) -> str:
    """What a test prints must not make the CI system attach a file."""
    return text.replace(constants.ATTACHMENT, "[[ ATTACHMENT|")
