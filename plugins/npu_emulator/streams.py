"""Puts work that Python does in order with torch_npu's task queue, and into captured graphs."""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

import torch

from npu_emulator import native
from npu_emulator.host_memory import never_traced, plain_cpu_operators

# One operator or generated kernel at a time, because the runtime counts launches for the whole process.
one_at_a_time = threading.RLock()
_MODEL_EXECUTION_FAILED = 507011
_captured: list[Callable[[], None]] = []


def drain() -> None:
    """Wait until the task queue has run all that it holds. Raises if something in it has failed."""
    torch_npu = sys.modules["torch_npu"]
    if torch_npu.npu.is_initialized():
        torch_npu._C._npu_synchronize()


def is_capturing() -> bool:
    runtime = native.runtime()
    return bool(runtime.npuEmulatorAnyCapture() and runtime.npuEmulatorIsCapturing(_current_stream()))


def run_or_capture(work: Callable[[], None]) -> None:
    """Do the work now, or at each replay if the current stream is capturing. The queue must be empty.

    Like a real graph, captured work must hold addresses and no device tensor.
    """
    if is_capturing():
        _captured.append(work)
        native.runtime().npuEmulatorCapture(_current_stream(), _replay, ctypes.c_void_p(len(_captured)))
    else:
        work()


def drain_after_external_events() -> None:
    """Recording one resumes a replay on the queue's thread, which then needs the GIL. Draining here releases it."""
    event = getattr(sys.modules["torch_npu"].npu, "ExternalEvent", None)
    if event is None:
        return
    record = event.record

    @functools.wraps(record)
    def record_and_drain(*args: Any, **kwargs: Any) -> None:
        record(*args, **kwargs)
        drain()

    event.record = record_and_drain


def _current_stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.npu.current_stream().npu_stream)  # type: ignore[attr-defined]


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
@never_traced
def _replay(number: int) -> int:
    try:
        with plain_cpu_operators():
            _captured[number - 1]()
    except Exception:
        traceback.print_exc()
        return _MODEL_EXECUTION_FAILED
    return 0
