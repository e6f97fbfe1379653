"""What the controller knows about one worker."""

import enum
from dataclasses import dataclass, field

import pytest
from xdist.workermanage import WorkerController

from npu_reports.records import Result
from pytest_npu.machines.worker_group import WorkerGroup
from pytest_npu.scheduling.work_queue import Job, WorkerKind


class Phase(enum.Enum):
    STARTING = enum.auto()  # until it has probed its cards
    COLLECTING = enum.auto()
    IDLE = enum.auto()
    BUSY = enum.auto()
    EXITING = enum.auto()


@dataclass
class RunningTest:
    job: Job
    started: float | None = None  # None until the worker confirms that it has begun
    reports: list[pytest.TestReport] = field(default_factory=list)
    before_teardown: str = ""  # set when its teardown begins
    result: Result | None = None


@dataclass(eq=False)
class WorkerState:
    name: str
    node: WorkerController
    group: WorkerGroup
    cards: list[int]
    backend: str | None
    deadline: float | None  # after it, the worker counts as hung
    forked: bool = False
    phase: Phase = Phase.STARTING
    fresh: bool = True  # it has been given no test yet
    healthy: bool = True
    last_test: bool = False  # it exits after the running test
    found_dead: float | None = None  # when the controller first saw that its process had ended
    running: RunningTest | None = None
    next_job: Job | None = None  # reserved for it, because it keeps fixtures for this test

    @property
    def kind(self) -> WorkerKind:
        return WorkerKind(self.backend, len(self.cards), self.fresh)
