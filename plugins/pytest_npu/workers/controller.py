"""Sets up a run with workers: finds the hosts, decides how many workers each gets, and hands over to xdist."""

from __future__ import annotations

import contextlib
import copy
import os
from collections import Counter
from typing import cast

import pytest

from npu_conformance.errors import SetupError
from npu_reports.utils.text import counted
from pytest_npu.machines.card_slots import CardSlots
from pytest_npu.machines.machine import MachineInfo
from pytest_npu.machines.process_monitor import ProcessMonitor
from pytest_npu.machines.worker_group import MachineLost, RemoteMonitor, Route, WorkerGroup
from pytest_npu.scheduling.scheduler import Scheduler
from pytest_npu.session.recorder import ResultRecorder
from pytest_npu.settings import npu_settings
from pytest_npu.terminal.progress import Progress
from pytest_npu.workers import xdist_internals


class Controller:
    def __init__(self, config: pytest.Config, every_card: bool) -> None:
        if config.option.dist == "each":
            raise SetupError("--dist=each runs each test many times, and a report has one result for it. Leave it out.")
        self._config = config
        self._settings = npu_settings(config)
        self._gateways = xdist_internals.Gateways(config)
        config.add_cleanup(self._close)
        self._sites: list[WorkerGroup] = []
        self._seats: dict[str, CardSlots] = {}
        for route, workers in Counter(self._gateways.routes).items():
            try:
                self._sites.append(self._open(route, workers))
            except (MachineLost, SetupError) as error:
                raise SetupError(f"{route.remote}: {error}" if route.remote else str(error)) from error
        self._count_workers(every_card)
        self._first_seats = self._seat_first_workers()

    @property
    def descriptions(self) -> list[MachineInfo]:
        return [site.description for site in self._sites]

    def seating(self) -> list[str]:
        places = [
            f"gw{number} on " + (f"{site.route.address} " if site.route.remote else "") + f"card {card}"
            for number, (site, card) in enumerate(self._first_seats)
        ]
        idle = sum(len(site.description.cards) for site in self._sites) > len(places) == 1
        return [", ".join(places) + " (-n auto would use every card)" * idle]

    def start(self, recorder: ResultRecorder, progress: Progress) -> None:
        for site in self._sites:
            try:
                site.agent.prepare()
            except MachineLost as error:
                raise SetupError(f"{site.route.remote}: {error}") from error
        session = xdist_internals.Session.replacing_stock(self._config, self._gateways)
        session.scheduler = Scheduler(self._config, session, self._sites, self._first_seats, recorder, progress)

    def final_problems(self) -> list[str]:
        """Those that hold on every host: a planted fault need fire on one only."""
        found = []
        for site in self._sites:
            with contextlib.suppress(MachineLost):
                found.append(site.agent.final_problems())
        return [problem for problem in found[0] if all(problem in others for others in found)] if found else []

    def _open(self, route: Route, workers: int) -> WorkerGroup:
        settings, via = self._settings, None
        if route.remote:
            gateway = self._gateways.connect(route.remote)
            agent, via = cast(ProcessMonitor, RemoteMonitor(gateway, settings.target, settings.simulator)), gateway.id
        else:
            agent = ProcessMonitor(settings.target, settings.simulator)
        try:
            plain = agent.describe(list(settings.cards), settings.workers_per_card, list(settings.backends))
        except SetupError:
            agent.close()
            raise
        description = MachineInfo.from_plain(plain)
        seats = self._seats.setdefault(route.address, CardSlots(description.workers_per_card))
        return WorkerGroup(route, agent, description, seats, workers, via=via)

    def _count_workers(self, every_card: bool) -> None:
        option = self._config.option
        for site in self._sites:
            pinned = site.description.needs_pinning
            if every_card and "PYTEST_XDIST_AUTO_NUM_WORKERS" not in os.environ:
                if pinned or self._settings.workers_per_card != 1:  # the host as a device keeps xdist's count
                    site.limit = len(site.description.cards) * site.seats.per_card
                site.limit = option.numprocesses = min(site.limit, option.maxprocesses or site.limit)
        for site in self._sites:
            site.neighbours = sum(other.limit for other in self._sites if other.seats is site.seats)
            if not site.description.needs_pinning:
                site.seats.per_card = site.neighbours

    def _seat_first_workers(self) -> list[tuple[WorkerGroup, int]]:
        trial = copy.deepcopy(self._seats)
        seated = []
        for site in self._sites:
            for _ in range(site.limit):
                cards = trial[site.route.address].find(site.description.cards, 1)
                if cards is None:
                    raise SetupError(_too_many(site))
                trial[site.route.address].take(cards)
                seated.append((site, cards[0]))
        return seated

    def _close(self) -> None:
        for site in self._sites:
            with contextlib.suppress(MachineLost):
                site.agent.close()
        self._gateways.close()


def _too_many(site: WorkerGroup) -> str:
    cards, where = len(site.description.cards), f" on {site.route.address}" if site.route.remote else ""
    return (
        f"Too many workers: {site.neighbours} were asked for{where}, and {counted(cards, 'card')} with "
        f"{counted(site.seats.per_card, 'worker')} each can take {cards * site.seats.per_card}. "
        f"Ask for fewer, or pass --npu-workers-per-card={-(-site.neighbours // cards)}."
    )
