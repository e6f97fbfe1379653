"""A test's time limit."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Generator, Iterator
from types import FrameType

import pytest

from npu_reports.outcomes import Outcome


class Timer:
    """No limit. Its subclasses keep one."""

    def restart(self, seconds: float) -> None:
        pass

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        yield


class TimedOut(BaseException):
    """Not an Exception, so that neither the test nor a check takes it for an operator's error."""

    npu_outcome = Outcome.TIMEOUT


class AlarmTimer(Timer):
    """For a run without workers. It can interrupt Python code only, so a hang inside a kernel outlasts it."""

    def __init__(self) -> None:
        self._limit = self._left = 0.0

    def restart(self, seconds: float) -> None:
        self._limit = self._left = seconds

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, left)

    def _ring(self, number: int, frame: FrameType | None) -> None:
        raise TimedOut(f"no result after {self._limit:g} seconds")

    def _timed(self) -> Generator[None]:
        if not self._limit:
            return (yield)
        previous = signal.signal(signal.SIGALRM, self._ring)
        signal.setitimer(signal.ITIMER_REAL, self._left or self._limit)
        try:
            return (yield)
        finally:
            self._left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        yield from self._timed()

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup
