"""Calls functions on the stand-in, each in a process of its own, while importing torch_npu only once.

A server imports it, which initialises no card, and forks for each call. Whatever depends on the import itself needs
`StandIn.run` instead.
"""

from __future__ import annotations

import importlib
import inspect
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from stand_in import StandIn

_SECONDS = 300


class ForkServer:
    def __init__(self, stand_in: StandIn, scratch: Path) -> None:
        self._scratch = scratch
        self._calls = 0
        self._connection, theirs = Pipe()
        with theirs:
            self._server = subprocess.Popen(
                [stand_in.python, "-m", __name__, str(theirs.fileno())],
                env=stand_in.environment({"PYTHONPATH": str(Path(__file__).resolve().parent)}),
                pass_fds=[theirs.fileno()],
            )

    def __call__(self, function: Callable[..., Any], *arguments: Any, **variables: str) -> Any:
        """The result of a module-level function. Keywords are environment variables. Its output is printed here."""
        self._calls += 1
        folder = self._scratch / str(self._calls)
        folder.mkdir()
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"), **variables}
        self._connection.send((inspect.getfile(function), function.__name__, arguments, variables, folder))
        status = self._connection.recv()
        output = (folder / "output").read_text(errors="replace")
        print(output)
        if status:
            raise AssertionError(f"{function.__name__} ended with status {status} on the stand-in:\n{output[-4000:]}")
        return pickle.loads((folder / "result").read_bytes())

    def close(self) -> None:
        self._connection.close()
        self._server.wait()


def _serve(connection: Connection) -> None:
    importlib.import_module("torch_npu")
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        if (child := os.fork()) == 0:
            try:
                os._exit(_answer(*request))
            finally:
                os._exit(1)
        connection.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _answer(file: str, name: str, arguments: tuple[Any, ...], variables: dict[str, str], folder: Path) -> int:
    signal.alarm(_SECONDS)
    os.chdir(folder)
    os.environ.update(variables)
    with open("output", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    try:
        sys.path.insert(0, os.path.dirname(file))
        function = getattr(importlib.import_module(Path(file).stem), name)
        (folder / "result").write_bytes(pickle.dumps(function(*arguments)))
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
