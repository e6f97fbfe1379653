"""What an active run adds to the terminal: a header, and a summary of what was checked."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import pytest

from npu_conformance import dtypes
from npu_reports import folder
from npu_reports.analysis.caveats import caveats
from npu_reports.analysis.failure_groups import causes_of
from npu_reports.analysis.operator_coverage import operator_coverage
from npu_reports.analysis.traits import traits_of
from npu_reports.outcomes import Outcome
from npu_reports.records import MEMORY_NEEDED, PREFLIGHT_SUITE, Result
from npu_reports.utils.text import counted, one_line, some_of
from npu_reports.verdict import PARTIAL
from pytest_npu.pytest_internals import extend_last_line
from pytest_npu.session.store import RunStore

_REASONS_SHOWN = 15
_NOTES_SHOWN = 10
_NO_KERNEL = "pass, no kernel"


class Summary:
    def __init__(self, store: RunStore, header: list[str]) -> None:
        self._store = store
        self._header = header

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if terminal := session.config.pluginmanager.getplugin("terminalreporter"):
            extend_last_line(terminal, self._last_line_parts)

    def pytest_report_header(self) -> list[str]:
        info = self._store.run.info
        shown = {key: value for key, value in info.environment.items() if value != "none" or key == "backend"}
        lines = [", ".join(f"{key} {value}" for key, value in shown.items() if key != "python"), *self._header]
        if info.simulated:
            lines.append(f"{info.stand_in_label}: {info.stand_in}. A pass says nothing about Ascend hardware.")
        return [f"npu: {line}" for line in lines]

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any, exitstatus: int) -> None:
        if exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        store, run = self._store, self._store.run
        results = list(run.results.values())
        terminalreporter.write_sep(
            "=", f"npu conformance ({run.info.stand_in_label})" if run.info.simulated else "npu conformance"
        )
        lines = list(_table([result for result in results if result.suite != PREFLIGHT_SUITE]))
        if coverage := operator_coverage(results):
            lines.append("operators checked: " + ", ".join(map(str, coverage)))
        for outcome in (Outcome.SKIPPED, Outcome.NOT_RUN):
            lines += _by_reason(outcome, results)
        if traits := traits_of(results):
            lines += ["traits of the arithmetic:", *(one_line(f"  {name}: {value}") for name, value in traits.items())]
        lines += caveats(results)
        if fallbacks := sorted({operator for result in results for operator in result.fallbacks}):
            lines.append(f"ran on the CPU instead: {some_of(fallbacks, 10)}")
        if untouched := sum(result.outcome is Outcome.PASS and result.used_device is False for result in results):
            lines.append(f"passed without touching the device: {untouched}")
        if store.earlier_results:
            lines.append(f"resumed: {len(store.earlier_results)} results were taken from the journal")
        lines += [f"note: {notice}" for notice in run.notices[:_NOTES_SHOWN]]
        if len(run.notices) > _NOTES_SHOWN:
            lines.append(f"note: {len(run.notices) - _NOTES_SHOWN} more are in the report")
        for line in lines:
            terminalreporter.write_line(line)
        for problem in run.problems:
            terminalreporter.write_line(f"ERROR: {problem}", red=True, bold=True)
        if store.has_reports:
            terminalreporter.write_line(f"report: {store.folder.path / folder.PAGE} ({folder.JUNIT} is beside it)")

    @pytest.hookimpl(specname="pytest_terminal_summary", wrapper=True, tryfirst=True)
    def pytest_terminal_summary_causes(self, terminalreporter: Any) -> Generator[None]:
        """Around pytest's own wrapper, so that the causes come after its line for each failed test."""
        yield
        if causes := causes_of(self._store.run.results.values()):
            failures = counted(sum(len(cause.results) for cause in causes), "failure")
            terminalreporter.write_sep("=", f"{failures}, by {counted(len(causes), 'likely cause')}")
            for line in _counted_lines([(len(cause.results), str(cause)) for cause in causes], "causes"):
                terminalreporter.write_line(line)

    def _last_line_parts(self) -> list[tuple[str, bool]]:
        run = self._store.run
        earlier = sum(run.results[test].outcome.fails_run for test in self._store.earlier_results)
        not_run = sum(result.outcome is Outcome.NOT_RUN for result in run.results.values())
        words = [
            (f"{not_run} not-run", not_run),
            (f"earlier failures: {earlier}", earlier),
            ("RUN FAILED (see above)", run.problems),
        ]
        stand_in = [(f"{run.info.stand_in_label} npu", False)] if run.info.simulated else []
        left_out = sum(result.is_left_out for result in run.results.values())
        partial = [(f"{PARTIAL}: {left_out} left out", False)] if left_out else []
        return [(text, True) for text, shown in words if shown] + partial + stand_in


def _table(results: list[Result]) -> Iterator[str]:
    """A row for each backend and dtype, and a column for each outcome that occurred."""
    rows: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for result in results:
        without_kernel = result.outcome is Outcome.PASS and result.kernels == 0
        rows[result.backend or "(eager)", result.dtype or "-"][
            _NO_KERNEL if without_kernel else result.outcome.value
        ] += 1
    total = sum(rows.values(), Counter())
    columns = [name for name in ("pass", _NO_KERNEL, *(outcome.value for outcome in list(Outcome)[1:])) if total[name]]
    order = {name: position for position, name in enumerate(dtypes.ALL)}
    cells = [["backend", "dtype", *columns]]
    for key in sorted(rows, key=lambda key: (key[0], order.get(key[1], len(order)))):
        cells.append([*key, *(str(rows[key][name] or ".") for name in columns)])
    cells.append(["total", "", *(str(total[name]) for name in columns)])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells if rows else ():
        padded = zip(row, widths, strict=True)
        yield "  ".join(cell.ljust(width) if at < 2 else cell.rjust(width) for at, (cell, width) in enumerate(padded))


def _by_reason(outcome: Outcome, results: Iterable[Result]) -> list[str]:
    # The message of a large test also has the free memory, which changes all the time.
    reasons: defaultdict[str, list[str]] = defaultdict(list)
    for result in results:
        if result.outcome is outcome:
            reasons[result.properties.get(MEMORY_NEEDED, result.message)].append(result.message)
    ranked = sorted(reasons.values(), key=len, reverse=True)
    lines = _counted_lines([(len(messages), messages[0]) for messages in ranked], "reasons")
    return [f"{outcome}, by reason:", *lines] if lines else []


def _counted_lines(ranked: list[tuple[int, str]], kind: str) -> list[str]:
    lines = [f"{count:6}  {one_line(text, 500)}" for count, text in ranked[:_REASONS_SHOWN]]
    if rest := ranked[_REASONS_SHOWN:]:
        lines.append(f"{sum(count for count, _ in rest):6}  for {len(rest)} other {kind}")
    return lines
