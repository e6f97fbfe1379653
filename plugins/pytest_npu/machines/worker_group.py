"""The places where workers can be started: this machine, and each host of xdist's --tx."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import execnet

from npu_conformance.errors import SetupError
from pytest_npu.machines.card_slots import CardSlots
from pytest_npu.machines.machine import MachineInfo
from pytest_npu.machines.process_monitor import ProcessMonitor

_ANSWER_SECONDS = 900  # a first survey and a build of the simulator take minutes on a busy host


class MachineLost(Exception):
    pass


@dataclass(frozen=True)
class Route:
    """How to start a process somewhere."""

    address: str  # equal for all routes to one machine
    remote: str | None  # the spec of the gateway that is the workers' parent there
    extras: str = ""  # what --tx says of each worker: python, nice, env
    chdir: str | None = None


@dataclass(eq=False)
class WorkerGroup:
    route: Route
    agent: ProcessMonitor
    description: MachineInfo
    seats: CardSlots
    limit: int  # on the number of its workers
    neighbours: int = 1  # workers on the machine, those of other sites included
    via: str | None = None


class RemoteMonitor:
    """An `ProcessMonitor` on the other side of a gateway."""

    def __init__(self, gateway: execnet.Gateway, *arguments: Any) -> None:
        self._channel = gateway.remote_exec("from pytest_npu.machines.process_monitor import serve; serve(channel)")
        self._lost: MachineLost | None = None
        self._call("start", *arguments)

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        if self._lost:
            raise self._lost
        try:
            self._channel.send((method, arguments))
            succeeded, answer = self._channel.receive(_ANSWER_SECONDS if method in ("describe", "prepare") else 60)
        except (OSError, EOFError, execnet.RemoteError, execnet.TimeoutError) as error:
            self._lost = MachineLost(str(error).strip().rpartition("\n")[2] or "the connection was closed")
            raise self._lost from error
        except KeyboardInterrupt:
            self._lost = MachineLost("interrupted")  # its answer would be taken for the next call's
            raise
        if not succeeded:
            raise SetupError(answer)
        return answer
