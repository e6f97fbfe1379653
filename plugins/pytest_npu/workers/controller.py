"""Sets up a run with workers: finds the machines, decides how many workers each gets, and starts the scheduler."""

import contextlib
import copy
import os
from collections import Counter
from collections.abc import Callable

import pytest

from npu_conformance.errors import SetupError
from npu_reports.utils.text import counted
from pytest_npu.machines.card_slots import CardSlots
from pytest_npu.machines.process_monitor import ProcessMonitor
from pytest_npu.machines.remote import MachineLost, RemoteMonitor
from pytest_npu.machines.worker_group import Route, WorkerGroup
from pytest_npu.session.recorder import ResultRecorder
from pytest_npu.settings import npu_settings
from pytest_npu.workers.gateways import Gateways
from pytest_npu.workers.xdist_session import XdistSession


class Controller:
    """Holds the connection to each machine for the whole run, and the card on which each first worker starts."""

    def __init__(self, config: pytest.Config, every_card: bool) -> None:
        if config.option.dist == "each":
            raise SetupError("--dist=each runs each test many times, and a report has one result for it. Leave it out.")
        self._config = config
        self._settings = npu_settings(config)
        self._gateways = Gateways(config)
        config.add_cleanup(self._close)
        self._groups: list[WorkerGroup] = []
        self._slots: dict[str, CardSlots] = {}
        for route, workers in Counter(self._gateways.routes).items():
            try:
                self._groups.append(self._open(route, workers))
            except (MachineLost, SetupError) as error:
                raise SetupError(f"{route.remote}: {error}" if route.remote else str(error)) from error
        self.machines = [group.machine for group in self._groups]
        self._count_workers(every_card)
        self._first_workers = self._assign_cards()

    def describe_workers(self) -> str:
        places = [
            f"gw{number} on " + (f"{group.route.address} " if group.route.remote else "") + f"card {card}"
            for number, (group, card) in enumerate(self._first_workers)
        ]
        has_idle_cards = sum(len(machine.cards) for machine in self.machines) > len(places) == 1
        return ", ".join(places) + (" (-n auto would use every card)" if has_idle_cards else "")

    def start(self, recorder: ResultRecorder, on_tick: Callable[[], None]) -> None:
        for group in self._groups:
            try:
                group.monitor.prepare()
            except MachineLost as error:
                raise SetupError(f"{group.route.remote}: {error}") from error
        XdistSession(self._config, self._gateways, self._first_workers, recorder, on_tick)

    def final_problems(self) -> list[str]:
        """The problems that every machine has: a planted fault needs to fire on only one."""
        found = []
        for group in self._groups:
            with contextlib.suppress(MachineLost):
                found.append(group.monitor.final_problems())
        return [problem for problem in found[0] if all(problem in others for others in found)] if found else []

    def _open(self, route: Route, workers: int) -> WorkerGroup:
        settings, gateway = self._settings, self._gateways.connect(route.remote) if route.remote else None
        arguments = settings.target, settings.simulator
        monitor = RemoteMonitor(gateway, *arguments) if gateway else ProcessMonitor(*arguments)
        try:
            machine = monitor.describe(list(settings.cards), settings.workers_per_card, list(settings.backends))
        except SetupError:
            monitor.close()
            raise
        slots = self._slots.setdefault(route.address, CardSlots(machine.workers_per_card))
        forks = monitor.forks if isinstance(monitor, ProcessMonitor) and not route.extras else None
        return WorkerGroup(route, monitor, machine, slots, workers, via=gateway.id if gateway else None, forks=forks)

    def _count_workers(self, every_card: bool) -> None:
        option = self._config.option
        for group in self._groups if every_card and "PYTEST_XDIST_AUTO_NUM_WORKERS" not in os.environ else ():
            if group.machine.needs_pinning or self._settings.workers_per_card != 1:  # `cpu` keeps xdist's count
                group.limit = len(group.machine.cards) * group.slots.per_card
            group.limit = option.numprocesses = min(group.limit, option.maxprocesses or group.limit)
        for group in self._groups:
            group.workers_on_machine = sum(other.limit for other in self._groups if other.slots is group.slots)
            if not group.machine.needs_pinning:
                group.slots.per_card = group.workers_on_machine

    def _assign_cards(self) -> list[tuple[WorkerGroup, int]]:
        slots, assigned = copy.deepcopy(self._slots), []
        for group in self._groups:
            for _ in range(group.limit):
                if (cards := slots[group.route.address].find(group.machine.cards, 1)) is None:
                    raise SetupError(_too_many(group))
                slots[group.route.address].take(cards)
                assigned.append((group, cards[0]))
        return assigned

    def _close(self) -> None:
        for group in self._groups:
            with contextlib.suppress(MachineLost):
                group.monitor.close()
        self._gateways.close()


def _too_many(group: WorkerGroup) -> str:
    cards, where = len(group.machine.cards), f" on {group.route.address}" if group.route.remote else ""
    return (
        f"Too many workers: {group.workers_on_machine} were asked for{where}, and {counted(cards, 'card')} with "
        f"{counted(group.slots.per_card, 'worker')} each can take {cards * group.slots.per_card}. "
        f"Ask for fewer, or pass --npu-workers-per-card={-(-group.workers_on_machine // cards)}."
    )
