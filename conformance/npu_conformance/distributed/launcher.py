"""Starts ranks by forking a server that has imported torch and has opened no card.

The private names of multiprocessing that this needs are all here.
"""

import contextlib
import multiprocessing.forkserver
import multiprocessing.util
import os
import signal
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any
from unittest import mock

import torch.multiprocessing

_LONGEST_FOLDER = 85  # for the server's socket, whose path has at most 107 bytes


class Launcher:
    """A fork server of our own: torch_npu reads some variables as it loads, so each set of them needs a new server."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self._server: Any = multiprocessing.forkserver.ForkServer()

    def start(self, name: str, function: Callable[..., None], *arguments: Any) -> BaseProcess:
        can_fork = len(os.fsencode(multiprocessing.util.get_temp_dir())) <= _LONGEST_FOLDER
        context: Any = torch.multiprocessing.get_context("forkserver" if can_fork else "spawn")
        process: BaseProcess = context.Process(target=function, args=arguments, name=name)
        self._server.set_forkserver_preload(["torch", function.__module__])
        connect = self._server.connect_to_new_process
        with (
            mock.patch.dict(os.environ, self.environment),
            mock.patch.object(multiprocessing.forkserver, "connect_to_new_process", connect),
        ):
            process.start()
        return process

    def close(self) -> None:
        if pid := self._server._forkserver_pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)  # it would wait for whatever a rank has forked and detached
            with contextlib.suppress(ChildProcessError, FileNotFoundError):
                self._server._stop()
