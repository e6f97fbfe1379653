"""The CPU's kernel for each operator, and ours for the backward operators that only torch_npu has."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from npu_emulator.eager.cpu_call import numbers_as_tensors
from npu_emulator.eager.fused import gradients

# torch_npu saves a mean and a deviation in float32 for a 16-bit input. The CPU's backward kernels refuse that mixture.
_TAKE_FLOAT32_STATISTICS = ("native_layer_norm_backward", "native_group_norm_backward", "native_batch_norm_backward")


def for_aten(name: str, op: OpOverload) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with numbers_as_tensors():
            return torch._C._dispatch_call_boxed(op._handle, *args, **kwargs)

    if name in _TAKE_FLOAT32_STATISTICS:
        return lambda *args, **kwargs: call(*map(_at_least_float32, args), **kwargs)
    return _matmul_backward if name == "matmul_backward" else call


def npu_operators() -> Iterator[tuple[OpOverload, Callable[..., Any]]]:
    """The operators of the `npu` namespace that aten's autograd formulas call on this wheel."""
    for name, on_cpu in _BACKWARD_OPERATORS.items():
        packet = getattr(torch.ops.npu, name, None)
        if packet and torch._C._dispatch_has_kernel_for_dispatch_key(f"npu::{name}", "PrivateUse1"):
            yield packet.default, on_cpu


def _at_least_float32(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16) else value


def _backward_of(forward: Callable[..., Tensor], position: int = 0) -> Callable[..., Tensor]:
    """For an operator that takes the output's gradient and then the arguments of `forward`."""

    def backward(gradient: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        def of_one_argument(x: Tensor) -> Tensor:
            return forward(*wide[:position], x, *wide[position + 1 :], **kwargs)

        wide = list(map(_at_least_float32, args))
        return gradients(of_one_argument, gradient, wide[position])[0]

    return backward


_BACKWARD_OPERATORS = {
    "l1_loss_backward": _backward_of(torch.ops.aten.l1_loss),
    "kl_div_backward": _backward_of(torch.ops.aten.kl_div),
    "kl_div_target_backward": _backward_of(torch.ops.aten.kl_div, position=1),
    "npu_binary_cross_entropy_with_logits_backward": _backward_of(torch.binary_cross_entropy_with_logits),
    "npu_renorm_backward": _backward_of(torch.renorm),
    "repeat_interleave_backward_int": _backward_of(torch.repeat_interleave),
    "repeat_interleave_backward_tensor": _backward_of(torch.repeat_interleave),
}


def _matmul_backward(
    gradient: Tensor, left: Tensor, right: Tensor, wanted: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    """torch_npu differentiates matmul as one operator. The CPU decomposes it first, and so has no such kernel."""
    a, b, gradient = map(_at_least_float32, (left, right, gradient))  # the sum over a batch is rounded only once
    if b.dim() == 1:
        b, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.dim() == 1:
        a, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    return (
        (gradient @ b.mH).sum_to_size(a.shape).reshape(left.shape) if wanted[0] else None,
        (a.mH @ gradient).sum_to_size(b.shape).reshape(right.shape) if wanted[1] else None,
    )
