"""The plugin inside an xdist worker."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import sys
import time
import warnings
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from npu_conformance.errors import OptionError, SetupError, first_line
from npu_reports import json_codec
from npu_reports.utils.text import bounded
from pytest_npu.collection.item_info import DISTRIBUTION, LISTED, info_of
from pytest_npu.execution import device as runtime
from pytest_npu.execution.runner import ItemRunner
from pytest_npu.execution.timeout import Timer
from pytest_npu.machines import process_monitor as agent
from pytest_npu.pytest_internals import capture_stderr_in
from pytest_npu.settings import npu_settings
from pytest_npu.workers import xdist_internals
from pytest_npu.workers.memory_growth import MemoryGrowth


class Worker(Timer):
    """Its timer is kept by the controller, which a hang that holds the GIL cannot stop."""

    def __init__(self, config: pytest.Config) -> None:
        workerinput = config.workerinput  # type: ignore[attr-defined]
        self._config = config
        self._given = workerinput.pop(xdist_internals.INPUT_KEY)
        self._channel = self._given["channel"]
        self._runtime = runtime.DeviceContext(runtime.DeviceConfig(**self._given["binding"]), self)
        self._execution = ItemRunner(self._runtime)
        self._deadline: float | None = None
        self._growth = MemoryGrowth()
        folder, name = self._runtime.binding.folder or "", workerinput["workerid"]
        self._stack = open(agent.stack_file(folder, name), "w")  # noqa: SIM115  (for as long as the process lives)
        capture_stderr_in(config, os.fspath(agent.stderr_file(folder, name)))
        config.stash[DISTRIBUTION] = self._given["distribution"]
        config.option.maxfail = 0  # only the controller knows which failures count
        config.option.xmlpath = None
        if self._given["remote"]:
            config.option.basetemp = os.path.join(folder, f"{name}-tmp")
        config.pluginmanager.register(self._execution)
        xdist_internals.run_without_lookahead(config, self._run)

    def restart(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds if seconds else None
        self._send("timer", seconds=seconds)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        left = max(self._deadline - time.monotonic(), 0.001) if self._deadline else 0
        self.restart(0)
        try:
            yield
        finally:
            self.restart(left)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        faulthandler.enable(self._stack)
        faulthandler.register(agent.STACK_SIGNAL, self._stack)
        # A worker with a bad card still collects, so that the run can say which tests it did not reach.
        try:
            self._runtime.start()

            from npu_conformance.targets.health import probe

            found = probe(self._runtime.target, self._runtime.devices)
            faults = {self._runtime.cards[position]: fault for position, fault in found.items()}
        except Exception as error:
            if isinstance(error, OptionError):
                self._send("usage-error", text=str(error))
            fault = str(error) if isinstance(error, SetupError) else first_line(error)
            faults = dict.fromkeys(self._runtime.cards, fault)
        self._runtime.attach(self._config)
        self._send("probed", faults=faults)

    @pytest.hookimpl(tryfirst=True)  # before xdist says that collection has ended
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = session.items
        try:
            # pytest calls this on its way out too. An empty collection must not reach the controller before the cause.
            if isinstance(cause := sys.exc_info()[1], pytest.UsageError):
                raise cause
            runtime.check_backends_exist(npu_settings(self._config).backends)
            rows = (
                [tuple(vars(info_of(item)).values()) for item in session.items] if self._given["wants_plans"] else None
            )
        except (SetupError, pytest.UsageError) as error:
            self._send("usage-error", text="\n".join(map(str, error.args)))
        else:
            if rows is not None:
                self._send("plans", rows=rows)

    def _run(self, index: int) -> None:
        item = self._items[index]
        item.stash[LISTED] = self._channel.receive()
        self._config.hook.pytest_runtest_protocol(item=item, nextitem=None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        result, reports = self._execution.run(item, self._ask_what_follows)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        self._send(
            "result",
            result=json_codec.from_result(result),
            repro=self._execution.repro,
            device_lost=self._execution.device_lost,
        )
        return True

    def _ask_what_follows(self) -> pytest.Item | None:
        """Asked as late as can be, so that a slow test holds no other one hostage."""
        report = self._execution.last_report
        so_far = f"Before its teardown, the test had {report.outcome if report else 'begun'}."
        if report:
            so_far = f"{so_far}\n{bounded(report.longreprtext, 4000)}\n{report.capstderr[-2000:]}".strip()
        self._send("teardown", so_far=so_far, outgrown=self._growth.is_excessive_after_test())
        index = self._channel.receive()
        return None if index is None else self._items[index]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_to_serializable(self) -> Generator[None, object, object]:
        return _sendable((yield))

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """The controller would import the warning's class, and torch with it."""
        category = warning_message.category
        if category.__module__.partition(".")[0] not in ("builtins", "pytest", "_pytest"):
            warning_message.message = Warning(f"{category.__name__}: {warning_message.message}")
            warning_message.category = Warning

    def _send(self, kind: str, /, **fields: Any) -> None:
        self._channel.send((kind, _sendable(fields)))


def _sendable(value: Any) -> Any:
    """execnet carries exact built-in types only, and one torch.dtype in a report would end the run."""
    if value is None or type(value) in (bool, int, float, bytes):
        return value
    if isinstance(value, dict):
        return {_sendable(key): _sendable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(_sendable, value))
    return str(value).encode(errors="backslashreplace").decode()
