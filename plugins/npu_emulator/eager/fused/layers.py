"""Normalisation, activations and rotary embeddings."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npu_emulator.eager.fused.registry import gradients, kernel


@kernel
def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float) -> Any:
    rows = input.reshape(-1, gamma.numel())
    rstd = 1 / torch.sqrt(torch.linalg.vecdot(rows, rows) / gamma.numel() + epsilon)
    kept = input.shape[: input.dim() - gamma.dim()] + (1,) * gamma.dim()
    return F.rms_norm(input, gamma.shape, gamma, epsilon), rstd.view(kept)


@kernel
def npu_rms_norm_backward(dy: Tensor, input: Tensor, gamma: Tensor, rstd: Tensor) -> Any:
    """It is given rstd in place of epsilon."""
    normal, scaled = input * rstd, dy * gamma
    along = (scaled * normal).mean(tuple(range(-gamma.dim(), 0)), keepdim=True)
    return rstd * (scaled - normal * along), (dy * normal).sum_to_size(gamma.shape)


@kernel
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> Any:
    return *npu_rms_norm(x1 + x2, gamma, epsilon), x1 + x2


@kernel
def npu_swiglu(input: Tensor, dim: int) -> Any:
    first, second = input.tensor_split(2, dim)
    return F.silu(first) * second


@kernel
def npu_swiglu_backward(grad_output: Tensor, input: Tensor, dim: int) -> Any:
    return gradients(lambda x: npu_swiglu(x, dim), grad_output, input)[0]


@kernel
def npu_geglu(input: Tensor, dim: int, approximate: int, activate_left: bool) -> Any:
    halves = input.tensor_split(2, dim)
    activated = F.gelu(halves[not activate_left], approximate=("none", "tanh")[approximate])
    return halves[activate_left] * activated, activated


@kernel
def npu_geglu_grad(grad_output: Tensor, input: Tensor, dim: int, approximate: int, activate_left: bool) -> Any:
    return gradients(lambda x: npu_geglu(x, dim, approximate, activate_left)[0], grad_output, input)[0]


@kernel
def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Any:
    size = input.shape[-1]
    turn = torch.zeros(size, size, dtype=input.dtype)
    for pair in range(size // 2):
        a, b = {"half": (pair, pair + size // 2), "interleave": (2 * pair, 2 * pair + 1)}[rotary_mode]
        turn[a, b], turn[b, a] = 1, -1
    return r1 * input + r2 * (input @ turn)


@kernel
def npu_rotary_mul_backward(grad: Tensor, input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Any:
    return gradients(lambda *tensors: npu_rotary_mul(*tensors, rotary_mode), grad, input, r1, r2)


@kernel
def npu_fast_gelu(input: Tensor) -> Any:
    return F.silu(1.702 * input) / 1.702


@kernel
def npu_fast_gelu_backward(grad: Tensor, input: Tensor) -> Any:
    return gradients(npu_fast_gelu, grad, input)[0]


@kernel
def npu_scaled_masked_softmax(x: Tensor, mask: Tensor, scale: float) -> Any:
    return torch.where(mask, -10_000.0, x * scale).softmax(-1)


@kernel
def npu_scaled_masked_softmax_backward(
    y_grad: Tensor, y: Tensor, mask: Tensor, scale: float, fixed_triu_mask: bool
) -> Any:
    return torch._softmax_backward_data(y_grad, y, -1, y.dtype) * scale * ~mask


@kernel
def npu_clipped_swiglu(x: Tensor, alpha: float, limit: float, bias: float, interleaved: bool) -> Any:
    first, second = x.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else x.tensor_split(2, -1)
    return F.silu(alpha * (limit - F.relu(limit - first))) / alpha * (F.hardtanh(second, -limit, limit) + bias)


@kernel
def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Any:
    return npu_rotary_mul(x.unflatten(-1, (-1, 2)).mT.flatten(-2), cos, sin, "half")
