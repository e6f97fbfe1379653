"""CPU tensors on device memory. On the emulator, a device address is a host address."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame

CPU = torch.device("cpu")
Function = TypeVar("Function", bound=Callable[..., Any])


def storage_at(address: int, size: int) -> torch.UntypedStorage:
    """It does not own the memory, and so does not keep it from being reused."""
    return torch._C._construct_storage_from_data_pointer(address, CPU, size)  # type: ignore[return-value]


def view_like(tensor: Tensor, storage: torch.UntypedStorage) -> Tensor:
    view = torch.empty(0, dtype=tensor.dtype, device=CPU)
    view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    view = view.conj() if tensor.is_conj() else view
    return torch._neg_view(view) if tensor.is_neg() else view


def on_host(tensor: Tensor) -> Tensor:
    if tensor.is_cpu:
        return tensor
    storage = tensor.untyped_storage()
    return view_like(tensor, storage_at(storage.data_ptr(), storage.nbytes()))


def write_values(place: Tensor, values: Tensor) -> None:
    """As `copy_`, which refuses a place with a stride of 0. A kernel writes there all the same."""
    distinct = tuple(slice(None) if stride else slice(1) for stride in place.stride())
    place[distinct].copy_(values[distinct])


@contextlib.contextmanager
def plain_cpu_operators() -> Iterator[None]:
    """Hide the emulator's own arithmetic from the modes of the program that it serves."""
    with (
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


def never_traced(function: Function) -> Function:
    """Keep Dynamo out of a function that can run inside a compiled one. torch.compiler.disable would load Dynamo."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
