"""Connects xdist's events to our scheduler. `private_names.py` lists what this relies on."""

import contextlib
import math
import os
import queue
import time
from collections.abc import Callable
from typing import Any

import execnet
import msgspec
import pytest
from xdist.dsession import DSession
from xdist.workermanage import WorkerController as Node

from pytest_npu.machines.remote import MachineLost
from pytest_npu.machines.worker_group import WorkerGroup
from pytest_npu.scheduling import messages
from pytest_npu.scheduling.scheduler import Scheduler
from pytest_npu.session.recorder import ResultRecorder
from pytest_npu.workers import process_setup
from pytest_npu.workers.gateways import CONNECTION_ERRORS, Gateways

_TICK_SECONDS = 0.1


class XdistSession(DSession):
    """Replaces xdist's session. xdist still starts the workers, and carries their reports, warnings and events.

    xdist's own session has a fixed set of equal workers, and gives each report to pytest at once. Here the scheduler
    starts and replaces workers, and a report waits until reruns and expectations have decided its outcome.
    """

    def __init__(
        self,
        config: pytest.Config,
        gateways: Gateways,
        first_workers: list[tuple[WorkerGroup, int]],
        recorder: ResultRecorder,
        on_tick: Callable[[], None],
    ) -> None:
        for name in ("dsession", "terminaldistreporter"):
            config.pluginmanager.unregister(name=name)
        super().__init__(config)
        config.pluginmanager.unregister(name="terminaldistreporter")  # it would redraw its line for each new worker
        config.pluginmanager.register(self, "dsession")
        self.terminal, self.nodemanager, self.shouldstop = None, gateways.manager, False
        self.sched = self._scheduler = Scheduler(config, self, first_workers, recorder)
        self._gateways, self._first_workers, self._store, self._on_tick = (
            gateways,
            first_workers,
            recorder.store,
            on_tick,
        )
        self._channels: dict[Node, execnet.Channel] = {}
        self._next_tick = 0.0

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = self._pytest_session = session

    @pytest.hookimpl
    def pytest_runtestloop(self) -> bool:
        specs = [self._gateways.worker_spec(f"gw{at}", group) for at, (group, _) in enumerate(self._first_workers)]
        self._gateways.manager.specs = specs  # xdist tells each worker how many there are
        self.config.hook.pytest_xdist_setupnodes(config=self.config, specs=specs)
        self._scheduler.start()
        while not self._scheduler.tests_finished:
            if time.monotonic() >= self._next_tick:  # through the queue, so that earlier messages are read first
                self._next_tick = math.inf
                self.queue.put(("npu_tick", {}))
            try:
                event, arguments = self.queue.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                continue
            getattr(self, f"worker_{event}")(**arguments)
        session = self._pytest_session
        if session.shouldfail and not self.shouldstop:
            raise session.Failed(session.shouldfail)
        if self.is_stopping():
            raise session.Interrupted(session.shouldstop or self.shouldstop)
        return True

    @pytest.hookimpl
    def pytest_sessionfinish(self) -> None:
        self._scheduler.end_all_workers()

    # The scheduler's Transport.

    def start_worker(self, name: str, group: WorkerGroup, env: dict[str, str], config: messages.WorkerConfig) -> Node:
        self._starting = group, env, config  # for the two hooks below, which xdist calls from setup_node
        spec = self._gateways.worker_spec(name, group)
        spec.python = config.launcher or spec.python
        try:
            return self._gateways.manager.setup_node(spec, self.queue.put)
        except CONNECTION_ERRORS as error:
            raise MachineLost(f"cannot start a worker: {error}") from error

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_newgateway(self, gateway: execnet.Gateway) -> None:
        group, environment, _ = self._starting
        channel = gateway.remote_exec(process_setup.set_up)
        channel.send((environment, self._gateways.directories(group, os.fspath(self.config.invocation_params.dir))))
        group.monitor.watch(gateway.id, channel.receive())
        channel.waitclose()

    @pytest.hookimpl
    def pytest_configure_node(self, node: Node) -> None:
        group, _, config = self._starting
        channel = self._channels[node] = node.gateway.newchannel()
        channel.setcallback(lambda data: self.queue.put(("npu_message", {"node": node, "data": data})), endmarker=None)
        node.workerinput["npu"] = channel, config.encode()
        if group.via:
            node.gateway.spec.popen = None  # or xdist would give it this machine's sys.path

    def send(self, node: Node, message: messages.ToWorker) -> None:
        with contextlib.suppress(OSError):  # the worker is dead, and an event will say so
            self._channels[node].send(message.encode())

    def forget(self, node: Node, cause: str) -> None:
        if not hasattr(node, "workeroutput"):
            self.config.hook.pytest_testnodedown(node=node, error=cause)
        del self._channels[node]
        self._gateways.forget(node.gateway)

    def wait_for_sessions(self, nodes: list[Node], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not all(hasattr(node, "workeroutput") for node in nodes) and time.monotonic() < deadline:
            time.sleep(0.02)

    def has_unread_events(self) -> bool:
        return not self.queue.empty()

    def is_stopping(self) -> bool:
        return bool(self._pytest_session.shouldfail or self._pytest_session.shouldstop or self.shouldstop)

    def stop(self, reason: str) -> None:
        self._pytest_session.shouldstop = self._pytest_session.shouldstop or reason

    # Events. xdist's handlers serve the others.

    def worker_npu_tick(self) -> None:
        self._scheduler.check_workers()
        self._on_tick()
        self._next_tick = time.monotonic() + _TICK_SECONDS

    def worker_npu_message(self, node: Node, data: Any) -> None:
        if data is not None:
            self._scheduler.on_message(node, msgspec.convert(data, messages.ToController, builtin_types=(bytes,)))
        elif node in self._channels and hasattr(node, "workeroutput"):
            # Not at the end of its session: execnet interrupts a process that is still busy five seconds after this.
            with contextlib.suppress(*CONNECTION_ERRORS):
                node.gateway.exit()

    def worker_collectionfinish(self, node: Node, *args: Any, **kwargs: Any) -> None:
        super().worker_collectionfinish(node, *args, **kwargs)
        earlier = self._store.earlier_results  # pytest's percentage counts only the tests of this run
        self._pytest_session.testscollected = max(self._pytest_session.testscollected - len(earlier), 0)

    def worker_testreport(self, node: Node, rep: pytest.TestReport) -> None:
        rep.node = node  # type: ignore[attr-defined]  # as xdist does, for other plugins
        self._scheduler.on_report(node, rep)

    def worker_workerfinished(self, node: Node) -> None:
        self.config.hook.pytest_testnodedown(node=node, error=None)
        self._scheduler.on_session_end(node, node.workeroutput)

    def worker_errordown(self, node: Node, error: object | None) -> None:
        self._scheduler.remove_node(node, "" if isinstance(error, str) else str(error))

    def worker_internal_error(self, node: Node, formatted_error: str) -> None:
        self._scheduler.remove_node(node, formatted_error)
