"""The processes of one group of ranks, as the test's process sees them."""

import contextlib
import multiprocessing.connection
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from npu_conformance.distributed import rank
from npu_conformance.distributed.failures import RankState, failure_of
from npu_conformance.distributed.launcher import Launcher
from npu_conformance.distributed.messages import Request
from npu_conformance.targets import Target

_STARTING_SECONDS = 600
_OTHERS_SECONDS = 2  # after one rank has failed, for the others to say what happened to them
_STACK_SECONDS = 3
_EXITING_SECONDS = 10


class Group:
    """One process for each rank, joined in a default process group. It runs one call at a time."""

    def __init__(self, target: Target, size: int, launcher: Launcher, parent_folder: str | None) -> None:
        self.size = size
        self._folder = Path(tempfile.mkdtemp(prefix="ranks-", dir=parent_folder))
        self._processes: list[multiprocessing.process.BaseProcess] = []
        self._connections: list[multiprocessing.connection.Connection] = []
        self._output_read = [0] * size
        try:
            self._start(target, launcher)
            if failure := failure_of(self._wait(_STARTING_SECONDS), _STARTING_SECONDS, "while the ranks started, "):
                raise failure
        except BaseException:
            self.kill()
            raise

    def _start(self, target: Target, launcher: Launcher) -> None:
        for index in range(self.size):
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                arguments = theirs, target, index, self.size, self._folder
                self._processes.append(launcher.start(f"rank {index}", rank.serve, *arguments))
            self._connections.append(ours)

    @property
    def is_alive(self) -> bool:
        return bool(self._processes) and all(process.is_alive() for process in self._processes)

    def call(self, request: Request, seconds: float | None) -> list[RankState]:
        for connection in self._connections:
            with contextlib.suppress(ConnectionError):  # the wait reports its death
                connection.send(request)
        return self._wait(seconds)

    def close(self) -> None:
        """Let idle ranks release their communicators."""
        for connection in self._connections:
            with contextlib.suppress(ConnectionError):
                connection.send(None)
        deadline = time.monotonic() + _EXITING_SECONDS
        for process in self._processes:
            process.join(max(deadline - time.monotonic(), 0))
        self.kill()

    def kill(self) -> None:
        """End the ranks and all that they have started."""
        for process in self._processes:
            assert process.pid
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()  # one that has only just started has no process group yet
        for process, connection in zip(self._processes, self._connections, strict=True):
            process.join(_EXITING_SECONDS)  # its card's memory is free only after it has exited
            connection.close()
        self._processes, self._connections = [], []
        shutil.rmtree(self._folder, ignore_errors=True)

    def _wait(self, seconds: float | None) -> list[RankState]:
        states = [RankState(index) for index in range(self.size)]
        running = list(states)
        deadline = float("inf") if seconds is None else time.monotonic() + seconds
        while running and (left := deadline - time.monotonic()) > 0:
            # The process too, because a child of a dead rank may keep its connection open.
            events = [self._connections[each.index] for each in running]
            ends = [self._processes[each.index].sentinel for each in running]
            multiprocessing.connection.wait([*events, *ends], min(left, 3600))
            running = [state for state in running if not self._read_reply(state)]
            if any(state.has_failed for state in states):
                deadline = min(deadline, time.monotonic() + _OTHERS_SECONDS)
        self._ask_for_stacks(running)
        for state in states:
            self._read_files(state)
        return states

    def _read_reply(self, state: RankState) -> bool:
        """Whether the rank has replied or died."""
        connection, process = self._connections[state.index], self._processes[state.index]
        if connection.poll():
            try:
                state.reply = connection.recv()
                return True
            except (EOFError, OSError):
                process.join(_EXITING_SECONDS)
        state.status = process.exitcode
        return state.status is not None

    def _ask_for_stacks(self, states: list[RankState]) -> None:
        for pid in filter(None, (self._processes[state.index].pid for state in states)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, rank.STACK_SIGNAL)
        deadline, files = time.monotonic() + _STACK_SECONDS, [rank.stack_file(self._folder, s.index) for s in states]
        # The last frame of the main thread ends the dump.
        while time.monotonic() < deadline and not all(" in serve\n" in _read(file) for file in files):
            time.sleep(0.02)

    def _read_files(self, state: RankState) -> None:
        """The rank's output becomes the test's, so that pytest shows it and torch_npu's notices in it are seen."""
        if state.reply is None:
            state.stack = _read(rank.stack_file(self._folder, state.index))
        with contextlib.suppress(FileNotFoundError), open(rank.output_file(self._folder, state.index), "rb") as file:
            file.seek(self._output_read[state.index])
            state.output = file.read().decode(errors="replace")
            self._output_read[state.index] = file.tell()
        sys.stderr.writelines(f"[rank {state.index}] {line}\n" for line in state.output.splitlines())


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""
