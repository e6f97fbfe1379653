"""Measures how long a test spends on the device: its time, without the work that the harness does on the host."""

import contextlib
import os
import sys
import time
from typing import NamedTuple

_SCHEDULER_STATISTICS = "/proc/thread-self/schedstat"


class _Reading(NamedTuple):
    seconds: float
    loaded: tuple[int, float]  # changes when a module is imported or a child process ends


class Stopwatch:
    """Adds up the intervals between pauses, which may be nested.

    An interval that imported a module or ran a child process is added to `warm_up`, not to `seconds`. Its length
    depends on caches and on the earlier tests of the process, so it differs between runs of one build.
    """

    def __init__(self) -> None:
        self.seconds = self.warm_up = 0.0
        self._pauses = 0
        self._since: _Reading | None = None  # None while it is stopped
        self._statistics: int | None = None

    def start(self) -> None:
        self.seconds, self.warm_up, self._pauses = 0.0, 0.0, 0
        with contextlib.suppress(OSError):  # only Linux has the file
            self._statistics = os.open(_SCHEDULER_STATISTICS, os.O_RDONLY)
        self._since = self._read()

    def stop(self) -> None:
        self.pause()
        self._since = None
        if self._statistics is not None:
            with contextlib.suppress(OSError):
                os.close(self._statistics)
            self._statistics = None

    def pause(self, *_: object) -> None:
        self._pauses += 1
        if self._since and self._pauses == 1:
            now = self._read()
            elapsed = max(now.seconds - self._since.seconds, 0)
            if now.loaded == self._since.loaded:
                self.seconds += elapsed
            else:
                self.warm_up += elapsed

    def resume(self, *_: object) -> None:
        self._pauses -= 1
        if self._since and not self._pauses:
            self._since = self._read()

    def _read(self) -> _Reading:
        children = sum(os.times()[2:4])  # the CPU time of those that have ended
        return _Reading(_clock() - self._waited_for_a_core(), (len(sys.modules), children))

    def _waited_for_a_core(self) -> float:
        """Other processes make a test wait, which says nothing about the device."""
        try:
            return int(os.pread(self._statistics, 100, 0).split()[1]) / 1e9 if self._statistics is not None else 0.0
        except OSError:  # the test has closed every descriptor
            return 0.0


class _HostWork(contextlib.ContextDecorator):
    def __enter__(self) -> None:
        STOPWATCH.pause()

    def __exit__(self, *exception: object) -> None:
        STOPWATCH.resume()


_clock = time.perf_counter  # a test may replace the name in `time`
STOPWATCH = Stopwatch()
host_work = _HostWork()  # a decorator, or a block, whose time is not the device's
