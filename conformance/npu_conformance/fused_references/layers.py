"""Normalisation, activations and rotary embeddings."""

import math

import torch
from torch import Tensor

from npu_conformance.fused_references.common import softmax, widened


def npu_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    wide = widened(x)
    rstd = (wide.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (wide * rstd * gamma).to(x.dtype), rstd


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    total = x1 + x2
    return *npu_rms_norm(total, gamma, epsilon), total


def npu_swiglu(x: Tensor, dim: int = -1) -> Tensor:
    gate, value = widened(x).chunk(2, dim)
    return (gate * gate.sigmoid() * value).to(x.dtype)


def npu_clipped_swiglu(
    x: Tensor, *, alpha: float = 1.702, limit: float = 7.0, bias: float = 1.0, interleaved: bool = True
) -> Tensor:
    wide = widened(x)
    gate, value = (wide[..., ::2], wide[..., 1::2]) if interleaved else wide.chunk(2, -1)
    gate = gate.clamp(max=limit)
    return (gate * (alpha * gate).sigmoid() * (value.clamp(-limit, limit) + bias)).to(x.dtype)


def npu_geglu(x: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False) -> tuple[Tensor]:
    left, right = widened(x).chunk(2, dim)
    gate, value = (left, right) if activate_left else (right, left)
    if approximate:
        step = torch.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3))
    else:
        step = torch.erf(gate / math.sqrt(2))
    # The activation is a result too, so it is rounded before the product.
    return ((gate * (1 + step) / 2).to(x.dtype) * value.to(x.dtype),)


def npu_fast_gelu(x: Tensor) -> Tensor:
    wide = widened(x)
    return (wide / (1 + torch.exp(-1.702 * wide))).to(x.dtype)


def npu_scaled_masked_softmax(x: Tensor, mask: Tensor, scale: float = 1) -> Tensor:
    """Undefined for a row that is masked out entirely."""
    return softmax((widened(x) * scale).masked_fill(mask, -math.inf)).to(x.dtype)


def npu_rotary_mul(x: Tensor, cos: Tensor, sin: Tensor, rotary_mode: str = "half") -> Tensor:
    wide = widened(x)
    if rotary_mode == "half":
        left, right = wide.chunk(2, -1)
        turned = torch.cat((-right, left), -1)
    else:
        turned = torch.stack((-wide[..., 1::2], wide[..., ::2]), -1).flatten(-2)
    return (wide * cos + turned * sin).to(x.dtype)


def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return npu_rotary_mul(torch.cat((x[..., ::2], x[..., 1::2]), -1), cos, sin)
