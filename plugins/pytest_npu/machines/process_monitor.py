"""The controller's hands on a host: it watches the worker processes there, and ends them."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from pathlib import Path
from typing import Any

import psutil

from npu_conformance.errors import SetupError
from pytest_npu.machines.machine import Machine

STACK_SIGNAL = signal.SIGURG  # ignored by default, and no one else's
MARK = "PYTEST_NPU_WORKER"  # in the environment of everything that a worker starts

_STDERR_BYTES = 4000
_HARNESS_FRAME = re.compile(r'File ".*/(_pytest|pluggy|execnet|xdist|pytest_npu)/|File "<string>"|^Extension modules')


def stack_file(folder: str | Path, worker: str) -> Path:
    return Path(folder, f"{worker}.stack")


def stderr_file(folder: str | Path, worker: str) -> Path:
    return Path(folder, f"{worker}.stderr")


class ProcessMonitor(Machine):
    """It runs in the parent of the workers: the controller, or the process that serves a remote host."""

    def __init__(self, target: str, simulator: dict[str, Any]) -> None:
        self._workers: dict[str, int] = {}
        super().__init__(target, simulator)

    def mark(self, worker: str) -> str:
        return f"{self._folder.name}/{worker}"

    def watch(self, worker: str, pid: int) -> None:
        self._workers[worker] = pid

    def ended(self) -> dict[str, int]:
        """The exit status of each worker that is no longer running. Negative for a signal."""
        return {worker: status for worker, pid in self._workers.items() if (status := _status(pid)) is not None}

    def interrupt(self) -> None:
        for pid in self._workers.values():
            _signal(pid, signal.SIGINT)

    def end(self, worker: str, hung: bool = False) -> dict[str, Any]:
        """Kill the worker and all that it started, and say what it left behind."""
        pid = self._workers.pop(worker)
        stack, stderr = stack_file(self._folder, worker), stderr_file(self._folder, worker)
        if hung:
            _signal(pid, STACK_SIGNAL)
            _wait_until_written(stack)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        self._kill_strays(worker)
        # Its card's memory is free only once it is gone. One that is stuck in the driver is left behind.
        deadline = time.monotonic() + 10
        while (status := _status(pid)) is None and time.monotonic() < deadline:
            time.sleep(0.01)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)
        frames = [line for line in _take(stack, 100_000).splitlines() if not _HARNESS_FRAME.search(line)]
        return {"status": status, "stack": _without_idle_threads(frames), "stderr": _take(stderr, _STDERR_BYTES)}

    def close(self) -> None:
        for worker in list(self._workers):
            self.end(worker)
        super().close()

    def _kill_strays(self, worker: str) -> None:
        """Children that left the process group."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(MARK) == self.mark(worker):
                    process.kill()


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _status(pid: int) -> int | None:
    """Leaves the process unreaped, so that its id cannot pass to another before its group is killed."""
    try:
        end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # started through a wrapper, or reaped already
        return None if psutil.pid_exists(pid) else 0
    if end is None:
        return None
    return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status


def _wait_until_written(path: Path) -> None:
    size, deadline = 0, time.monotonic() + 3
    while time.monotonic() < deadline:
        time.sleep(0.05)
        previous, size = size, path.stat().st_size if path.exists() else 0
        if size and size == previous:
            return


def _take(path: Path, last_bytes: int) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(path.stat().st_size - last_bytes, 0))
            return file.read().decode(errors="replace").strip()
    except FileNotFoundError:
        return ""
    finally:
        path.unlink(missing_ok=True)


def _without_idle_threads(lines: list[str]) -> str:
    """A thread with only the harness's frames is left as a bare heading."""
    blocks = "\n".join(lines).split("\n\n")
    return "\n\n".join(block for block in blocks if "\n" in block.strip() or not block.startswith("Thread")).strip()


def serve(channel: Any) -> None:
    """Be the agent of a remote host, until the controller goes."""
    agent = None
    try:
        for method, arguments in channel:
            try:
                if agent is None:
                    agent = ProcessMonitor(*arguments)
                    channel.send((True, None))
                else:
                    channel.send((True, getattr(agent, method)(*arguments)))
            except SetupError as error:
                channel.send((False, str(error)))
    finally:
        if agent:
            agent.close()
