"""Quantisation."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npu_emulator.eager.fused.registry import kernel
from npu_emulator.errors import NotEmulated

# By PyTorch's numbers for dtypes, and by torch_npu's.
_FLOAT8 = {23: torch.float8_e5m2, 24: torch.float8_e4m3fn, 291: torch.float8_e5m2, 292: torch.float8_e4m3fn}


@kernel
def npu_dynamic_quant(input: Tensor, smooth_scales: Tensor | None) -> Any:
    smoothed = input if smooth_scales is None else input * smooth_scales
    largest = torch.linalg.vector_norm(smoothed, torch.inf, -1)
    return torch.floor(127 * smoothed / largest.unsqueeze(-1) + 0.5), largest / 127


@kernel
def npu_dynamic_block_quant(x: Tensor) -> Any:
    steps, scales = npu_dynamic_quant(F.pad(x, (0, -x.shape[-1] % 128)).unflatten(-1, (-1, 128)), None)
    return steps.flatten(-2)[..., : x.shape[-1]], scales


@kernel
def npu_dynamic_mx_quant(input: Tensor, axis: int, dst_type: int, scale_alg: int) -> Any:
    if dst_type not in _FLOAT8 or scale_alg not in (0, 1):
        raise NotEmulated("4-bit floats")
    rows, limit = input.movedim(axis, -1), torch.tensor(torch.finfo(_FLOAT8[dst_type]).max).frexp()
    blocks = F.pad(rows, (0, -rows.shape[-1] % 64)).unflatten(-1, (-1, 2, 32))
    largest = torch.linalg.vector_norm(blocks, torch.inf, -1).frexp()
    exponent = largest.exponent - limit.exponent + scale_alg * (largest.mantissa > limit.mantissa)
    exponent = exponent.where(largest.mantissa != 0, -127)
    bound = torch.ldexp(*limit).item()
    values = F.hardtanh(blocks * 0.5 ** exponent[..., None].double(), -bound, bound).flatten(-3)[..., : rows.shape[-1]]
    return values.movedim(-1, axis), (exponent + 127).movedim(-2, axis % input.dim())


@kernel
def npu_dynamic_mx_quant_with_dual_axis(input: Tensor, dst_type: int, scale_alg: int) -> Any:
    return [each for axis in (-1, -2) for each in npu_dynamic_mx_quant(input, axis, dst_type, scale_alg)]


@kernel
def npu_grouped_dynamic_mx_quant(x: Tensor, group_index: Tensor, dst_type: int, scale_alg: int) -> Any:
    values, scales = torch.empty_like(x), torch.full((len(x) // 64 + len(group_index), x.shape[1], 2), 127)
    for number, (start, end) in enumerate(zip([0, *group_index.tolist()], group_index.tolist(), strict=False)):
        values[start:end], own = npu_dynamic_mx_quant(x[start:end], 0, dst_type, scale_alg)
        scales[start // 64 + number :][: len(own)] = own
    return values, scales
