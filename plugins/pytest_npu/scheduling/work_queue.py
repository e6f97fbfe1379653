"""The tests that have not started, in one queue for each kind of worker."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from pytest_npu.collection.item_info import ItemInfo


@dataclass(frozen=True)
class WorkerKind:
    backend: str | None  # for a test, None means any backend
    cards: int
    fresh: bool  # no test has run in the process yet

    def serves(self, wanted: WorkerKind) -> bool:
        return wanted.backend in (None, self.backend) and wanted.cards == self.cards and self.fresh >= wanted.fresh


@dataclass(frozen=True)
class Job:
    index: int  # in the collection that all workers share
    test: ItemInfo
    rerun: bool = False
    seconds: float = 0  # for a test that is known to be long

    @property
    def kind(self) -> WorkerKind:
        return WorkerKind(self.test.backend, self.test.cards, self.test.fresh or self.rerun)

    @property
    def priority(self) -> tuple[bool, bool, bool, float, int]:
        """Lowest first. A fresh process first takes the tests that need one."""
        return not self.rerun, not self.test.is_preflight, not self.test.fresh, -self.seconds, self.index


class WorkQueue:
    """Holds the waiting jobs, and which worker has each group of tests. A backend's tests wait for its preflight."""

    def __init__(self, is_preflight_pending: Callable[[str | None], bool]) -> None:
        self._is_preflight_pending = is_preflight_pending
        self._queues: defaultdict[WorkerKind, deque[Job]] = defaultdict(deque)
        self._owners: dict[str, object] = {}

    def __bool__(self) -> bool:
        return any(self._queues.values())

    def add(self, jobs: Iterable[Job]) -> None:
        for job in sorted(jobs, key=lambda job: (not job.test.is_preflight, -job.seconds, job.index)):
            self._queues[job.kind].append(job)

    def put_back(self, job: Job) -> None:
        self._queues[job.kind].appendleft(job)

    def take(self, worker_kind: WorkerKind, worker: object) -> Job | None:
        candidates = [
            job for kind in self._queues if worker_kind.serves(kind) and (job := self._first_job(kind, worker))
        ]
        job = min(candidates, key=lambda job: job.priority, default=None)
        if job:
            self._queues[job.kind].remove(job)
            if job.test.group is not None:
                self._owners[job.test.group] = worker
        return job

    def release_groups(self, worker: object) -> None:
        self._owners = {group: owner for group, owner in self._owners.items() if owner is not worker}

    def waits_for_preflight(self, worker_kind: WorkerKind) -> bool:
        """Whether such a worker will have work once a preflight has ended."""
        return any(
            jobs and worker_kind.serves(kind) and self._is_waiting(jobs[0]) for kind, jobs in self._queues.items()
        )

    def demand(self) -> list[tuple[WorkerKind, int]]:
        """The kinds that new workers could serve, most urgent first, with how many workers each could occupy."""
        wanted = []
        for kind, jobs in self._queues.items():
            # Otherwise it could take every card, and wait for a preflight that then has none to run on.
            if jobs and not (kind.cards > 1 and self._is_waiting(jobs[0])) and (count := self._useful_workers(jobs)):
                wanted.append((jobs[0].priority, kind, count))
        return [(kind, count) for _, kind, count in sorted(wanted, key=lambda each: each[0])]

    def remove(self, unwanted: Callable[[WorkerKind], bool]) -> Iterator[Job]:
        for kind in list(filter(unwanted, self._queues)):
            yield from self._queues.pop(kind)

    def remove_first_attempts(self) -> list[Job]:
        jobs = list(self.remove(lambda kind: True))
        self.add(job for job in jobs if job.rerun)
        return [job for job in jobs if not job.rerun]

    def _first_job(self, kind: WorkerKind, worker: object) -> Job | None:
        for job in self._queues[kind]:
            if self._is_waiting(job):
                return None
            if job.test.group is None or self._owners.get(job.test.group, worker) is worker:
                return job
        return None

    def _useful_workers(self, jobs: deque[Job]) -> int:
        if not self._owners:
            return len(jobs)
        return len({job.test.group or job.index for job in jobs if job.test.group not in self._owners})

    def _is_waiting(self, job: Job) -> bool:
        return not job.test.is_preflight and self._is_preflight_pending(job.test.backend)
