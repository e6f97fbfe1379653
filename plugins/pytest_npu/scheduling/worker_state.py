"""What the controller knows of one worker, and what it says of that worker's end."""

from __future__ import annotations

import enum
import signal
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pytest

from npu_reports.records import Result
from pytest_npu.machines.worker_group import WorkerGroup
from pytest_npu.scheduling.work_queue import Job, WorkerKind

if TYPE_CHECKING:
    from pytest_npu.workers.xdist_internals import Node


class Phase(enum.Enum):
    STARTING = enum.auto()  # until it has probed its cards
    COLLECTING = enum.auto()
    IDLE = enum.auto()
    BUSY = enum.auto()
    LEAVING = enum.auto()


@dataclass(eq=False)
class WorkerState:
    name: str
    node: Node
    site: WorkerGroup
    cards: list[int]
    backend: str | None
    phase: Phase = Phase.STARTING
    used: bool = False
    healthy: bool = True
    outgrown: bool = False  # it holds too much host memory, so its current test is its last
    deadline: float | None = None
    found_dead: float | None = None
    job: Job | None = None
    job_began: float | None = None
    promised: Job | None = None  # what it was told comes next, and keeps fixtures alive for
    reports: list[pytest.TestReport] = field(default_factory=list)
    result: Result | None = None
    before_teardown: str = ""  # how the test stood when its teardown began

    @property
    def profile(self) -> WorkerKind:
        return WorkerKind(self.backend, len(self.cards), not self.used)

    def allow(self, seconds: float | None) -> None:
        self.deadline = time.monotonic() + seconds if seconds else None


@dataclass
class ExitInfo:
    """What a worker left behind."""

    status: int | None = None
    stack: str = ""
    stderr: str = ""
    error: str = ""

    @classmethod
    def of(cls, found: dict[str, Any], error: str) -> ExitInfo:
        return cls(**found, error=error)

    @property
    def cause(self) -> str:
        if self.error:
            return f"failed with {self.error.strip().splitlines()[-1]}"
        if self.status is None or self.status >= 0:
            return f"exited with status {self.status}"
        name = next((known.name for known in signal.Signals if known == -self.status), f"signal {-self.status}")
        return f"was killed by {name}" + " (by the kernel, if the host ran out of memory)" * (name == "SIGKILL")

    @property
    def details(self) -> str:
        parts = {"Error": self.error, "Python stack": self.stack, "End of stderr": self.stderr}
        return "\n\n".join(f"{title}:\n{text}" for title, text in parts.items() if text)
