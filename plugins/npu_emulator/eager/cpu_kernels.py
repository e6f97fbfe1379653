"""The CPU's kernel for each operator, and ours for the backward operators that only torch_npu has."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from npu_emulator.eager.cpu_call import numbers_as_tensors


def for_aten(name: str, op: OpOverload) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with numbers_as_tensors():
            return torch._C._dispatch_call_boxed(op._handle, *args, **kwargs)

    return _matmul_backward if name == "matmul_backward" else call


def npu_operators() -> Iterator[tuple[OpOverload, Callable[..., Any]]]:
    yield from ()


def _matmul_backward(
    gradient: Tensor, left: Tensor, right: Tensor, wanted: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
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
