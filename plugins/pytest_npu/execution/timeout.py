"""A test's time limit."""

import contextlib
import signal
from collections.abc import Generator, Iterator
from types import FrameType

import pytest

from npu_conformance.errors import TimedOut


class Timer:
    """Enforces no limit. Its subclasses do."""

    def restart(self, seconds: float) -> None:
        pass

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        yield


class AlarmTimer(Timer):
    """For a run without workers. It can interrupt Python code only, so it cannot stop a hang inside a kernel."""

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

    def _raise_timeout(self, number: int, frame: FrameType | None) -> None:
        raise TimedOut(f"no result after {self._limit:g} seconds")

    def _timed(self) -> Generator[None]:
        if not self._limit:
            return (yield)
        previous = signal.signal(signal.SIGALRM, self._raise_timeout)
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
