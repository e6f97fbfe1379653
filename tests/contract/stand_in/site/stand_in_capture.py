"""Lets a kernel that is written in Python be part of a captured graph."""

from __future__ import annotations

import ctypes
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_RUNTIME = ctypes.CDLL("libascendcl.so")
_MODEL_EXECUTION_FAILED = 507011
_tasks: list[Callable[[], None]] = []


def is_capturing(device: torch.device) -> bool:
    return bool(_RUNTIME.standInAnyCapture() and _RUNTIME.standInIsCapturing(_stream(device)))


def capture(device: torch.device, on_cpu: Callable[..., Any], call: Any, to_host: Callable[[Any], Any]) -> Any:
    """Allocate the results of `on_cpu(*args, **kwargs)` and leave the work to each replay.

    Like a real graph, the task holds addresses and no device tensor, so it keeps no memory from being reused.
    """
    args, kwargs = tree_map(to_host, call)
    originals = {}

    def blank(view: Any, original: Any) -> Any:
        if not isinstance(view, Tensor):
            return view
        zeros = torch.zeros_like(view)  # what is in the memory now may be no valid index
        originals[id(zeros)] = original
        return zeros

    def allocated(result: Tensor) -> Tensor:
        if id(result) in originals:
            return originals[id(result)]
        return torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device=device)

    blank_args, blank_kwargs = tree_map(blank, (args, kwargs), call)
    results = tree_map_only(Tensor, allocated, on_cpu(*blank_args, **blank_kwargs))
    places = tree_leaves(tree_map(to_host, results))

    def task() -> None:
        for place, value in zip(places, tree_leaves(on_cpu(*args, **kwargs)), strict=True):
            if isinstance(place, Tensor):
                place.copy_(value)

    _tasks.append(task)
    _RUNTIME.standInCapture(_stream(device), _run, ctypes.c_void_p(len(_tasks)))
    return results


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
