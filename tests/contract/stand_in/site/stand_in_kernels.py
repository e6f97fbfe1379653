"""Replaces torch_npu's aten arithmetic with PyTorch's CPU kernels, run on host views of device memory.

The price is that torch_npu's own wrappers of those operators, and their argument checks, are bypassed.
"""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import stand_in_capture
import stand_in_controls
import stand_in_fused
import torch
from torch._C._dynamo import eval_frame
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

# Allocation, copies, views and metadata stay with the real torch_npu.
_LEFT_TO_THE_WHEEL = frozenset(
    """empty empty_like empty_strided new_empty new_empty_strided empty_with_format copy_ _to_copy to clone contiguous
    _copy_from _copy_from_and_resize resize_ resize_as_ set_ is_set_to _local_scalar_dense record_stream is_pinned
    _pin_memory pin_memory as_strided_ squeeze_ unsqueeze_ _has_compatible_shallow_copy_type""".split()  # noqa: SIM905
)
_TAKES_CPU_INDICES = frozenset({"index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index"})
_CPU = torch.device("cpu")
_libraries: list[torch.library.Library] = []  # a library takes its kernels with it when it is collected


def install() -> None:
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="(?s).*Overriding a previously registered kernel")
        for name, op in _operators():
            on_cpu = _matmul_backward if name == "matmul_backward" else op
            library.impl(op, _host_kernel(name, op, on_cpu), "PrivateUse1")
        _libraries.append(fused := torch.library.Library("npu", "IMPL"))
        for name, op, on_cpu in stand_in_fused.operators():
            fused.impl(op, _host_kernel(name, op, on_cpu), "PrivateUse1")


def _operators() -> Iterator[tuple[str, torch._ops.OpOverload]]:
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = qualified.partition("::")
        name, _, overload = rest.partition(".")
        if namespace != "aten" or name in _LEFT_TO_THE_WHEEL:
            continue
        if torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "PrivateUse1"):
            # The wheel registers a few kernels under aten names that have no schema.
            op = getattr(getattr(torch.ops.aten, name, None), overload or "default", None)
            if op is not None and not op.is_view:
                yield name, op


def _host_kernel(name: str, op: torch._ops.OpOverload, on_cpu: Callable[..., Any]) -> Callable[..., Any]:
    is_random = torch.Tag.nondeterministic_seeded in op.tags

    def kernel(*args: Any, **kwargs: Any) -> Any:
        leaves = tree_leaves((args, kwargs))
        device = _device_of(name, leaves, kwargs.get("device"))
        if stand_in_capture.is_capturing(device):
            return stand_in_capture.capture(device, on_cpu, (args, kwargs), _HostCall(device, dropped=False).to_host)
        call = _HostCall(device, dropped=_queue_is_on() and not _passes_through_queue(device))
        host_args, host_kwargs = tree_map(call.to_host, (args, kwargs))
        with _seeded_from_device(device, leaves) if is_random else contextlib.nullcontext():
            return tree_map_only(torch.Tensor, call.to_device, on_cpu(*host_args, **host_kwargs))

    # Dynamo would trace this as the user's code when an operator runs eagerly inside a compiled function.
    # torch.compiler.disable would load Dynamo.
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(kernel.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return kernel


def _matmul_backward(
    gradient: torch.Tensor, left: torch.Tensor, right: torch.Tensor, wanted: list[bool]
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """torch_npu differentiates matmul as one operator. The CPU takes it apart first, and so has no such kernel."""
    a, b = left, right
    if b.dim() == 1:
        b, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.dim() == 1:
        a, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    return (
        (gradient @ b.mH).sum_to_size(a.shape).reshape(left.shape) if wanted[0] else None,
        (a.mH @ gradient).sum_to_size(b.shape).reshape(right.shape) if wanted[1] else None,
    )


class _HostCall:
    """Carries one call's arguments to the host, and its results back. A dropped call changes no device memory."""

    def __init__(self, device: torch.device, dropped: bool) -> None:
        self._device = device
        self._dropped = dropped
        self._originals: dict[int, torch.Tensor] = {}

    def to_host(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.device.type == "npu":
            view = _host_view(value)
            if self._dropped or value.numel() == 0:  # an empty `out` must be able to grow; borrowed memory cannot
                view = view.clone()
            self._originals[id(view)] = value
            return view
        if isinstance(value, torch.Generator):
            return None  # see _seeded_from_device
        return _CPU if isinstance(value, torch.device) else value

    def to_device(self, result: torch.Tensor) -> torch.Tensor:
        original = self._originals.get(id(result))
        if original is None:
            return (torch.zeros_like(result) if self._dropped else result).to(self._device)
        if original.shape != result.shape:
            values = result.clone()  # it may be a view of the memory that is about to be resized
            original.resize_(values.shape).copy_(values)
        return original


def _host_view(tensor: torch.Tensor) -> torch.Tensor:
    storage = tensor.untyped_storage()
    borrowed = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), _CPU, storage.nbytes())
    view = torch.empty(0, dtype=tensor.dtype, device=_CPU)
    view.set_(borrowed, tensor.storage_offset(), tensor.shape, tensor.stride())
    view = view.conj() if tensor.is_conj() else view
    return torch._neg_view(view) if tensor.is_neg() else view


def _device_of(name: str, leaves: list[Any], requested: torch.device | None) -> torch.device:
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    devices = {t.device for t in tensors if t.device != _CPU or (t.dim() > 0 and name not in _TAKES_CPU_INDICES)}
    if len(devices) > 1:
        found = sorted(map(str, devices))
        raise RuntimeError(f"stand-in: Expected all tensors to be on the same device, but {name} got {found}")
    return requested or devices.pop()


def _queue_is_on() -> bool:
    return os.environ.get("TASK_QUEUE_ENABLE") != "0" and os.environ.get("ASCEND_LAUNCH_BLOCKING") != "1"


def _passes_through_queue(device: torch.device) -> bool:
    """Send a real kernel through the task queue and wait for it, so that a host kernel shares the queue's fate."""
    torch.npu.synchronize(device)
    before = stand_in_controls.kernels_run()
    torch.empty(1, dtype=torch.int32, device=device).to(torch.float32)
    torch.npu.synchronize(device)
    return stand_in_controls.kernels_run() > before


@contextlib.contextmanager
def _seeded_from_device(device: torch.device, leaves: list[Any]) -> Iterator[None]:
    """Draw numbers that follow the state of the device's generator, advance it, and leave the CPU's as it was."""
    generator = next((leaf for leaf in leaves if isinstance(leaf, torch.Generator)), None)
    if generator is None:
        current = torch.npu.current_device()  # also creates the default generators
        generator = torch.npu.default_generators[current if device.index is None else device.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    saved = torch.default_generator.get_state()
    torch.default_generator.manual_seed(hash((generator.initial_seed(), offset)))
    try:
        yield
    finally:
        torch.default_generator.set_state(saved)
