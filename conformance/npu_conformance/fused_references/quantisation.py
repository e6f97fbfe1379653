"""Quantisation to int8, and to the 8-bit MX formats of the Open Compute Project."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from npu_conformance.fused_references.common import widened

_MX_BLOCK, _MX_BIAS = 32, 127


def npu_dynamic_quant(x: Tensor, *, smooth_scales: Tensor | None = None) -> tuple[Tensor, Tensor]:
    smoothed = widened(x) if smooth_scales is None else widened(x) * smooth_scales
    scale = smoothed.abs().amax(-1) / 127
    return (smoothed / scale[..., None]).round().to(torch.int8), scale


def npu_dynamic_block_quant(x: Tensor) -> tuple[Tensor, Tensor]:
    steps, scales = zip(*map(npu_dynamic_quant, x.split(128, -1)), strict=True)
    return torch.cat(steps, -1), torch.stack(scales, -1)


def npu_dynamic_mx_quant(
    x: Tensor, *, dst_type: torch.dtype, axis: int = -1, scale_alg: int = 0
) -> tuple[Tensor, Tensor]:
    """A scale is a power of two, stored as its biased exponent. Those of two neighbouring blocks share the last axis.

    With `scale_alg` 0 the largest values of a block may saturate. With 1 the scale is rounded up, so that none does.
    """
    limit, values, exponents = torch.finfo(dst_type).max, [], []
    for block in x.double().split(_MX_BLOCK, axis):
        largest = block.abs().amax(axis, keepdim=True)
        exponent = (largest / limit).log2().ceil() if scale_alg else largest.log2().floor() - int(math.log2(limit))
        values.append((block / 2**exponent).clamp(-limit, limit))
        exponents.append((exponent + _MX_BIAS).to(torch.uint8))
    pairs = torch.stack([torch.cat(exponents[first::2], axis) for first in (0, 1)], -1)
    return torch.cat(values, axis).to(dst_type), pairs


def npu_dynamic_mx_quant_with_dual_axis(x: Tensor, *, dst_type: torch.dtype) -> tuple[Tensor, ...]:
    return *npu_dynamic_mx_quant(x, dst_type=dst_type), *npu_dynamic_mx_quant(x, dst_type=dst_type, axis=-2)


def npu_grouped_dynamic_mx_quant(x: Tensor, group_index: Tensor, *, dst_type: torch.dtype) -> tuple[Tensor, Tensor]:
    """For groups of a multiple of 64 rows. After the scales of each comes one row that is not defined."""
    groups = [
        npu_dynamic_mx_quant(each, dst_type=dst_type, axis=0) for each in x.tensor_split(group_index[:-1].tolist())
    ]
    return torch.cat([y for y, _ in groups]), torch.cat([F.pad(scale, (0, 0, 0, 0, 0, 1)) for _, scale in groups])
