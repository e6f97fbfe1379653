"""Lets a kernel that is written in Python be part of a captured graph."""

from __future__ import annotations

import ctypes
import traceback
from collections.abc import Callable

import torch

_RUNTIME = ctypes.CDLL("libascendcl.so")
_MODEL_EXECUTION_FAILED = 507011
_tasks: list[Callable[[], None]] = []


def is_capturing(device: torch.device) -> bool:
    return bool(_RUNTIME.standInAnyCapture() and _RUNTIME.standInIsCapturing(_stream(device)))


def capture(device: torch.device, task: Callable[[], None]) -> None:
    """Every replay will call `task`. It must hold no device tensor, just as a real graph holds none."""
    _tasks.append(task)
    _RUNTIME.standInCapture(_stream(device), _run, ctypes.c_void_p(len(_tasks)))


def _stream(device: torch.device) -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.npu.current_stream(device).npu_stream)  # asking drains the task queue


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def _run(number: int) -> int:
    try:
        with torch.no_grad():
            _tasks[number - 1]()
    except Exception:
        traceback.print_exc()
        return _MODEL_EXECUTION_FAILED
    return 0
