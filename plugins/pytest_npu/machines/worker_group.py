"""Where workers can be started: on this machine, and on each host of xdist's --tx."""

from dataclasses import dataclass

from pytest_npu.machines.card_slots import CardSlots
from pytest_npu.machines.fork_server import ForkServer
from pytest_npu.machines.machine import MachineInfo
from pytest_npu.machines.process_monitor import ProcessMonitor
from pytest_npu.machines.remote import RemoteMonitor


@dataclass(frozen=True)
class Route:
    """How to start a process on a machine."""

    address: str  # equal for all routes to one machine
    remote: str | None  # the spec of the gateway that is the workers' parent there
    extras: str = ""  # what --tx says of each worker: python, nice, env
    chdir: str | None = None


@dataclass(eq=False)
class WorkerGroup:
    """The workers that are started by one route. Groups on the same machine share their `slots`."""

    route: Route
    monitor: ProcessMonitor | RemoteMonitor
    machine: MachineInfo
    slots: CardSlots
    limit: int  # on the number of its workers
    workers_on_machine: int = 1  # those of other groups included
    via: str | None = None  # the id of the remote gateway
    forks: ForkServer | None = None  # only for workers that use the controller's Python and environment
