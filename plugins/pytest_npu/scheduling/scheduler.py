"""The one xdist scheduler. It gives each worker one test at a time, and replaces a worker that cannot go on.

A crash, a hang, a poisoned device, a rerun, another backend and another number of cards all take the same path:
`_remove` ends the worker, and `_fill` starts whichever one the queue needs most.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pytest

from npu_conformance.targets.base import EAGER_ONLY
from npu_reports import json_codec
from npu_reports.outcomes import Outcome
from npu_reports.utils.text import some_of
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.execution.device import DeviceConfig, too_few_cards
from pytest_npu.machines.process_monitor import MARK
from pytest_npu.machines.worker_group import MachineLost, WorkerGroup
from pytest_npu.scheduling.durations import long_tests, recorded_durations
from pytest_npu.scheduling.work_queue import Job, WorkerKind, WorkQueue
from pytest_npu.scheduling.worker_state import ExitInfo, Phase, WorkerState
from pytest_npu.session.recorder import ResultRecorder
from pytest_npu.settings import npu_settings
from pytest_npu.terminal.progress import Progress

if TYPE_CHECKING:
    from pytest_npu.workers.xdist_internals import Node, Session

_STARTING_SECONDS = 600
_LEAVING_SECONDS = 30
_INTERRUPTED_SECONDS = 2
_LAST_MESSAGES_SECONDS = 2  # for what a dead worker had sent, when a child of its own keeps the pipe open
_FAILED_STARTS_ALLOWED = 3


class Scheduler:
    def __init__(
        self,
        config: pytest.Config,
        xdist: Session,
        sites: list[WorkerGroup],
        first_seats: list[tuple[WorkerGroup, int]],
        recorder: ResultRecorder,
        progress: Progress,
    ) -> None:
        self._config = config
        self._settings = npu_settings(config)
        self._xdist = xdist
        self._sites = list(sites)
        self._first_seats = first_seats
        self._recorder = recorder
        self._progress = progress
        self._backends = [name for name in self._settings.backends if name != EAGER_ONLY]
        self._durations = recorded_durations(self._settings, len(first_seats))
        self._queue = WorkQueue(recorder.awaits_preflight)
        self._workers: dict[Node, WorkerState] = {}
        self._names = (f"gw{number}" for number in itertools.count())
        self._plans: list[ItemInfo] | None = None
        self._collection: list[str] | None = None
        self._to_report = 0
        self._failed_starts = 0

    def begin(self, session: pytest.Session) -> None:
        self._session = session
        self._xdist.announce_workers([site for site, _ in self._first_seats])
        for (site, card), backend in zip(self._first_seats, itertools.cycle(self._backends or [None])):
            self._start(site, [card], backend)
        if not self._workers:
            raise pytest.UsageError("\n".join(self._recorder.run.problems))

    # xdist's scheduler protocol.

    @property
    def nodes(self) -> list[Node]:
        return list(self._workers)

    @property
    def collection_is_completed(self) -> bool:
        return self._collection is not None

    @property
    def has_pending(self) -> bool:
        return bool(self._queue)

    @property
    def tests_finished(self) -> bool:
        return not self._workers

    def add_node(self, node: Node) -> None:
        pass

    def add_node_collection(self, node: Node, collection: Sequence[str], *group_names: object) -> None:
        if worker := self._workers.get(node):
            if self._collection is None:
                self._collection = list(collection)
                self._admit()
            elif list(collection) != self._collection:
                differing = sorted(set(collection) ^ set(self._collection))
                how = f"only one of them has {some_of(differing)}" if differing else "their order differs"
                self._stop(
                    f"Workers collected different tests: {how}. Parameters must not come from a set or by chance."
                )
            worker.phase, worker.deadline, self._failed_starts = Phase.IDLE, None, 0
        self._session.testscollected = self._to_report

    def mark_test_complete(self, node: Node, item_index: int, duration: float = 0) -> None:
        worker = self._workers.get(node)
        if worker is None or worker.job is None or worker.result is None:
            return
        job, result, reports = worker.job, worker.result, worker.reports
        worker.job, worker.result, worker.reports, worker.before_teardown = None, None, [], ""
        worker.phase, worker.deadline = Phase.IDLE, None
        result.host = worker.site.description.name
        if not self._stopping and self._recorder.hold_for_rerun(job.plan, result, reports):
            self._queue.put_back(dataclasses.replace(job, rerun=True))
            self._retire(worker)
        else:
            self._recorder.settle(job.plan, result, reports)
            if not worker.healthy:
                self._remove(worker)  # it could hang or crash on its way out
            elif job.plan.fresh or worker.outgrown:
                self._retire(worker)
        self.schedule()

    def schedule(self) -> None:
        for job in self._queue.remove(lambda profile: self._recorder.blocked(profile.backend) is not None):
            self._recorder.abandon(job.plan, self._recorder.blocked(job.plan.backend) or "")
        for worker in list(self._workers.values()):
            if worker.phase is Phase.IDLE:
                self._occupy(worker)
            elif worker.phase in (Phase.STARTING, Phase.COLLECTING) and self._nothing_left:
                self._remove(worker)
        self._fill()

    # Events.

    def on_report(self, node: Node, report: pytest.TestReport) -> None:
        if worker := self._workers.get(node):
            worker.reports.append(report)

    def on_message(self, node: Node, kind: str, fields: dict[str, Any]) -> None:
        worker = self._workers.get(node)
        if worker is None:
            return
        match kind:
            case "usage-error":
                raise pytest.UsageError(fields["text"])
            case "probed":
                worker.phase = Phase.COLLECTING
                self._note_probe(worker, fields["faults"])
            case "plans":
                self._plans = self._plans or [ItemInfo(*row) for row in fields["rows"]]
            case "timer":
                worker.job_began = worker.job_began or time.monotonic()
                worker.allow(fields["seconds"])
            case "teardown":
                worker.before_teardown, worker.outgrown = fields["so_far"], fields["outgrown"]
                if worker.job and not (worker.job.plan.fresh or worker.outgrown or self._stopping):
                    worker.promised = self._queue.take(worker.profile, worker)
                self._xdist.tell(node, worker.promised and worker.promised.index)
            case "result":
                worker.result = json_codec.to_result(fields["result"])
                worker.healthy = not fields["device_lost"]
                if fields["repro"]:
                    self._recorder.folder.attach_repro(worker.result, *fields["repro"])

    def on_session_end(self, node: Node, output: dict[str, Any]) -> None:
        worker = self._workers.get(node)
        if worker is None:
            return
        if worker.phase is not Phase.LEAVING:
            if output["exitstatus"] == pytest.ExitCode.USAGE_ERROR:
                raise pytest.UsageError(*output.get("usage_error", ["A worker found a usage error: see its output."]))
            # pytest.exit(), a KeyboardInterrupt or --stepwise: the test asked for the run to end.
            asked = output.get("shouldstop") or output.get("shouldfail") or f"{worker.name} was told to exit"
            self._session.shouldstop = self._session.shouldstop or asked
            self._return_jobs(worker, worker.job)
            worker.job, worker.phase = None, Phase.LEAVING
        worker.allow(_LEAVING_SECONDS)
        self._xdist.hang_up(node)
        self.schedule()

    def on_death(self, node: Node, error: str) -> None:
        if worker := self._workers.get(node):
            self._bury(worker, error=error)

    def tick(self) -> None:
        now = time.monotonic()
        for site in list(self._sites):
            try:
                ended = site.agent.ended()
            except MachineLost as error:
                self._lose(site, error)
                continue
            for worker in [worker for worker in self._workers.values() if worker.site is site]:
                if worker.node not in self._workers:
                    continue
                if worker.name in ended:
                    worker.found_dead = worker.found_dead or now
                    if worker.phase is Phase.LEAVING or now - worker.found_dead > _LAST_MESSAGES_SECONDS:
                        self._bury(worker)
                elif worker.deadline and now > worker.deadline and self._xdist.is_caught_up():
                    self._bury(worker, hung=True)
        self._progress.print_if_due()

    def end_all_workers(self) -> None:
        """Any that are left at the end were interrupted. They get a moment to tear their fixtures down."""
        for site in {worker.site for worker in self._workers.values()}:
            with contextlib.suppress(MachineLost):
                site.agent.interrupt()
        self._xdist.wait_for_session_ends(self.nodes, _INTERRUPTED_SECONDS)
        for worker in list(self._workers.values()):
            self._remove(worker)

    # Tests.

    @property
    def _stopping(self) -> bool:
        return bool(
            self._recorder.stopped or self._session.shouldfail or self._session.shouldstop or self._xdist.shouldstop
        )

    @property
    def _nothing_left(self) -> bool:
        working = any(worker.job for worker in self._workers.values())
        return self._stopping or (self.collection_is_completed and not self._queue and not working)

    def _admit(self) -> None:
        assert self._plans is not None
        indices = {plan.id: index for index, plan in enumerate(self._plans)}
        self._to_report = sum(plan.id not in self._recorder.run.results for plan in self._plans)
        self._session.testscollected = self._to_report
        most = max(len(site.description.cards) for site in self._sites)
        plans, jobs = self._recorder.admit(self._plans), []
        long = long_tests(plans, self._durations, len(self._first_seats))
        for plan in plans:
            if plan.cards > most:
                self._recorder.settle(plan, plan.result(Outcome.SKIPPED, too_few_cards(plan.cards, most)))
            else:
                jobs.append(Job(indices[plan.id], plan, plan.id in self._recorder.run.attempts, long.get(plan.id, 0)))
        self._queue.add(jobs)

    def _occupy(self, worker: WorkerState) -> None:
        if self._stopping or not worker.healthy or worker.site.seats.retired.intersection(worker.cards):
            self._retire(worker)
        elif job := worker.promised or self._queue.take(worker.profile, worker):
            worker.job, worker.job_began, worker.promised = job, None, None
            worker.phase, worker.used = Phase.BUSY, True
            worker.allow(_STARTING_SECONDS)
            self._xdist.tell(worker.node, self._recorder.listed_outcomes(job.plan))
            self._xdist.run(worker.node, job.index)
        elif not self._queue.is_held_back_for(worker.profile):
            self._retire(worker)

    def _return_jobs(self, worker: WorkerState, unstarted: Job | None = None) -> None:
        for job in filter(None, (worker.promised, unstarted)):
            self._queue.put_back(job)
        worker.promised = None
        self._queue.release_groups(worker)

    def _stop(self, problem: str) -> None:
        if not self._recorder.stopped:
            self._recorder.problem(problem)
            self._recorder.stopped = problem.partition("\n")[0]

    # Workers.

    def _fill(self) -> None:
        while not self._stopping and (choice := self._most_needed()):
            self._start(*choice)
        if not self._workers and not self._stopping:
            for job in self._queue.remove(lambda profile: True):
                self._recorder.abandon(
                    job.plan, "no card was left" if job.plan.cards == 1 else "too few cards were left"
                )

    def _most_needed(self) -> tuple[WorkerGroup, list[int], str | None] | None:
        workers = self._workers.values()
        demand = self._queue.demand()
        if not self.collection_is_completed:
            demand = [(WorkerKind(None, 1, False), len(self._first_seats))]
        # A fresh process first, then whatever has the fewest workers.
        demand.sort(key=lambda each: (not each[0].fresh, sum(worker.profile.serves(each[0]) for worker in workers)))
        for profile, count in demand:
            waiting = (Phase.STARTING, Phase.COLLECTING, Phase.IDLE)
            if sum(worker.phase in waiting and worker.profile.serves(profile) for worker in workers) >= count:
                continue
            for site in self._sites:
                has_room = sum(worker.site is site for worker in workers) < site.limit
                if has_room and (cards := site.seats.find(site.description.cards, profile.cards)):
                    wanted = [profile.backend, *(other.backend for other, _ in demand), *self._backends]
                    return site, cards, next(filter(None, wanted), None)
        return None

    def _start(self, site: WorkerGroup, cards: list[int], backend: str | None) -> None:
        name, description = next(self._names), site.description
        shared = site.seats.per_card > 1 and site.neighbours > 1
        binding = DeviceConfig(description.target, self._settings.simulator, description.folder, cards, shared)
        given = {
            "binding": dataclasses.asdict(binding),
            "distribution": self._config.option.dist,
            "wants_plans": self._plans is None,
            "remote": site.via is not None,
        }
        try:
            environment = {**site.agent.environment(cards, backend, site.neighbours), MARK: site.agent.mark(name)}
            node = self._xdist.start_worker(name, site, environment, given)
        except MachineLost as error:
            self._lose(site, error)
            return
        site.seats.take(cards)
        worker = self._workers[node] = WorkerState(name, node, site, cards, backend)
        worker.allow(max(_STARTING_SECONDS, self._settings.timeout))

    def _retire(self, worker: WorkerState) -> None:
        """Its seat is free once its process has ended."""
        self._return_jobs(worker)
        worker.phase = Phase.LEAVING
        worker.allow(max(_LEAVING_SECONDS, self._settings.timeout))
        worker.node.shutdown()

    def _remove(self, worker: WorkerState, hung: bool = False, error: str = "") -> ExitInfo:
        del self._workers[worker.node]
        try:
            remains = ExitInfo.of(worker.site.agent.end(worker.name, hung), error)
        except MachineLost:
            remains = ExitInfo(error="the connection to its host was lost")
        self._xdist.forget(worker.node, remains.cause)
        worker.site.seats.leave(worker.cards)
        self._return_jobs(worker)
        return remains

    def _bury(self, worker: WorkerState, hung: bool = False, error: str = "") -> None:
        """Charge a worker's end to whatever it was doing."""
        try:
            worker.site.agent.ended()
        except MachineLost as lost:  # a worker's connection may close before its host is missed
            self._lose(worker.site, lost)
            return
        remains = self._remove(worker, hung, error)
        cause = "hung" if hung else remains.cause
        if worker.job and worker.job_began:
            self._charge(worker, worker.job, worker.job_began, remains, hung)
        elif worker.phase is Phase.STARTING:
            fault = f"its worker {cause} while starting\n{remains.details}".rstrip()
            self._note_probe(worker, dict.fromkeys(worker.cards, fault))
        elif worker.phase is Phase.COLLECTING or worker.job:
            self._return_jobs(worker, worker.job)
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS_ALLOWED:
                self._stop(f"Each worker {cause} before it could run a test.\n{remains.details}".rstrip())
        elif hung or remains.status or error:
            self._recorder.notice(f"Worker {worker.name} {cause} after its last test. {remains.details}".rstrip())
        self.schedule()

    def _charge(self, worker: WorkerState, job: Job, began: float, remains: ExitInfo, hung: bool) -> None:
        phase = " in teardown" if worker.before_teardown else ""
        if hung:
            outcome, message = Outcome.TIMEOUT, f"no result after {job.plan.timeout:g} seconds{phase}"
        else:
            outcome, message = Outcome.CRASH, f"the worker {remains.cause}{phase}"
        details = "\n\n".join(filter(None, (remains.details, worker.before_teardown)))
        where = {"cards": worker.cards, "host": worker.site.description.name}
        self._recorder.settle(
            job.plan, job.plan.result(outcome, message, details=details, duration=time.monotonic() - began, **where)
        )

    def _note_probe(self, worker: WorkerState, faults: dict[int, str]) -> None:
        worker.healthy = not faults
        for card in worker.cards:
            if card not in faults:
                worker.site.seats.passed_probe(card)
            elif worker.site.seats.failed_probe(card):
                host = f" of {worker.site.route.address}" if worker.site.via else ""
                self._recorder.problem(f"Card {card}{host} kept failing its probe and was retired: {faults[card]}")

    def _lose(self, site: WorkerGroup, error: MachineLost) -> None:
        """The tests that were running there are not to blame, and go to other hosts."""
        if site in self._sites:
            self._sites.remove(site)
            self._recorder.problem(f"The host {site.route.address} was lost: {error}")
        for worker in [worker for worker in self._workers.values() if worker.site is site]:
            self._remove(worker)
            self._return_jobs(worker, worker.job)
        self.schedule()
