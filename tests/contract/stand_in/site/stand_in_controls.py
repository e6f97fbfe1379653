"""What a test that runs on the stand-in can tell it, or ask of it."""

from __future__ import annotations

import ctypes
import functools

VECTOR_CORE_EXCEPTION = 507035


def fail_next_kernel(code: int = VECTOR_CORE_EXCEPTION) -> None:
    """With TASK_QUEUE_ENABLE=1 the failure poisons torch_npu's real task queue.

    A cast such as `x.half()` returns before its kernel runs, so the error surfaces later, as it does on a card.
    """
    _runtime().standInFailNextKernel(code)


def kernels_run() -> int:
    return int(_runtime().standInKernelsRun())


@functools.cache
def _runtime() -> ctypes.CDLL:
    runtime = ctypes.CDLL("libascendcl.so")
    runtime.standInKernelsRun.restype = ctypes.c_long
    return runtime
