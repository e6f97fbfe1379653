"""The C runtime, as Python reaches it."""

from __future__ import annotations

import ctypes
import functools

VECTOR_CORE_EXCEPTION = 507035


@functools.cache
def runtime() -> ctypes.PyDLL:
    library = ctypes.PyDLL("libascendcl.so")  # its calls are short, so they keep the GIL
    library.npuEmulatorKernelsRun.restype = ctypes.c_long
    return library


def fail_next_kernel(code: int = VECTOR_CORE_EXCEPTION) -> None:
    """Make the next kernel fail. That poisons torch_npu's real task queue.

    A cast such as `x.half()` returns before its kernel runs, so the error is raised later, as it is on a card.
    """
    runtime().npuEmulatorFailNextKernel(code)


def kernels_run() -> int:
    return int(runtime().npuEmulatorKernelsRun())
