"""Runs the body of a test in a process that has imported the device's package, and has not used the device.

Importing takes seconds, so one server process does it and then forks for each test.
"""

import atexit
import contextlib
import functools
import inspect
import os
import pickle
import pkgutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytest

from npu_conformance import CheckFailed, Outcome, Target
from npu_suites.helpers.forks import run_in_fork

Variables = Mapping[str, str | None]
Test = Callable[..., None]
_LINES_SHOWN = 40


class Server:
    """Reads the name of a folder from its input, runs the request in it in a fork, and replies with the exit status."""

    running: "Server | None" = None

    def __init__(self, target: Target, variables: Variables) -> None:
        self.variables = variables
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        replies, reply_end = os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"{target.import_source}\nfrom {__name__} import serve\nserve({reply_end})"],
            env={name: value for name, value in {**os.environ, **variables}.items() if value is not None},
            cwd=tempfile.gettempdir(),
            stdin=subprocess.PIPE,
            stdout=self.log,
            stderr=self.log,
            pass_fds=[reply_end],
            text=True,
        )
        os.close(reply_end)
        self.replies = os.fdopen(replies)

    @classmethod
    def having(cls, target: Target, variables: Variables) -> "Server":
        if cls.running and (cls.running.variables != variables or cls.running.process.poll() is not None):
            cls.stop()
        cls.running = cls.running or cls(target, variables)
        return cls.running

    @classmethod
    def stop(cls) -> None:
        if server := cls.running:
            cls.running = None
            server.process.kill()
            server.process.communicate()
            server.replies.close()
            server.log.close()

    def run(self, folder: Path) -> int:
        with contextlib.suppress(BrokenPipeError):
            print(folder, file=self.process.stdin, flush=True)
        if status := self.replies.readline():
            return int(status)
        self.log.seek(0)
        lines = self.log.read().splitlines()[-_LINES_SHOWN:]
        raise CheckFailed(Outcome.FAIL, "a new process ended before it could run the test", lines)


atexit.register(Server.stop)


def serve(reply_end: int) -> None:
    for line in sys.stdin:
        folder = Path(line.rstrip("\n"))
        name, arguments = pickle.loads((folder / "request").read_bytes())
        body = inspect.unwrap(pkgutil.resolve_name(name))
        os.write(reply_end, b"%d\n" % run_in_fork(_run_body, reply_end, folder, body, arguments))


def _run_body(reply_end: int, folder: Path, body: Test, arguments: dict[str, Any]) -> None:
    os.close(reply_end)
    output = os.open(folder / "output", os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    os.chdir(folder / "work")
    try:
        body(**arguments)
        result = "passed", ""
    except pytest.skip.Exception as skip:
        result = "skipped", str(skip)
    except BaseException as error:
        result = "failed", _describe(error, body)
    sys.stdout.flush()
    (folder / "result").write_bytes(pickle.dumps(result))


def _describe(error: BaseException, body: Test) -> str:
    """pytest does not rewrite `assert` in the fork, so this names the line and the test's variables."""
    frame, line = next(each for each in traceback.walk_tb(error.__traceback__) if each[0].f_code is body.__code__)
    source = traceback.StackSummary.extract([(frame, line)])[0].line
    traceback.print_exception(error)
    for name, value in frame.f_locals.items():
        with contextlib.suppress(Exception):
            print(f"{name} = {value!r:.200}", file=sys.stderr)
    message = str(error).partition("\n")[0]
    return f"`{source}` raised {type(error).__name__}{': ' if message else ''}{message}"


def in_new_process(**variables: str | None) -> Callable[[Test], Test]:
    """The test runs in an empty folder, and its arguments are pickled. `variables` are set before the import."""

    def decorate(body: Test) -> Test:
        @functools.wraps(body)
        def test(npu_target: Target, **arguments: Any) -> None:
            __tracebackhide__ = True
            if npu_target.name in ("cpu", "sim"):
                pytest.skip(f"the {npu_target.name} target has no lazy initialisation, so it cannot be forked")
            _run(Server.having(npu_target, variables), f"{body.__module__}:{body.__name__}", arguments)

        signature = inspect.signature(body)
        target = inspect.Parameter("npu_target", inspect.Parameter.KEYWORD_ONLY)
        vars(test)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), target])
        return test

    return decorate


def _run(server: Server, name: str, arguments: dict[str, Any]) -> None:
    __tracebackhide__ = True
    with tempfile.TemporaryDirectory(prefix="pytest-npu-") as path:
        folder = Path(path)
        (folder / "work").mkdir()
        (folder / "output").touch()
        (folder / "request").write_bytes(pickle.dumps((name, arguments)))
        try:
            status = server.run(folder)
        except BaseException:
            Server.stop()  # its next reply would belong to this test
            raise
        lines = (folder / "output").read_text(errors="replace").splitlines()[-_LINES_SHOWN:]
        if status < 0:
            raise CheckFailed(Outcome.CRASH, f"a new process was killed by signal {-status}", lines)
        if not (folder / "result").exists():
            raise CheckFailed(Outcome.FAIL, f"a new process exited with status {status} during the test", lines)
        outcome, message = pickle.loads((folder / "result").read_bytes())
    if outcome == "skipped":
        pytest.skip(message)
    if outcome == "failed":
        raise CheckFailed(Outcome.FAIL, message, lines)
