"""Reservations of memory between processes, so that large tests on one card run one after another.

A lease is a file that its process keeps locked, so it dies with the process. A process holds one lease at most and
takes all its memory at once, so a holder never waits and there is no deadlock. Waiting processes are served in order.
"""

import fcntl
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from npu_conformance.errors import SetupError
from npu_conformance.utils.byte_sizes import format_size

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class FreeMemory:
    free: int
    freeable: int  # what would be free if every other process released its memory


@dataclass(frozen=True)
class Need:
    resource: str  # the same in every process that means this memory
    description: str
    size: int
    measure: Callable[[], FreeMemory]


class DoesNotFit(Exception):
    def __init__(self, need: Need, free: int) -> None:
        self.need = need
        super().__init__(
            f"insufficient {need.description} memory: needs {format_size(need.size)} ({need.size} bytes), "
            f"{format_size(free)} ({free} bytes) free"
        )


def default_folder() -> Path:
    return Path(tempfile.gettempdir(), f"pytest-npu-leases-{os.getuid()}")


class Lease:
    """A reservation of memory. It holds its numbered, locked file from `acquire` until `release`."""

    def __init__(self, folder: Path, needs: Sequence[Need]) -> None:
        self._folder = folder
        self._needs = needs
        self._queue_lock = FileLock(folder / "lock")
        self._file: IO[str] | None = None

    def acquire(self, patience: float) -> None:
        """Wait until the memory is free and promised to no one else, or raise DoesNotFit.

        Memory that another process holds without a lease may be freed soon, so it is awaited for `patience` seconds.
        """
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._queue_lock:
                last = max((int(path.stem) for path in self._folder.glob("*.lease")), default=0)
                self._file = open(self._folder / f"{last + 1:012d}.lease", "w")  # noqa: SIM115
                fcntl.flock(self._file, fcntl.LOCK_EX)
                json.dump({need.resource: need.size for need in self._needs}, self._file)
                self._file.flush()
            self._wait(patience)
        except BaseException as error:
            self.release()
            if isinstance(error, OSError):
                raise SetupError(f"cannot keep memory leases in {self._folder}: {error}") from error
            raise

    def release(self) -> None:
        if self._file:
            fcntl.flock(self._file, fcntl.LOCK_UN)  # closing is not enough if a forked child has the file too
            self._file.close()
            self._file = None

    def _wait(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while True:
            # Others are read before memory is measured: one that ends in between then counts twice, not never.
            with self._queue_lock:
                ahead = list(self._earlier_leases())
            measured = [(need, need.measure()) for need in self._needs]
            for need, memory in measured:
                if memory.freeable < need.size:
                    raise DoesNotFit(need, memory.free)
            # Memory that earlier leases have already allocated is counted twice. That can only cause a longer wait.
            promised = {need.resource: sum(lease.get(need.resource, 0) for lease in ahead) for need in self._needs}
            short = [(need, memory) for need, memory in measured if memory.free - promised[need.resource] < need.size]
            if not short:
                return
            if any(promised[need.resource] for need, _ in short):
                deadline = time.monotonic() + patience
            elif time.monotonic() >= deadline:
                raise DoesNotFit(short[0][0], short[0][1].free)
            time.sleep(_POLL_SECONDS)

    def _earlier_leases(self) -> Iterator[dict[str, Any]]:
        assert self._file is not None
        for path in sorted(self._folder.glob("*.lease")):
            if str(path) == self._file.name:
                return
            with open(path) as other:
                try:
                    fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield json.load(other)
                else:
                    path.unlink()
