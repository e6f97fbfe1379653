"""Runs torch_npu's own wrapper of each operator over empty kernels, then writes the CPU's values into its outputs.

Shapes, dtypes, strides, aliasing, resizing and errors are the wheel's. So are the values, where a wrapper launches no
empty kernel itself: an early return, a fallback to the CPU, or a composition of other operators.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch._ops import OpOverload

from npu_emulator import gaps, native, streams
from npu_emulator.eager import cpu_kernels, fused
from npu_emulator.eager.cpu_call import CpuCall, numbers_as_tensors
from npu_emulator.host_memory import never_traced

# Allocation, copies, views and metadata need no values from the CPU: csrc/kernels.c computes what they launch.
_COMPUTED_BY_THE_RUNTIME = frozenset(
    """empty empty_like empty_strided new_empty new_empty_strided empty_with_format copy_ _to_copy to clone contiguous
    _copy_from _copy_from_and_resize resize_ resize_as_ set_ is_set_to _local_scalar_dense record_stream is_pinned
    _pin_memory pin_memory as_strided_ squeeze_ unsqueeze_ _has_compatible_shallow_copy_type""".split()  # noqa: SIM905
)
_AUTOGRAD = "AutogradPrivateUse1"
# An autograd kernel is also given the tensors of tracing and of torch.func, which have no memory.
_WITHOUT_MEMORY = [getattr(torch._C.DispatchKey, name) for name in ("Python", "Functionalize", "FuncTorchGradWrapper")]
_UNWATCHED = -1  # as in csrc/launches.c
_libraries: list[torch.library.Library] = []  # a library takes its kernels with it when it is collected
_expected_shapes: list[list[tuple[int, ...]]] = []  # for each wrapper in progress, the answers to aclGetViewShape


def install(torch_npu: ModuleType) -> None:
    if os.environ.get("NPU_EMULATOR_HOST_KERNELS") == "0":
        return
    native.runtime().npuEmulatorAnswerShapesWith(_next_shape)
    streams.drain_after_external_events()
    npu = [*fused.operators(), *cpu_kernels.npu_operators()]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="(?s).*Overriding a previously registered kernel")
        for namespace, operators in (("aten", _aten_operators()), ("npu", npu)):
            _libraries.append(library := torch.library.Library(namespace, "IMPL"))
            for op, on_cpu in operators:
                for key in _dispatch_keys(op):
                    library.impl(op, _watched(op, key, on_cpu), key, with_keyset=True)


@contextlib.contextmanager
def without_values() -> Iterator[None]:
    """Any wrapper may launch empty kernels in this block. Its outputs stay uninitialised."""
    streams.drain()
    callers_launches = native.runtime().npuEmulatorSwapLaunches(1)  # as inside a wrapper whose values are invalid
    _expected_shapes.append([])
    try:
        yield
    finally:
        streams.drain()
        _expected_shapes.pop()
        native.runtime().npuEmulatorSwapLaunches(callers_launches)


def _aten_operators() -> Iterator[tuple[OpOverload, Callable[..., Any]]]:
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = qualified.partition("::")
        name, _, overload = rest.partition(".")
        if namespace != "aten" or name in _COMPUTED_BY_THE_RUNTIME:
            continue
        if torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "PrivateUse1"):
            # The wheel registers a few kernels under aten names that have no schema.
            op = getattr(getattr(torch.ops.aten, name, None), overload or "default", None)
            if op is not None and not op.is_view:
                yield op, cpu_kernels.for_aten(name, op)


def _dispatch_keys(op: OpOverload) -> list[str]:
    """Some wrappers, such as one_hot's, are registered as autograd kernels too, and never reach the backend's key."""
    if "RegisterAutogradNPU" in torch._C._dispatch_dump(op.name()):
        return ["PrivateUse1", _AUTOGRAD]
    return ["PrivateUse1"]


def _watched(op: OpOverload, key: str, on_cpu: Callable[..., Any]) -> Callable[..., Any]:
    wrapper = torch.library.get_kernel(op, key)  # stays callable once it is overridden
    swap_launches = native.runtime().npuEmulatorSwapLaunches

    def call_wrapper(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any], shapes: list[tuple[int, ...]]) -> Any:
        _expected_shapes.append(shapes)
        try:
            with numbers_as_tensors():
                return wrapper.call_boxed(keys, *args, **kwargs)
        finally:
            _expected_shapes.pop()
            streams.drain()

    @never_traced
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if key == _AUTOGRAD and any(map(keys.has, _WITHOUT_MEMORY)):
            with numbers_as_tensors():
                return wrapper.call_boxed(keys, *args, **kwargs)
        with streams.one_at_a_time:
            streams.drain()
            callers_launches = swap_launches(0)
            try:
                if callers_launches > 0:  # the calling wrapper's values are already invalid, and will be replaced
                    return call_wrapper(keys, args, kwargs, _expected_shapes[-1])
                cpu = CpuCall(op, on_cpu, args, kwargs)
                streams.run_or_capture(cpu.run)  # first, because the wrapper may overwrite what it writes in place
                if op is torch.ops.aten.bincount.default:
                    return _without_the_wrapper(cpu, args[0].device)
                result = call_wrapper(keys, args, kwargs, cpu.data_dependent_shapes())
                if op is torch.ops.aten.fill_.Scalar:  # csrc/kernels.c takes any number, and CANN may not
                    cpu.raise_if_it_failed()
                if not swap_launches(0):
                    return result
                if isinstance(cpu.result, bool):  # equal reads its answer back from an empty kernel
                    return cpu.result
                if key == _AUTOGRAD:
                    _distrust_backward(op, result)
                if not cpu.write_into(args, kwargs, result):
                    if callers_launches == _UNWATCHED:
                        cpu.raise_if_it_failed()
                    else:  # CANN may accept this call, so the CPU's run of the calling operator decides
                        callers_launches += 1
                return result
            finally:
                swap_launches(callers_launches)

    return kernel


def _distrust_backward(op: OpOverload, result: Any) -> None:
    """The operators inside this wrapper ran on invalid values, and have saved those for the backward pass."""

    def record_gap(gradients: Any) -> None:
        raise gaps.record(gaps.NO_CPU_KERNEL, f"the backward pass of {op}")

    for output in result if isinstance(result, (list, tuple)) else [result]:
        if isinstance(output, torch.Tensor) and output.grad_fn:
            output.grad_fn.register_prehook(record_gap)


def _without_the_wrapper(cpu: CpuCall, device: torch.device) -> torch.Tensor:
    """bincount's wrapper sizes its output from a value that an empty kernel should have computed."""
    cpu.raise_if_it_failed()
    gaps.record("run a wrapper that reads a kernel's result", "aten.bincount")
    return cpu.result.to(device)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int64))
def _next_shape(sizes: Any) -> int:
    if not (_expected_shapes and _expected_shapes[-1]):
        return -1
    shape = _expected_shapes[-1].pop(0)
    for axis, size in enumerate(shape):
        sizes[axis] = size
    return len(shape)
