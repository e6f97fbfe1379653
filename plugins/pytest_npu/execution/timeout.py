"""A test's time limit."""

import contextlib
import signal
from collections.abc import Generator, Iterator
from types import FrameType

import pytest

from npu_conformance.errors import TimedOut

_MOST_RENEWALS = 200  # so that a test that compiles in an endless loop still ends


class Timer:
    """Enforces no limit. Its subclasses do."""

    _limit, _renewals_left = 0.0, 0

    def start(self, seconds: float) -> None:
        """Begin a test. 0 is no limit."""
        self._limit, self._renewals_left = seconds, _MOST_RENEWALS
        self._count_down(seconds)

    def renew(self) -> None:
        """Give the test its whole limit again. On a card one compile may take a minute, and a test may need many."""
        if self._renewals_left:
            self._renewals_left -= 1
            self._count_down(self._limit)

    def _count_down(self, seconds: float) -> None:
        pass

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        yield


class AlarmTimer(Timer):
    """For a run without workers. It can interrupt Python code only, so it cannot stop a hang inside a kernel."""

    _left = 0.0

    def _count_down(self, seconds: float) -> None:
        self._left = seconds
        if signal.getsignal(signal.SIGALRM) == self._raise_timeout:
            signal.setitimer(signal.ITIMER_REAL, seconds)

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
