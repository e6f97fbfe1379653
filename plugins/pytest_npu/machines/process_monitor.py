"""Monitors and kills the worker processes on one machine."""

import contextlib
import os
import re
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from npu_conformance.utils.child_process import how_it_ended
from pytest_npu.machines.fork_server import ForkServer
from pytest_npu.machines.machine import Machine

STACK_SIGNAL = signal.SIGURG  # ignored by default, and not used by torch or pytest
_MARK = "PYTEST_NPU_WORKER"  # in the environment of everything that a worker starts

_STDERR_BYTES = 4000
_HARNESS_FRAME = re.compile(r'File ".*/(_pytest|pluggy|execnet|xdist|pytest_npu)/|File "<string>"|^Extension modules')


def stack_file(folder: str | Path, worker: str) -> Path:
    return Path(folder, f"{worker}.stack")


def stderr_file(folder: str | Path, worker: str) -> Path:
    return Path(folder, f"{worker}.stderr")


@dataclass
class ExitInfo:
    """How a worker's process ended."""

    status: int | None = None  # negative for a signal
    stack: str = ""
    stderr: str = ""
    error: str = ""  # an exception that xdist reported

    @property
    def cause(self) -> str:
        if self.error:
            return f"failed with {self.error.strip().splitlines()[-1]}"
        if self.status is None:
            return "did not exit, even when it was killed"
        hint = " (by the kernel, if the host ran out of memory)" if self.status == -signal.SIGKILL else ""
        return how_it_ended(self.status) + hint

    @property
    def details(self) -> str:
        parts = {"Error": self.error, "Python stack": self.stack, "End of stderr": self.stderr}
        return "\n\n".join(f"{title}:\n{text}" for title, text in parts.items() if text)


class ProcessMonitor(Machine):
    """A machine with the process ids of its workers. It runs in their parent: the controller, or a remote gateway."""

    def __init__(self, target: str, simulator: dict[str, Any]) -> None:
        self._workers: dict[str, int] = {}
        self.forks: ForkServer | None = None
        super().__init__(target, simulator)
        self.forks = ForkServer(self._folder) if sys.platform == "linux" else None

    def worker_environment(self, worker: str, cards: list[int], backend: str | None, workers: int) -> dict[str, str]:
        return {**self.environment(cards, backend, workers), _MARK: f"{self._folder.name}/{worker}"}

    def watch(self, worker: str, pid: int) -> None:
        self._workers[worker] = pid

    def exited(self) -> list[str]:
        return [worker for worker, pid in self._workers.items() if self._status(pid) is not None]

    def interrupt(self) -> None:
        for pid in self._workers.values():
            _signal(pid, signal.SIGINT)

    def kill(self, worker: str, hung: bool = False) -> ExitInfo:
        """Kill the worker and every process that it started. A hung worker is first asked for its stack."""
        pid = self._workers.pop(worker)
        stack, stderr = stack_file(self._folder, worker), stderr_file(self._folder, worker)
        if hung:
            _signal(pid, STACK_SIGNAL)
            _wait_until_written(stack)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        self._kill_detached_children(worker)
        # Its card's memory is free only after it has exited. One that is stuck in the driver is left running.
        deadline = time.monotonic() + 10
        while (status := self._status(pid)) is None and time.monotonic() < deadline:
            time.sleep(0.01)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)
        if self.forks:
            self.forks.forget(pid)
        frames = [line for line in _read_and_delete(stack, 100_000).splitlines() if not _HARNESS_FRAME.search(line)]
        return ExitInfo(status, _without_idle_threads(frames), _read_and_delete(stderr, _STDERR_BYTES))

    def close(self) -> None:
        for worker in list(self._workers):
            self.kill(worker)
        if self.forks:
            self.forks.close()
        super().close()

    def _status(self, pid: int) -> int | None:
        """Leaves the process unreaped, so that its id cannot pass to another before its group is killed."""
        try:
            end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # forked, started through a wrapper, or reaped already
            exists = psutil.pid_exists(pid)
            status = self.forks.status(pid) if self.forks else None
            return status if exists else status or 0
        if end is None:
            return None
        return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status

    def _kill_detached_children(self, worker: str) -> None:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == f"{self._folder.name}/{worker}":
                    process.kill()


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _wait_until_written(path: Path) -> None:
    size, deadline = 0, time.monotonic() + 3
    while time.monotonic() < deadline:
        time.sleep(0.05)
        previous, size = size, path.stat().st_size if path.exists() else 0
        if size and size == previous:
            return


def _read_and_delete(path: Path, last_bytes: int) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(path.stat().st_size - last_bytes, 0))
            return file.read().decode(errors="replace").strip()
    except FileNotFoundError:
        return ""
    finally:
        path.unlink(missing_ok=True)


def _without_idle_threads(lines: list[str]) -> str:
    """Drop the threads of which only a heading is left, because all their frames were the harness's."""
    blocks = "\n".join(lines).split("\n\n")
    return "\n\n".join(block for block in blocks if "\n" in block.strip() or not block.startswith("Thread")).strip()
