"""Interprets a generated kernel right after torch_npu's own wrapper has launched it through the task queue.

The addresses come from that launch. The tensors that Python passed say only where each buffer ends.
"""

import ctypes
import functools
import os
import traceback
from types import ModuleType
from typing import Any

import torch

from npu_emulator import native, streams
from npu_emulator.ascendc.graph import Graph
from npu_emulator.ascendc.interpreter import Launch
from npu_emulator.ascendc.kernel_source import MAX_SIZE_VARIABLES
from npu_emulator.host_memory import never_traced, plain_cpu_operators

_parsed = functools.lru_cache(maxsize=256)(Graph.from_json)
_KERNEL_FAILED = 507035


class _Note(ctypes.Structure):
    """GraphLaunch in csrc/launches.c."""

    _fields_ = (("graph", ctypes.c_char_p), ("capacity", ctypes.c_uint64), ("words", ctypes.POINTER(ctypes.c_int64)))


def install(module: ModuleType) -> None:
    launch = module.NpuInductorKernel.__call__
    expect = native.runtime().npuEmulatorExpectGraph
    if os.environ.get("TASK_QUEUE_ENABLE") == "0":
        native.runtime().npuEmulatorInterpretGraphsWith(_interpret_launch_from_cpp)

    @never_traced
    def launch_and_interpret(kernel: Any, *arguments: Any) -> None:
        capacity = 2 * len(arguments) + MAX_SIZE_VARIABLES  # an argument may be an input and an output
        words = (ctypes.c_int64 * capacity)()
        note = _Note(None, capacity, words)
        with streams.one_at_a_time:
            expect(ctypes.byref(note))
            try:
                launch(kernel, *arguments)
            finally:
                try:
                    streams.drain()
                finally:
                    expect(None)
            if note.graph is None:  # a poisoned queue drops it
                return
            with plain_cpu_operators():
                storages = [each.untyped_storage() for each in arguments if isinstance(each, torch.Tensor)]
                buffers = [range(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages]
                streams.run_or_capture(Launch(_parsed(note.graph), list(words), buffers).run)

    module.NpuInductorKernel.__call__ = launch_and_interpret


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_uint64)
@never_traced
def _interpret_launch_from_cpp(graph: bytes, words: Any, count: int) -> int:
    """Inductor's `cpp_wrapper` passes no tensors, so the allocator says where each buffer ends."""
    try:
        segments = torch.npu.memory_snapshot()  # type: ignore[attr-defined]
        blocks = [block for each in segments for block in each["blocks"] if block["state"] == "active_allocated"]
        buffers = [range(block["address"], block["address"] + block["requested_size"]) for block in blocks]
        with streams.one_at_a_time, plain_cpu_operators():
            streams.run_or_capture(Launch(_parsed(graph), words[:count], buffers).run)
    except Exception:
        traceback.print_exc()
        return _KERNEL_FAILED
    return 0
