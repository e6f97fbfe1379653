"""The data that the page's script draws: one row for each test, with repeated text stored once."""

import math
from typing import Any

from npu_reports.analysis.error_ratios import nearest_cases
from npu_reports.analysis.failure_evidence import card_names
from npu_reports.analysis.failure_groups import causes_of
from npu_reports.outcomes import MEANINGS, SEVERITY
from npu_reports.records import CaseFigures, Result, Run
from npu_reports.utils.text import bounded, one_line, printable
from npu_reports.verdict import UNVERIFIED

# Shared among the tests, so that the page of a huge run still opens at once. The journal keeps everything.
_TEXT_BUDGET = 8_000_000
_CASE_BUDGET = 100_000
_NAME = "\0"  # stands for the test's name in its rerun command; no printable text holds it


class _Strings(dict[str | None, int]):
    """Numbers each distinct text. Number 0 is the empty one."""

    def __init__(self) -> None:
        super().__init__({None: 0, "": 0})
        self.texts = [""]

    def __missing__(self, text: str) -> int:
        self[text] = len(self.texts)
        self.texts.append(one_line(text, 1000))
        return self[text]


def page_data(run: Run) -> dict[str, Any]:
    """`run` has a result for every test. assets/common.js names the columns of a row."""
    results = list(run.results.values())
    causes = causes_of(results)
    cause_of = {result.id: number for number, cause in enumerate(causes) for result in cause.results}
    text_limit = _share(_TEXT_BUDGET, sum(bool(result.details or result.output) for result in results), 300, 20_000)
    case_limit = _share(_CASE_BUDGET, sum(bool(result.cases) for result in results), 1, 200)
    strings = _Strings()
    number_of = strings.__getitem__
    commands: dict[str, int] = {}
    rows = []
    for result in results:
        test = result.id if result.id.isprintable() and len(result.id) <= 2000 else one_line(result.id, 2000)
        file, separator, name = test.partition("::")
        command = bounded(result.rerun, 4000)
        cases = nearest_cases(result, case_limit)
        rows.append(
            [
                strings[file + separator],
                name,
                SEVERITY[result.outcome],
                strings[result.suite],
                strings[result.operator],
                strings[result.dtype],
                strings[result.backend],
                [*map(number_of, card_names(result))],
                result.kernels,
                [*map(number_of, result.fallbacks[:50])],
                cause_of.get(result.id, -1),
                strings[result.message],
                f"{result.duration:.2f}",
                commands.setdefault(command.replace(name, _NAME) if name else command, len(commands)),
                len(result.cases),
                [_case(case, strings) for case in cases],
                _finite(result.device_seconds),
                result.peak_memory,
                _rare_fields(result, text_limit, strings) or 0,
            ]
        )
    return {
        "outcomes": [{"name": each.value, "fails": each.fails_run, "meaning": MEANINGS[each]} for each in SEVERITY],
        "causes": [{"summary": cause.summary} for cause in causes],
        "unverified": UNVERIFIED,
        "strings": strings.texts,
        "commands": list(commands),
        "rows": rows,
    }


def _share(budget: int, sharers: int, least: int, most: int) -> int:
    return min(max(budget // max(sharers, 1), least), most)


def _finite(seconds: float | None) -> float | None:
    return seconds if seconds is not None and math.isfinite(seconds) else None


def _case(case: CaseFigures, strings: _Strings) -> str:
    """Name, four figures, kernels and element, with spaces between. As text, a figure can be infinite."""
    text = str(strings[case.name])
    for figure in (case.eager_error, case.compiled_error, case.difference, case.bound):
        text += " " if figure is None else f" {figure:.3g}"
    text += f" {'' if case.kernels is None else case.kernels}"
    return f"{text} {strings[case.element]}" if case.element else text


def _rare_fields(result: Result, limit: int, strings: _Strings) -> dict[str, Any]:
    properties = list(result.properties.items())[:20]
    notes = [*result.notes[:20], *(f"{name} = {value}" for name, value in properties)]
    fields = {
        "details": bounded(result.details, limit),
        "output": bounded(result.output, limit // 2),
        "observed": result.observed and result.observed.value,
        "reason": strings[result.reason],
        "notes": [strings[note] for note in notes],
        "attachments": [printable(path[:1000]) for path in result.attachments[:20]],
        "device": None if result.used_device is None else "used" if result.used_device else "not used",
        "unverified": result.unverified and result.outcome.fails_run,
    }
    return {name: value for name, value in fields.items() if value}
