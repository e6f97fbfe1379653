"""Starts replacement workers as forks of one process that has already imported torch."""

import contextlib
import os
import shlex
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path

from npu_conformance.targets.base import NO_AUTOLOAD
from pytest_npu.machines import fork_process

_RUN = "import runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]](*sys.argv[3:])"


class ForkServer:
    """Holds the server's process, which starts when the first replacement is needed, and how its children ended.

    The server imports only torch and pytest. It loads neither torch_npu nor a driver, which may read the list of
    visible cards as it loads. So each worker binds to its card and starts its device as a new process does.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._import_path: list[str] | None = None
        self._is_allowed, self._is_ready = True, False
        self._process: subprocess.Popen[bytes] | None = None
        self._ends: dict[int, int] = {}

    def learn(self, import_path: list[str] | None) -> None:
        """Take the `sys.path` of a worker. None says that a fork may differ from a new process, and ends forking."""
        self._import_path = import_path
        self._is_allowed &= import_path is not None

    def launcher(self, environment: dict[str, str]) -> str | None:
        """The command that execnet is to use as Python, or None if this worker must start in the usual way."""
        if not (self._is_allowed and self._import_path):
            return None
        if self._process is None:
            self._start({**environment, **NO_AUTOLOAD})
        self._read_reports()
        return shlex.join(self._command("request", "-I", "-S")) if self._is_ready else None

    def status(self, pid: int) -> int | None:
        """The exit status of a fork that has ended, negative for a signal."""
        self._read_reports()
        return self._ends.get(pid)

    def forget(self, pid: int) -> None:
        self._ends.pop(pid, None)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._connection.close()

    def _command(self, function: str, *flags: str) -> list[str]:
        return [sys.executable, *flags, "-c", _RUN, fork_process.__file__, function, str(self._folder)]

    def _start(self, variables: dict[str, str]) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [*self._command("serve", "-u"), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the controller, which ends the workers in order
            )
        with contextlib.suppress(OSError):
            self._connection.send((self._import_path, variables))

    def _read_reports(self) -> None:
        try:
            while self._process and self._connection.poll():
                if report := self._connection.recv():
                    pid, code, status = report
                    self._ends[pid] = status if code == os.CLD_EXITED else -status
                self._is_ready = True
        except (EOFError, OSError):  # the server is dead
            self._is_ready = False
