"""The scheduler: gives each worker one test at a time, and replaces a worker that cannot continue."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import pytest
from xdist.workermanage import WorkerController as Node

from npu_conformance.targets.base import EAGER_ONLY
from npu_reports.outcomes import Outcome
from npu_reports.utils.text import some_of
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.execution.device import DeviceConfig, too_few_cards
from pytest_npu.machines.process_monitor import ExitInfo
from pytest_npu.machines.remote import MachineLost
from pytest_npu.machines.worker_group import WorkerGroup
from pytest_npu.scheduling import messages
from pytest_npu.scheduling.budget import Budget
from pytest_npu.scheduling.durations import Durations, earlier_results
from pytest_npu.scheduling.work_queue import Job, WorkerKind, WorkQueue
from pytest_npu.scheduling.worker_state import Phase, RunningTest, WorkerState
from pytest_npu.session.recorder import ResultRecorder
from pytest_npu.settings import npu_settings

_STARTING_SECONDS = 600
_EXITING_SECONDS = 30
_INTERRUPTED_SECONDS = 2
_LAST_MESSAGES_SECONDS = 2  # to wait for the messages of a dead worker, when its child process keeps the pipe open
_FAILED_STARTS_ALLOWED = 3


class Transport(Protocol):
    """What the scheduler needs from xdist and pytest. `XdistSession` provides it."""

    def start_worker(
        self, name: str, group: WorkerGroup, env: dict[str, str], config: messages.WorkerConfig
    ) -> Node: ...
    def send(self, node: Node, message: messages.ToWorker) -> None: ...
    def forget(self, node: Node, cause: str) -> None: ...
    def wait_for_sessions(self, nodes: list[Node], seconds: float) -> None: ...
    def has_unread_events(self) -> bool: ...
    def is_stopping(self) -> bool: ...
    def stop(self, reason: str) -> None: ...


class Scheduler:
    """Implements xdist's `Scheduling` protocol for workers that are pinned to cards.

    Its state is the queue of tests that have not started, and a `WorkerState` for each living worker. A worker gets a
    test only if it is of the right kind: backend, number of cards, and whether it is fresh. After each event,
    `schedule` gives work to idle workers, tells those to exit that no test fits, and starts the kinds that are needed.

    A crash, a hang, a lost device and a rerun all take the same path: `_remove` frees the worker's cards, and
    `schedule` starts a replacement. `_handle_worker_exit` decides what an unexpected exit means.
    """

    def __init__(
        self,
        config: pytest.Config,
        transport: Transport,
        first_workers: list[tuple[WorkerGroup, int]],
        recorder: ResultRecorder,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        """`first_workers` has the group and the card of each worker to start with."""
        self._config, self._settings, self._transport, self._now = config, npu_settings(config), transport, now
        self._recorder, self._store = recorder, recorder.store
        self._first_workers = first_workers
        self._groups = list(dict.fromkeys(group for group, _ in first_workers))
        self._backends = [name for name in self._settings.backends if name != EAGER_ONLY]
        self._durations = Durations(earlier_results(self._settings, len(first_workers)))
        self._started = now()
        self._budget: Budget | None = None  # holds the tests that are not yet in the queue
        self._indices: dict[str, int] = {}
        self._queue = WorkQueue(recorder.preflights.is_pending)
        self._workers: dict[Node, WorkerState] = {}
        self._names = (f"gw{number}" for number in itertools.count())
        self._collected: messages.TestsCollected | None = None
        self._collection: list[str] | None = None  # pytest's node ids, which all workers must agree on
        self._failed_starts = 0

    def start(self) -> None:
        ramp = getattr(self._config.option, "ramp", 0) / len(self._first_workers)
        backends = itertools.cycle(self._backends or [None])
        for number, (group, card) in enumerate(self._first_workers):
            self._start_worker(group, [card], next(backends), delay=ramp * number)
        if not self._workers:
            raise pytest.UsageError("\n".join(self._store.run.problems))

    # xdist's protocol.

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
        """The scheduler starts every worker itself, so it already knows this one."""

    def add_node_collection(self, node: Node, collection: Sequence[str], group_names: object = None) -> None:
        if worker := self._workers.get(node):
            if self._collection is None:
                self._collection = list(collection)
                self._fill_queue()
            elif list(collection) != self._collection:
                differing = sorted(set(collection) ^ set(self._collection))
                how = f"only one of them has {some_of(differing)}" if differing else "their order differs"
                self._stop(f"Workers collected different tests: {how}. Parameters must not be random or from a set.")
            worker.phase, worker.deadline, self._failed_starts = Phase.IDLE, None, 0

    def mark_test_complete(self, node: Node, item_index: int, duration: float = 0) -> None:
        worker = self._workers[node]
        assert worker.running and worker.running.result
        job, result, reports = worker.running.job, worker.running.result, worker.running.reports
        worker.running, worker.phase, worker.deadline = None, Phase.IDLE, None
        if not self._stopping and self._recorder.request_rerun(job.test, result, reports):
            self._queue.put_back(dataclasses.replace(job, rerun=True))
            self._ask_to_exit(worker)
        else:
            self._recorder.record(job.test, result, reports)
            if not worker.healthy:
                self._remove(worker)  # it could hang or crash while it exits
            elif worker.last_test:
                self._ask_to_exit(worker)
        self.schedule()

    def mark_test_pending(self, item: str) -> None:
        raise NotImplementedError("a crashed test is recorded, and is not run again")

    def remove_pending_tests_from_node(self, node: Node, indices: Sequence[int]) -> None:
        raise NotImplementedError("a worker has one test at a time, so there is none to take back")

    def remove_node(self, node: Node, error: str = "") -> None:
        """The connection to a worker has closed. The crash is recorded here, so no test is returned to xdist."""
        if worker := self._workers.get(node):
            self._handle_worker_exit(worker, error=error)

    def schedule(self) -> None:
        self._follow_budget()
        why_blocked = self._recorder.preflights.why_blocked
        for job in self._queue.remove(lambda kind: why_blocked(kind.backend) is not None):
            self._recorder.record_not_run(job.test, why_blocked(job.test.backend) or "")
        for worker in list(self._workers.values()):
            if worker.phase is Phase.IDLE:
                self._assign_test(worker)
                self._follow_budget()
            elif worker.phase in (Phase.STARTING, Phase.COLLECTING) and self._nothing_left:
                self._remove(worker)
        while not self._stopping and (choice := self._most_needed_worker()):
            self._start_worker(*choice)
        if not self._workers and not self._stopping:
            for job in self._queue.remove(lambda kind: True):
                reason = "no card was left" if job.test.cards == 1 else "too few cards were left"
                self._recorder.record_not_run(job.test, reason)

    # Other events.

    def on_report(self, node: Node, report: pytest.TestReport) -> None:
        if (worker := self._workers.get(node)) and worker.running:
            worker.running.reports.append(report)

    def on_message(self, node: Node, message: messages.ToController) -> None:
        if (worker := self._workers.get(node)) is None:
            return
        match message, worker.running:
            case messages.BadUsage(text), _:
                raise pytest.UsageError(text)
            case messages.CardsProbed(faults, import_path), _:
                worker.phase = Phase.COLLECTING
                if worker.group.forks and not (faults or worker.forked):
                    worker.group.forks.learn(import_path)
                self._record_probe(worker, faults)
            case messages.TestsCollected() as collected, _:
                self._collected = self._collected or collected
            case messages.TimerRestarted(seconds), RunningTest() as running:
                running.started = running.started or self._now()
                worker.deadline = self._now() + seconds if seconds else None
            case messages.TeardownStarted(state, uses_too_much_memory), RunningTest() as running:
                running.before_teardown = state
                worker.last_test |= uses_too_much_memory
                if not (worker.last_test or self._stopping):
                    worker.next_job = self._take(worker)
                self._transport.send(node, messages.NextTest(worker.next_job.index if worker.next_job else None))
            case messages.TestFinished(result, repro, device_lost), RunningTest() as running:
                running.result, result.host, worker.healthy = result, worker.group.machine.name, not device_lost
                if repro:
                    self._store.folder.attach_repro(result, *repro)
                self.mark_test_complete(node, running.job.index)

    def on_session_end(self, node: Node, output: dict[str, Any]) -> None:
        """`output` is xdist's `workeroutput`."""
        if (worker := self._workers.get(node)) is None:
            return
        if worker.phase is not Phase.EXITING:
            if output["exitstatus"] == pytest.ExitCode.USAGE_ERROR:
                raise pytest.UsageError(*output.get("usage_error", ["A worker found a usage error: see its output."]))
            # pytest.exit(), a KeyboardInterrupt or --stepwise: the test asked for the run to end.
            asked = output.get("shouldstop") or output.get("shouldfail")
            self._transport.stop(asked or f"{worker.name} was told to exit")
            self._return_jobs(worker)
        worker.phase, worker.deadline = Phase.EXITING, self._now() + _EXITING_SECONDS
        self.schedule()

    def check_workers(self) -> None:
        """Look for workers that have died or are past their deadline. Called several times a second."""
        for group in list(self._groups):
            exited, now = self._exited(group), self._now()
            for worker in self._workers_of(group):
                if worker.node not in self._workers:
                    continue
                if worker.name in exited:
                    worker.found_dead = worker.found_dead or now
                    if worker.phase is Phase.EXITING or now - worker.found_dead > _LAST_MESSAGES_SECONDS:
                        self._handle_worker_exit(worker)
                elif worker.deadline and now > worker.deadline and not self._transport.has_unread_events():
                    self._handle_worker_exit(worker, hung=True)

    def end_all_workers(self) -> None:
        """Workers are left only if the run was interrupted. They get a short time to tear down their fixtures."""
        for group in {worker.group for worker in self._workers.values()}:
            with contextlib.suppress(MachineLost):
                group.monitor.interrupt()
        self._transport.wait_for_sessions(self.nodes, _INTERRUPTED_SECONDS)
        for worker in list(self._workers.values()):
            self._remove(worker)

    # Tests.

    @property
    def _stopping(self) -> bool:
        return bool(self._store.stop_reason) or self._transport.is_stopping()

    @property
    def _nothing_left(self) -> bool:
        working = any(worker.running for worker in self._workers.values())
        return self._stopping or (self.collection_is_completed and not self._queue and not working)

    def _fill_queue(self) -> None:
        assert self._collected is not None
        self._indices = {test.id: index for index, test in enumerate(self._collected.tests)}
        most = max(len(group.machine.cards) for group in self._groups)
        tests = []
        for test in self._recorder.start(self._collected.tests, self._collected.collection):
            if test.cards > most:
                self._recorder.record(test, test.result(Outcome.SKIPPED, too_few_cards(test.cards, most)))
            else:
                tests.append(test)
        if self._settings.budget:
            self._budget = Budget(self._settings.budget, len(self._first_workers), tests, self._durations)
        else:
            self._enqueue(tests)

    def _enqueue(self, tests: list[ItemInfo]) -> None:
        long, attempts = self._durations.long_tests(tests, len(self._first_workers)), self._store.run.attempts
        self._queue.add(Job(self._indices[test.id], test, test.id in attempts, long.get(test.id, 0)) for test in tests)

    def _take(self, worker: WorkerState) -> Job | None:
        self._follow_budget()
        return self._queue.take(worker.kind, worker)

    def _follow_budget(self) -> None:
        """Refill an empty queue. When the time is over, leave out what has not started, except reruns."""
        if self._budget is None or self._stopping:
            return
        if (elapsed := self._now() - self._started) >= self._settings.budget:
            left_out = [job.test for job in self._queue.remove_first_attempts()]
        elif self._queue:
            return
        else:
            left_out, is_blocked = [], self._recorder.preflights.why_blocked
            for test in [test for test in self._budget.waiting.values() if is_blocked(test.backend)]:
                self._recorder.record_not_run(self._budget.waiting.pop(test.id), is_blocked(test.backend) or "")
            if batch := self._budget.next_batch(elapsed, self._store.run.results):
                self._enqueue(batch)
                return
        for test in (*left_out, *self._budget.waiting.values()):
            self._recorder.record_left_out(test)
        self._budget.waiting.clear()

    def _assign_test(self, worker: WorkerState) -> None:
        if self._stopping or not worker.healthy or worker.group.slots.retired.intersection(worker.cards):
            self._ask_to_exit(worker)
        elif job := worker.next_job or self._take(worker):
            worker.running, worker.next_job = RunningTest(job), None
            worker.fresh, worker.last_test = False, job.test.fresh
            worker.phase, worker.deadline = Phase.BUSY, self._now() + _STARTING_SECONDS
            self._transport.send(worker.node, messages.RunTest(job.index, self._recorder.listed_outcomes(job.test)))
        elif not self._queue.waits_for_preflight(worker.kind):
            self._ask_to_exit(worker)

    def _return_jobs(self, worker: WorkerState) -> None:
        """Put the worker's tests back into the queue."""
        for job in filter(None, (worker.next_job, worker.running.job if worker.running else None)):
            self._queue.put_back(job)
        worker.next_job = worker.running = None
        self._queue.release_groups(worker)

    def _stop(self, problem: str) -> None:
        if not self._store.stop_reason:
            self._store.problem(problem)
            self._store.stop(problem.partition("\n")[0])

    # Workers.

    def _workers_of(self, group: WorkerGroup) -> list[WorkerState]:
        return [worker for worker in self._workers.values() if worker.group is group]

    def _most_needed_worker(self) -> tuple[WorkerGroup, list[int], str | None] | None:
        workers = self._workers.values()
        demand = self._queue.demand()
        if not self.collection_is_completed:
            demand = [(WorkerKind(None, 1, False), len(self._first_workers))]
        # A fresh process first, then the kind that has the fewest workers.
        demand.sort(key=lambda each: (not each[0].fresh, sum(worker.kind.serves(each[0]) for worker in workers)))
        for kind, count in demand:
            waiting = (Phase.STARTING, Phase.COLLECTING, Phase.IDLE)
            if sum(worker.phase in waiting and worker.kind.serves(kind) for worker in workers) >= count:
                continue
            for group in self._groups:
                has_room = len(self._workers_of(group)) < group.limit
                if has_room and (cards := group.slots.find(group.machine.cards, kind.cards)):
                    wanted = [kind.backend, *(other.backend for other, _ in demand), *self._backends]
                    return group, cards, next(filter(None, wanted), None)
        return None

    def _start_worker(self, group: WorkerGroup, cards: list[int], backend: str | None, delay: float = 0) -> None:
        name, shared = next(self._names), group.slots.per_card > 1 and group.workers_on_machine > 1
        device = DeviceConfig(group.machine.target, self._settings.simulator, group.machine.folder, cards, shared)
        config = messages.WorkerConfig(device, self._config.option.dist, not self._collected, bool(group.via), delay)
        try:
            environment = group.monitor.worker_environment(name, cards, backend, group.workers_on_machine)
            config.launcher = group.forks.launcher(environment) if group.forks else None
            node = self._transport.start_worker(name, group, environment, config)
        except MachineLost as error:
            self._handle_lost_machine(group, error)
            return
        group.slots.take(cards)
        deadline = self._now() + delay + max(_STARTING_SECONDS, self._settings.timeout)
        self._workers[node] = WorkerState(name, node, group, cards, backend, deadline, bool(config.launcher))

    def _ask_to_exit(self, worker: WorkerState) -> None:
        """Its cards become free only when its process has ended."""
        self._return_jobs(worker)
        worker.phase, worker.deadline = Phase.EXITING, self._now() + max(_EXITING_SECONDS, self._settings.timeout)
        self._transport.send(worker.node, messages.Exit())

    def _remove(self, worker: WorkerState, hung: bool = False, error: str = "") -> ExitInfo:
        """Kill the worker's process, and free its cards and its tests."""
        del self._workers[worker.node]
        try:
            exit_info = dataclasses.replace(worker.group.monitor.kill(worker.name, hung), error=error)
        except MachineLost:
            exit_info = ExitInfo(error="the connection to its host was lost")
        self._transport.forget(worker.node, exit_info.cause)
        worker.group.slots.release(worker.cards)
        self._return_jobs(worker)
        return exit_info

    def _handle_worker_exit(self, worker: WorkerState, hung: bool = False, error: str = "") -> None:
        """Record a crash or a timeout on the running test. With no test, it counts against the card or the run."""
        self._exited(worker.group)  # a worker's connection may close before the loss of its machine is noticed
        if worker.node not in self._workers:
            return
        running, started = worker.running, worker.running and worker.running.started
        if started:
            worker.running = None  # it gets its result below, and must not return to the queue
        exit_info = self._remove(worker, hung, error)
        cause, details = "hung" if hung else exit_info.cause, exit_info.details
        if running and started:
            test, phase = running.job.test, " in teardown" if running.before_teardown else ""
            message = f"no result after {test.timeout:g} seconds" if hung else f"the worker {cause}"
            result = test.result(Outcome.TIMEOUT if hung else Outcome.CRASH, message + phase)
            result.details = "\n\n".join(filter(None, (details, running.before_teardown)))
            result.duration, result.cards, result.host = self._now() - started, worker.cards, worker.group.machine.name
            self._recorder.record(test, result)
        elif worker.phase is Phase.STARTING:
            fault = f"its worker {cause} while starting\n{details}".rstrip()
            self._record_probe(worker, dict.fromkeys(worker.cards, fault))
        elif worker.phase is Phase.COLLECTING or running:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS_ALLOWED:
                self._stop(f"Each worker {cause} before it could run a test.\n{details}".rstrip())
        elif hung or exit_info.status or error:
            self._store.notice(f"Worker {worker.name} {cause} after its last test. {details}".rstrip())
        self.schedule()

    def _record_probe(self, worker: WorkerState, faults: dict[int, str]) -> None:
        worker.healthy = not faults
        if faults and worker.forked and worker.group.forks:  # only a new process can show that the card is at fault
            worker.group.forks.learn(None)
            return
        for card in worker.cards:
            if card not in faults:
                worker.group.slots.passed_probe(card)
            elif worker.group.slots.failed_probe(card):
                host = f" of {worker.group.route.address}" if worker.group.via else ""
                self._store.problem(f"Card {card}{host} kept failing its probe and was retired: {faults[card]}")

    def _exited(self, group: WorkerGroup) -> list[str]:
        try:
            return group.monitor.exited()
        except MachineLost as error:
            self._handle_lost_machine(group, error)
            return []

    def _handle_lost_machine(self, group: WorkerGroup, error: MachineLost) -> None:
        """The tests that were running there did not cause this, so they go to other machines."""
        if group in self._groups:
            self._groups.remove(group)
            self._store.problem(f"The host {group.route.address} was lost: {error}")
        for worker in self._workers_of(group):
            self._remove(worker)
        self.schedule()
