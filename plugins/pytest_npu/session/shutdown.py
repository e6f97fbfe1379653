"""Ends an active run, also after a signal: writes the reports, and sets an exit status that agrees with them."""

import signal
import threading
from collections.abc import Callable, Generator
from functools import partial
from types import FrameType
from typing import Any

import pytest

from pytest_npu.execution.process_exit import exit_reason
from pytest_npu.session.recorder import ResultRecorder

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Shutdown:
    """Owns the signal handlers during the run, and remembers which signal arrived."""

    def __init__(
        self, config: pytest.Config, recorder: ResultRecorder, final_problems: Callable[[], list[str]]
    ) -> None:
        self._recorder = recorder
        self._final_problems = final_problems
        self._interruption = ""
        self._closing = False
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN:
                    continue  # nohup
                restore: Callable[[], Any] = partial(signal.signal, number, signal.signal(number, self._interrupt))
                config.add_cleanup(restore)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if not self._closing:  # a second Ctrl-C must not interrupt the writing of the reports
            self._interruption = f"the run was interrupted by {signal.Signals(number).name}"
            raise KeyboardInterrupt(self._interruption)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interruption = self._interruption or exit_reason(excinfo)

    @pytest.hookimpl(wrapper=True, trylast=True)  # inside the terminal's wrapper, which then prints the summary
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        self._closing = True
        try:
            return (yield)
        finally:
            if exitstatus != pytest.ExitCode.USAGE_ERROR:
                self._recorder.close(self._why_it_ended(session, exitstatus), self._final_problems)
                self._set_exit_status(session)

    def _why_it_ended(self, session: pytest.Session, exitstatus: int) -> str:
        if exitstatus == pytest.ExitCode.INTERNAL_ERROR:
            self._recorder.store.problem("pytest met an internal error: see its output.")
            return "pytest met an internal error"
        interrupted = "the run was interrupted" if exitstatus == pytest.ExitCode.INTERRUPTED else ""
        return self._interruption or str(session.shouldfail or session.shouldstop or interrupted)

    def _set_exit_status(self, session: pytest.Session) -> None:
        run = self._recorder.store.run
        nothing_selected = (
            not run.selected and len(run.problems) == 1 and run.finished and not self._recorder.store.stop_reason
        )
        if session.exitstatus == pytest.ExitCode.OK or (
            session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and not nothing_selected
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED if run.failed else pytest.ExitCode.OK
