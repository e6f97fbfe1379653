"""Calls that quantise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from npu_suites.helpers.fused_calls.call import HALVES, Arguments, FusedCall

_E4M3, _E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def _quantizable(smooth: bool, dtype: torch.dtype) -> Arguments:
    """Nothing falls halfway between two steps, so one rounding is right. Both dtypes hold every value exactly."""
    steps = torch.randint(-126, 127, (3, 5, 64)).float()
    steps += (steps.abs() < 32) * torch.randint(-1, 2, steps.shape) / 4
    steps[..., 7] = torch.tensor([127, -127, 127, -127, 127])
    x = steps * 2.0 ** torch.randint(-6, 0, (3, 5, 1))
    scales = 2.0 ** torch.randint(-1, 3, (64,))
    return (((x / scales).to(dtype),), {"smooth_scales": scales.to(dtype)}) if smooth else ((x.to(dtype),), {})


def _quantizable_blocks(dtype: torch.dtype) -> Arguments:
    blocks = [_quantizable(False, dtype)[0][0].flatten(0, 1).repeat(1, 2) for _ in range(3)]
    return (torch.cat(blocks, -1),), {}


def _for_mx(shape: tuple[int, ...], dtype: torch.dtype, *more: list[int], **kwargs: Any) -> Arguments:
    """The sizes of rows and columns differ, so each block has a scale of its own."""
    x = torch.randn(shape) * 2.0 ** torch.randint(-3, 4, (shape[-2], 1)) * 2.0 ** torch.randint(-3, 4, shape[-1:])
    return (x.to(dtype), *(torch.tensor(each, dtype=torch.int32) for each in more)), kwargs


def _two_groups(dtype: torch.dtype) -> Arguments:
    return _for_mx((192, 32), dtype, [64, 192], dst_type=_E4M3)


def _as_bytes(results: tuple[Tensor, ...]) -> list[Tensor]:
    return [each.view(torch.uint8) for each in results]


def _defined_rows(results: tuple[Tensor, ...]) -> list[Tensor]:
    """Of the scales of `_two_groups`."""
    values, scales = _as_bytes(results)
    return [values, scales[:1], scales[2:4]]


def _mx(
    operator: str, variant: str, arguments: Callable[[torch.dtype], Arguments], compared: Any = _as_bytes
) -> FusedCall:
    return FusedCall(operator, variant, arguments, None, HALVES, trains=False, needs_a5=True, compared=compared)


CALLS = [
    FusedCall("npu_dynamic_quant", "per_token", partial(_quantizable, False), 2, HALVES, trains=False),
    FusedCall("npu_dynamic_quant", "smoothed", partial(_quantizable, True), 2, HALVES, trains=False),
    FusedCall("npu_dynamic_block_quant", "three_blocks", _quantizable_blocks, 2, HALVES, trains=False),
    _mx("npu_dynamic_mx_quant", "e4m3", partial(_for_mx, (9, 128), dst_type=_E4M3)),
    _mx("npu_dynamic_mx_quant", "e5m2_short_block", partial(_for_mx, (2, 5, 112), dst_type=_E5M2)),
    _mx("npu_dynamic_mx_quant", "along_rows", partial(_for_mx, (128, 48), dst_type=_E4M3, axis=0)),
    _mx("npu_dynamic_mx_quant", "scale_rounded_up", partial(_for_mx, (9, 64), dst_type=_E4M3, scale_alg=1)),
    _mx("npu_dynamic_mx_quant_with_dual_axis", "e4m3", partial(_for_mx, (64, 128), dst_type=_E4M3)),
    _mx("npu_grouped_dynamic_mx_quant", "two_groups", _two_groups, _defined_rows),
]
