"""The execnet gateways of a run, from xdist's -n, --tx and --px."""

import contextlib

import execnet
import pytest
from xdist.workermanage import NodeManager, parse_tx_spec_config

from pytest_npu.machines.remote import MachineLost
from pytest_npu.machines.worker_group import Route, WorkerGroup

CONNECTION_ERRORS = (OSError, EOFError, execnet.RemoteError, execnet.HostNotFound)


class Gateways:
    """Holds one long-lived gateway for each remote host. Its workers are children of it, so they can be replaced."""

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
            try:
                # Threads, because it serves the monitor and every worker's pipe at once.
                spec = f"popen//{remote}" if remote.startswith("via=") else remote
                spec += f"//execmodel=thread//id=host{len(self._connected)}"
                self._connected[remote] = self.manager.group.makegateway(spec)
            except CONNECTION_ERRORS as error:
                raise MachineLost(f"cannot connect: {error}") from error
        return self._connected[remote]

    def worker_spec(self, name: str, group: WorkerGroup) -> execnet.XSpec:
        via = f"via={group.via}" if group.via else ""
        chdir = f"chdir={group.route.chdir}" if self._syncs and group.route.chdir else ""
        parts = ["popen", "execmodel=main_thread_only", f"id={name}", group.route.extras, via, chdir]
        return execnet.XSpec("//".join(filter(None, parts)))

    def directories(self, group: WorkerGroup, here: str) -> list[str]:
        """Where a worker is to run: the first of these that its host has."""
        return [] if self._syncs else [directory for directory in (group.route.chdir, here) if directory]

    def forget(self, gateway: execnet.Gateway) -> None:
        """Drop the gateway of a dead worker. execnet would keep its pipes open, and wait for it at the end."""
        for gateways in (self.manager.group._gateways, self.manager.group._gateways_to_join):
            if gateway in gateways:
                gateways.remove(gateway)

    def close(self) -> None:
        with contextlib.suppress(*CONNECTION_ERRORS):
            self.manager.group.terminate(2)
