"""Tests that end a process: with `pytest.exit`, with `os._exit`, or in a child that they have forked."""

import os
import sys
import traceback

import pytest


def exit_reason(excinfo: pytest.ExceptionInfo[BaseException]) -> str:
    return f"pytest.exit was called: {excinfo.value}" if isinstance(excinfo.value, pytest.exit.Exception) else ""


def end_if_forked(test_process: int, error: BaseException | None) -> None:
    """A child that returns to pytest would go on with the run, and wait forever on its parent's connections."""
    if os.getpid() == test_process:
        return
    status = error.code if isinstance(error, SystemExit) else error and "".join(traceback.format_exception(error))
    try:
        if status is not None and not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status if isinstance(status, int) else 0)


def forbid_silent_exit(patch: pytest.MonkeyPatch) -> None:
    """For a run without workers, where a test's `os._exit(0)` would be the exit status of the whole run."""
    real_exit, process = os._exit, os.getpid()

    def exit_as_failed(status: int) -> None:
        if status == 0 and os.getpid() == process:
            os.write(2, b"\nA test called os._exit(0), which only a run with workers can survive.\n")
            status = pytest.ExitCode.TESTS_FAILED
        real_exit(status)

    patch.setattr(os, "_exit", exit_as_failed)
