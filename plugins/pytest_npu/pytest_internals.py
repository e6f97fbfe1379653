"""Every use of pytest's private names. `private_names.py` checks that they exist."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, cast

import pytest


def raw_ini_value(config: pytest.Config, name: str) -> object:
    """The value as the configuration file or -o gave it, before pytest checks its type."""
    if hasattr(config, "_inicfg"):
        return getattr(config._inicfg.get(name), "value", None)
    return config.getini(name)


def is_parametrized(metafunc: pytest.Metafunc, name: str) -> bool:
    return any(name in call.params for call in metafunc._calls)


class _LazyNextItem:
    """A proxy for the next item. pytest first looks at it in teardown, to see which fixtures to keep."""

    def __init__(self, decide: Callable[[], pytest.Item | None]) -> None:
        self._decide = decide

    def __bool__(self) -> bool:
        return self._decide() is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decide(), name)


def run_unreported(item: pytest.Item, next_item: Callable[[], pytest.Item | None]) -> list[pytest.TestReport]:
    """Set up, call and tear down, returning the reports rather than logging them."""
    from _pytest.runner import runtestprotocol

    return runtestprotocol(item, log=False, nextitem=cast(pytest.Item, _LazyNextItem(next_item)))


def forget_last_failure(item: pytest.Item | None) -> None:
    """pytest keeps it for post-mortems, and so does pytest-rerunfailures. Its frames keep the test's tensors."""
    getattr(item, "_rerun_condition_excinfos", {}).clear()
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        if hasattr(sys, name):
            delattr(sys, name)


def capture_stderr_in(config: pytest.Config, path: Path) -> None:
    """Move pytest's captured stderr from an unnamed file to this one, which still exists after a crash."""
    manager: Any = config.pluginmanager.getplugin("capturemanager")
    if manager and manager._global_capturing and hasattr(stderr := manager._global_capturing.err, "targetfd"):
        with open(path, "w+b") as named:
            os.dup2(named.fileno(), stderr.tmpfile.fileno(), inheritable=False)


def capture_files(config: pytest.Config) -> list[BinaryIO]:
    """Where pytest collects stdout and stderr."""
    manager: Any = config.pluginmanager.getplugin("capturemanager")
    streams = (manager._global_capturing.out, manager._global_capturing.err) if manager else ()
    return [stream.tmpfile.buffer for stream in streams if stream]


def extend_last_line(terminal: Any, more: Callable[[], list[tuple[str, bool]]]) -> None:
    """Add words to pytest's "3 passed in 1s". Each comes with whether it means that the run failed."""
    build = terminal.build_summary_stats_line

    def extended() -> tuple[list[tuple[str, dict[str, bool]]], str]:
        parts, colour = build()
        extra = more()
        parts = parts + [(text, {"red" if failed else "yellow": True, "bold": True}) for text, failed in extra]
        return parts, "red" if any(failed for _, failed in extra) else colour

    terminal.build_summary_stats_line = extended
