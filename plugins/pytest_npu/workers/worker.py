"""The plugin inside an xdist worker."""

import contextlib
import faulthandler
import os
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any

import msgspec
import pytest

from npu_conformance.errors import OptionError, SetupError, first_line
from npu_reports.records import Result
from npu_reports.utils.text import bounded
from pytest_npu import activation
from pytest_npu.collection.item_info import DISTRIBUTION, LISTED, info_of
from pytest_npu.collection.sources import describe_collection
from pytest_npu.execution.device import DeviceContext, check_backends_exist
from pytest_npu.execution.process_exit import exit_reason
from pytest_npu.execution.runner import ItemRunner
from pytest_npu.execution.timeout import Timer
from pytest_npu.machines.process_monitor import STACK_SIGNAL, stack_file, stderr_file
from pytest_npu.pytest_internals import capture_stderr_in
from pytest_npu.scheduling import messages
from pytest_npu.settings import npu_settings
from pytest_npu.workers.memory_growth import MemoryGrowth

_RESULT = pytest.StashKey[Result]()


class _ControllerTimer(Timer):
    """The controller enforces the limit, so it also works for a hang that holds the GIL."""

    def __init__(self, send: Callable[[messages.ToController], None]) -> None:
        self._send = send
        self._deadline: float | None = None

    def _count_down(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds if seconds else None
        self._send(messages.TimerRestarted(seconds))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        left = max(self._deadline - time.monotonic(), 0.001) if self._deadline else 0
        self._count_down(0)
        try:
            yield
        finally:
            self._count_down(left)


class Worker:
    """Starts the device, then runs each test that the controller names. It holds the channel to the controller."""

    def __init__(self, config: pytest.Config) -> None:
        workerinput = config.workerinput  # type: ignore[attr-defined]
        self._channel, given = workerinput.pop("npu")
        self._given = msgspec.convert(given, messages.WorkerConfig)
        self._context = DeviceContext(self._given.device, _ControllerTimer(self._send))
        self._runner = ItemRunner(self._context)
        self._growth = MemoryGrowth()
        folder, name = self._given.device.folder or "", workerinput["workerid"]
        self._stack = open(stack_file(folder, name), "w")  # noqa: SIM115  (for as long as the process lives)
        capture_stderr_in(config, stderr_file(folder, name))
        config.stash[DISTRIBUTION] = self._given.distribution
        config.option.maxfail = 0  # only the controller knows which failures count
        config.option.xmlpath = None
        if self._given.remote:
            config.option.basetemp = os.path.join(folder, f"{name}-tmp")
        config.pluginmanager.register(self._runner)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        faulthandler.enable(self._stack)
        faulthandler.register(STACK_SIGNAL, self._stack)
        time.sleep(self._given.start_delay)
        is_unchanged = os.environ == session.config.stash.get(activation.FIRST_ENVIRONMENT, None)
        import_path = list(sys.path) if is_unchanged and "torch" not in sys.modules else None
        # A worker with a bad card still collects, so that the run can say which tests it did not reach.
        try:
            self._context.start()
            faults = self._context.probe()
        except Exception as error:
            if isinstance(error, OptionError):
                self._send(messages.BadUsage(str(error)))
            faults = dict.fromkeys(
                self._context.cards, str(error) if isinstance(error, SetupError) else first_line(error)
            )
        self._context.attach(session.config)
        self._send(messages.CardsProbed(faults, import_path))

    @pytest.hookimpl(tryfirst=True)  # before xdist says that collection has ended
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        try:
            # pytest also calls this hook after a usage error, which must reach the controller before the empty list.
            if isinstance(cause := sys.exc_info()[1], pytest.UsageError):
                raise cause
            check_backends_exist(npu_settings(session.config).backends)
            if self._given.sends_tests:
                self._send(messages.TestsCollected(list(map(info_of, session.items)), describe_collection(session)))
        except (SetupError, pytest.UsageError) as error:
            self._send(messages.BadUsage("\n".join(map(str, error.args))))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Replaces xdist's loop, which starts a test only after it has received the next one."""
        plugins = session.config.pluginmanager.get_plugins()
        interactor: Any = next(plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor")
        while not (session.shouldfail or session.shouldstop) and isinstance(order := self._receive(), messages.RunTest):
            item = session.items[order.index]
            interactor.item_index, item.stash[LISTED] = order.index, order.listed  # xdist labels each report with it
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            self._send(messages.TestFinished(item.stash[_RESULT], self._runner.repro, self._runner.device_lost))
            del item.stash[_RESULT]
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        item.stash[_RESULT], reports = self._runner.run(item, self._ask_for_next_test)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        return True

    def _ask_for_next_test(self) -> pytest.Item | None:
        """Asked only at teardown, so that a slow test does not delay the next test."""
        report = self._runner.last_report
        state = f"Before its teardown, the test had {report.outcome if report else 'begun'}."
        if report:
            state = f"{state}\n{bounded(report.longreprtext, 4000)}\n{report.capstderr[-2000:]}".strip()
        self._send(messages.TeardownStarted(state, self._growth.is_excessive_after_test()))
        answer = self._receive()
        assert isinstance(answer, messages.NextTest)
        return None if answer.index is None else self._session.items[answer.index]

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if reason := exit_reason(excinfo):
            self._session.shouldstop = reason  # xdist sends it to the controller

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_to_serializable(self) -> Generator[None, object, object]:
        return messages.sendable((yield))

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """Replace the warning's class. The controller would import it, and torch with it."""
        category = warning_message.category
        if category.__module__.partition(".")[0] not in ("builtins", "pytest", "_pytest"):
            warning_message.message = Warning(f"{category.__name__}: {warning_message.message}")
            warning_message.category = Warning

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_unconfigure(self) -> Generator[None]:
        try:
            return (yield)
        finally:
            self._channel.close()  # the controller now ends this process

    def _send(self, message: messages.ToController) -> None:
        self._channel.send(message.encode())

    def _receive(self) -> messages.ToWorker:
        return msgspec.convert(self._channel.receive(), messages.ToWorker)
