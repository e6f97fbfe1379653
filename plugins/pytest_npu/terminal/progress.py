"""Prints a progress line at intervals, with the time remaining and the failures so far."""

import time

import pytest

from npu_reports.outcomes import Outcome
from pytest_npu.session.store import RunStore
from pytest_npu.settings import npu_settings


class Progress:
    def __init__(self, config: pytest.Config, store: RunStore) -> None:
        self._config = config
        self._store = store
        self._interval = npu_settings(config).progress
        self._started = self._printed = time.monotonic()

    def pytest_runtest_logfinish(self) -> None:
        self.print_if_due()

    def print_if_due(self) -> None:
        now, run = time.monotonic(), self._store.run
        terminal = self._config.pluginmanager.getplugin("terminalreporter")
        if not (self._interval and terminal and run.selected) or now - self._printed < self._interval:
            return
        self._printed = now
        results = run.results.values()
        failures = sum(result.outcome.fails_run for result in results) + len(run.attempts)
        ran = sum(result.outcome is not Outcome.NOT_RUN for result in results) - len(self._store.earlier_results)
        left = (len(run.selected) - len(results)) * (now - self._started) / ran if ran else None
        if left and (budget := npu_settings(self._config).budget):
            left = min(left, max(budget - (now - self._started), 0))
        remaining = "time remaining unknown" if left is None else f"about {_duration(left)} remaining"
        terminal.write_line(
            f"\nnpu: {len(results)} of {len(run.selected)} done, {failures} failing so far, {remaining}"
        )


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if minutes >= 2 else f"{seconds:.0f} s"
