"""Owns every use of xdist's and execnet's private names.

xdist starts the workers, carries commands and reports, and runs the event loop. Two of its habits are changed. A worker
runs a test as soon as it has it, without waiting for the next one. And the scheduler decides what follows a worker's
end, in place of xdist's restart limit.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import execnet
import pytest
from xdist.dsession import DSession
from xdist.workermanage import NodeManager, WorkerController, parse_tx_spec_config

from pytest_npu.machines.worker_group import MachineLost, Route, WorkerGroup
from pytest_npu.workers import process_setup

if TYPE_CHECKING:
    from pytest_npu.scheduling.scheduler import Scheduler

Node: TypeAlias = WorkerController
INPUT_KEY = "npu"
_TICK_SECONDS = 0.1
_CONNECTION_ERRORS = (OSError, EOFError, execnet.RemoteError, execnet.HostNotFound)


class Gateways:
    """A worker on another host is a child of one lasting gateway there, so that it can be replaced like any other."""

    def __init__(self, config: pytest.Config) -> None:
        specs = [execnet.XSpec(text) for text in parse_tx_spec_config(config)]
        self._syncs = bool(config.getoption("rsyncdir", None) or config.getini("rsyncdirs"))
        self.manager = NodeManager(config, specs=specs if self._syncs else ["popen"])
        self._proxies = {execnet.XSpec(text).id: execnet.XSpec(text) for text in config.getoption("px", None) or ()}
        self.routes = [self._route(spec) for spec in specs]
        self._connected: dict[str, execnet.Gateway] = {}

    def _route(self, spec: execnet.XSpec) -> Route:
        reach = self._proxies.get(spec.via, spec)
        extras = [f"{key}={getattr(spec, key)}" for key in ("python", "nice") if getattr(spec, key)]
        extras += [f"env:{name}={value}" for name, value in spec.env.items()]
        if not (reach.ssh or reach.socket or reach.vagrant_ssh):
            return Route("local", None, "//".join(extras), spec.chdir)
        keys = ("ssh", "ssh_config", "vagrant_ssh", "socket", "installvia", "python")
        parts = [f"{key}={getattr(reach, key)}" for key in keys if getattr(reach, key)]
        parts += [extra for extra in extras if extra.startswith("env:")]  # the survey must see what the workers see
        address = reach.socket.rpartition(":")[0] if reach.socket else str(reach.ssh or reach.vagrant_ssh).split()[-1]
        chdir = spec.chdir or ("pyexecnetcache" if self._syncs else None)
        remote = f"via={spec.via}" if spec.via else "//".join(parts)
        return Route(address.rpartition("@")[2], remote, "//".join(extras), chdir)

    def connect(self, remote: str) -> execnet.Gateway:
        if remote not in self._connected:
            group = self.manager.group
            try:
                # Threads, because it serves the agent and every worker's pipe at once.
                spec = f"popen//{remote}" if remote.startswith("via=") else remote
                self._connected[remote] = group.makegateway(f"{spec}//execmodel=thread//id=host{len(self._connected)}")
            except _CONNECTION_ERRORS as error:
                raise MachineLost(f"cannot connect: {error}") from error
        return self._connected[remote]

    def worker_spec(self, name: str, site: WorkerGroup) -> execnet.XSpec:
        parts = ["popen", "execmodel=main_thread_only", f"id={name}", site.route.extras]
        parts += [f"via={site.via}"] * bool(site.via) + [f"chdir={site.route.chdir}"] * self._syncs
        return execnet.XSpec("//".join(part for part in parts if part and part != "chdir=None"))

    def directories(self, site: WorkerGroup, here: str) -> list[str]:
        """Where a worker is to run: the first of these that its host has."""
        return [] if self._syncs else [directory for directory in (site.route.chdir, here) if directory]

    def close(self) -> None:
        with contextlib.suppress(*_CONNECTION_ERRORS):
            self.manager.group.terminate(2)


class Session(DSession):
    scheduler: Scheduler

    @classmethod
    def replacing_stock(cls, config: pytest.Config, gateways: Gateways) -> Session:
        plugins = config.pluginmanager
        plugins.unregister(name="dsession")
        plugins.unregister(name="terminaldistreporter")
        session = cls(config, gateways)
        # Its status line is for a fixed set of workers, and would be redrawn for each replacement.
        plugins.unregister(name="terminaldistreporter")
        session.terminal = None
        plugins.register(session, "dsession")
        return session

    def __init__(self, config: pytest.Config, gateways: Gateways) -> None:
        super().__init__(config)
        self._gateways = gateways
        self._tick_handled = threading.Event()
        self._over = threading.Event()
        self._input: dict[str, Any] = {}

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        self.nodemanager = self._gateways.manager

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> Scheduler:
        return self.scheduler

    @pytest.hookimpl
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        threading.Thread(target=self._tick, daemon=True).start()
        try:
            self.scheduler.begin(session)
            super().pytest_runtestloop()
        finally:
            self._over.set()
            self._tick_handled.set()
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True

    @pytest.hookimpl
    def pytest_sessionfinish(self) -> None:
        self.scheduler.end_all_workers()

    def announce_workers(self, sites: list[WorkerGroup]) -> None:
        specs = [self._gateways.worker_spec(f"gw{number}", site) for number, site in enumerate(sites)]
        self._gateways.manager.specs = specs  # its length is what workers are told their number is
        self.config.hook.pytest_xdist_setupnodes(config=self.config, specs=specs)

    def start_worker(self, name: str, site: WorkerGroup, environment: dict[str, str], given: dict[str, Any]) -> Node:
        manager = self._gateways.manager
        self._input = {"site": site, "environment": environment, "given": given}
        try:
            node = manager.setup_node(self._gateways.worker_spec(name, site), self.queue.put)
        except _CONNECTION_ERRORS as error:
            raise MachineLost(f"cannot start a worker: {error}") from error
        self._active_nodes.add(node)
        return node

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_newgateway(self, gateway: execnet.Gateway) -> None:
        site = self._input["site"]
        channel = gateway.remote_exec(process_setup.bind)
        here = os.fspath(self.config.invocation_params.dir)
        channel.send((self._input["environment"], self._gateways.directories(site, here)))
        site.agent.watch(gateway.id, channel.receive())
        channel.waitclose()

    @pytest.hookimpl
    def pytest_configure_node(self, node: Node) -> None:
        channel = node.npu_channel = node.gateway.newchannel()
        channel.setcallback(lambda message: self.queue.put(("npu_message", {"node": node, "message": message})))
        node.workerinput[INPUT_KEY] = {**self._input["given"], "channel": channel}
        if self._input["site"].via:
            node.gateway.spec.popen = None  # or xdist would give it this machine's sys.path

    def run(self, node: Node, index: int) -> None:
        with contextlib.suppress(OSError):  # its death is on the way to the scheduler
            node.send_runtest_some([index])

    def tell(self, node: Node, value: object) -> None:
        with contextlib.suppress(OSError):
            node.npu_channel.send(value)

    def hang_up(self, node: Node) -> None:
        with contextlib.suppress(*_CONNECTION_ERRORS):
            node.gateway.exit()

    def is_caught_up(self) -> bool:
        """False while a worker's answer may still be waiting in the queue."""
        return self.queue.empty()

    def wait_for_session_ends(self, nodes: list[Node], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not all(node._down for node in nodes) and time.monotonic() < deadline:
            time.sleep(0.02)

    def forget(self, node: Node, error: str | None) -> None:
        """The worker's process is gone."""
        if not hasattr(node, "workeroutput"):
            self.config.hook.pytest_testnodedown(node=node, error=error or "stopped")
        self._active_nodes.discard(node)
        # Left in the group, a dead gateway would be waited for at the end, and kept until then.
        group = self._gateways.manager.group
        for gateways in (group._gateways, group._gateways_to_join):
            if node.gateway in gateways:
                gateways.remove(node.gateway)

    def _tick(self) -> None:
        while not self._over.wait(_TICK_SECONDS):
            self._tick_handled.clear()
            self.queue.put(("npu_tick", {}))
            self._tick_handled.wait()

    # xdist's loop calls worker_<event> for each event in its queue.

    def worker_npu_tick(self) -> None:
        self._tick_handled.set()
        self.scheduler.tick()

    def worker_npu_message(self, node: Node, message: tuple[str, dict[str, Any]]) -> None:
        self.scheduler.on_message(node, *message)

    def worker_testreport(self, node: Node, rep: pytest.TestReport) -> None:
        rep.node = node  # type: ignore[attr-defined]
        self.scheduler.on_report(node, rep)

    def worker_workerfinished(self, node: Node) -> None:
        self.config.hook.pytest_testnodedown(node=node, error=None)
        self.scheduler.on_session_end(node, node.workeroutput)

    def worker_errordown(self, node: Node, error: object) -> None:
        self.scheduler.on_death(node, "" if isinstance(error, str) else str(error))

    def worker_internal_error(self, node: Node, formatted_error: str) -> None:
        self.scheduler.on_death(node, formatted_error)


def run_without_lookahead(config: pytest.Config, run: Callable[[int], None]) -> None:
    """Make this worker call `run` with each index as it arrives."""
    plugins = config.pluginmanager.get_plugins()
    interactor: Any = next(plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor")

    def run_one_test() -> None:
        index = interactor.item_index = interactor.nextitem_index
        run(index)
        interactor.sendevent("runtest_protocol_complete", item_index=index, duration=0)
        interactor.nextitem_index = interactor.torun.get()

    interactor.run_one_test = run_one_test
