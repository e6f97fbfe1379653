"""The tests that are yet to start, filed by the kind of process that each needs."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from pytest_npu.collection.item_info import ItemInfo


@dataclass(frozen=True)
class WorkerKind:
    backend: str | None  # for a test, None means that any will do
    cards: int
    fresh: bool  # no test has run in the process yet

    def serves(self, wanted: WorkerKind) -> bool:
        return wanted.backend in (None, self.backend) and wanted.cards == self.cards and self.fresh >= wanted.fresh


@dataclass(frozen=True)
class Job:
    index: int  # in the collection that all workers share
    plan: ItemInfo
    rerun: bool = False
    seconds: float = 0  # for a test that is known to be long

    @property
    def profile(self) -> WorkerKind:
        return WorkerKind(self.plan.backend, self.plan.cards, self.plan.fresh or self.rerun)

    @property
    def urgency(self) -> tuple[bool, bool, bool, float, int]:
        """Lowest first. A fresh process is used for what only it can do."""
        return not self.rerun, not self.plan.is_preflight, not self.plan.fresh, -self.seconds, self.index


class WorkQueue:
    def __init__(self, awaits_preflight: Callable[[str | None], bool]) -> None:
        self._awaits_preflight = awaits_preflight
        self._lines: defaultdict[WorkerKind, deque[Job]] = defaultdict(deque)
        self._owners: dict[str, object] = {}

    def __bool__(self) -> bool:
        return any(self._lines.values())

    def add(self, jobs: Iterable[Job]) -> None:
        for job in sorted(jobs, key=lambda job: (not job.plan.is_preflight, -job.seconds)):
            self._lines[job.profile].append(job)

    def put_back(self, job: Job) -> None:
        self._lines[job.profile].appendleft(job)

    def take(self, process: WorkerKind, taker: object) -> Job | None:
        offers = [job for profile in self._lines if process.serves(profile) and (job := self._offer(profile, taker))]
        job = min(offers, key=lambda job: job.urgency, default=None)
        if job:
            self._lines[job.profile].remove(job)
            if job.plan.group is not None:
                self._owners[job.plan.group] = taker
        return job

    def release_groups(self, taker: object) -> None:
        self._owners = {group: owner for group, owner in self._owners.items() if owner is not taker}

    def is_held_back_for(self, process: WorkerKind) -> bool:
        """Whether such a process will have work once a preflight has ended."""
        return any(line and process.serves(profile) and self._is_held(line[0]) for profile, line in self._lines.items())

    def demand(self) -> list[tuple[WorkerKind, int]]:
        """The profiles that new workers could serve, most urgent first, with how many workers each could occupy."""
        wanted = []
        for profile, line in self._lines.items():
            # Otherwise it could take every card, and wait for a preflight that then has none to run on.
            if line and not (profile.cards > 1 and self._is_held(line[0])) and (count := self._takers(line)):
                wanted.append((line[0].urgency, profile, count))
        return [(profile, count) for _, profile, count in sorted(wanted, key=lambda each: each[0])]

    def remove(self, unwanted: Callable[[WorkerKind], bool]) -> Iterator[Job]:
        for profile in list(filter(unwanted, self._lines)):
            yield from self._lines.pop(profile)

    def _offer(self, profile: WorkerKind, taker: object) -> Job | None:
        for job in self._lines[profile]:
            if self._is_held(job):
                return None
            if job.plan.group is None or self._owners.get(job.plan.group, taker) is taker:
                return job
        return None

    def _takers(self, line: deque[Job]) -> int:
        if not self._owners:
            return len(line)
        return len({job.plan.group or job.index for job in line if job.plan.group not in self._owners})

    def _is_held(self, job: Job) -> bool:
        return not job.plan.is_preflight and self._awaits_preflight(job.plan.backend)
