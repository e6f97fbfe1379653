"""Calls of matrix products."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from npu_suites.helpers.fused_calls.call import HALVES, Arguments, FusedCall, normal

_SIZES = (5, 0, 17, 10)  # an expert may get no token
_GROUPS, _ROWS, _INNER, _COLUMNS = len(_SIZES), sum(_SIZES), 64, 48


def _int8(*shape: int) -> Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def _scales(*shape: int) -> Tensor:
    """They have few digits, because a kernel may keep only 10 bits of a scale."""
    return torch.randint(4, 16, shape) / 1024


def _scale_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.bfloat16 else torch.float32


def _by_rows(counts: bool = False) -> dict[str, Any]:
    sizes = torch.tensor(_SIZES)
    groups = {"group_list": sizes if counts else sizes.cumsum(0), "group_list_type": int(counts)}
    return {"group_type": 0, "split_item": 2 + counts, **groups}


def _experts(dtype: torch.dtype) -> Arguments:
    bias = torch.randn(_GROUPS, _COLUMNS).to(dtype if dtype == torch.float16 else torch.float32)
    x, weight = torch.randn(_ROWS, _INNER, dtype=dtype), torch.randn(_GROUPS, _INNER, _COLUMNS, dtype=dtype)
    return ([x], [weight]), {"bias": [bias], **_by_rows()}


def _transposed_experts(dtype: torch.dtype) -> Arguments:
    x, weight = torch.randn(_ROWS, _INNER, dtype=dtype), torch.randn(_GROUPS, _COLUMNS, _INNER, dtype=dtype)
    return ([x], [weight.mT]), _by_rows(counts=True)


def _weight_gradient(dtype: torch.dtype) -> Arguments:
    x, gradient = torch.randn(_ROWS, _INNER, dtype=dtype), torch.randn(_ROWS, _COLUMNS, dtype=dtype)
    return ([x.mT], [gradient]), {"group_type": 2, "split_item": 3, "group_list": torch.tensor([5, 22, _ROWS])}


def _separate(dtype: torch.dtype) -> Arguments:
    shapes = ((5, 64), (17, 32)), ((64, 48), (32, 16))
    lists = tuple([torch.randn(shape, dtype=dtype) for shape in each] for each in shapes)
    return lists, {"group_type": -1, "split_item": 0}


def _quantised_experts(dtype: torch.dtype) -> Arguments:
    scales = {"scale": [_scales(_GROUPS, _COLUMNS).to(_scale_dtype(dtype))], "per_token_scale": [_scales(_ROWS)]}
    lists = [_int8(_ROWS, _INNER)], [_int8(_GROUPS, _INNER, _COLUMNS)]
    return lists, {**scales, "output_dtype": dtype, **_by_rows(counts=True)}


def _quantised_weights(dtype: torch.dtype) -> Arguments:
    """The weights are exact in both dtypes."""
    scale, offset = 2.0 ** torch.randint(-7, -4, (_GROUPS, _COLUMNS)), torch.randint(-8, 8, (_GROUPS, _COLUMNS))
    lists = [torch.randn(_ROWS, _INNER, dtype=dtype)], [_int8(_GROUPS, _INNER, _COLUMNS)]
    return lists, {"antiquant_scale": [scale.to(dtype)], "antiquant_offset": [offset.to(dtype)], **_by_rows()}


def _quantised(dtype: torch.dtype, batch: tuple[int, ...] = (), scales: int = _COLUMNS, **more: Any) -> Arguments:
    tensors = _int8(*batch, _ROWS, _INNER), _int8(_COLUMNS, _INNER).mT, _scales(scales).to(_scale_dtype(dtype))
    return tensors, {"output_dtype": dtype, **{name: make() for name, make in more.items()}}


def _per_token() -> Tensor:
    return _scales(_ROWS)


def _integer_bias() -> Tensor:
    return torch.randint(-20_000, 20_000, (_COLUMNS,), dtype=torch.int32)


def _batched(first: tuple[int, ...], order: list[int]) -> Callable[[torch.dtype], Arguments]:
    return normal(first, (3, 128, 128), perm_x1=order, perm_x2=[0, 1, 2], perm_y=[1, 0, 2])


_GROUPED = {
    "experts": _experts,
    "counts_transposed": _transposed_experts,
    "weight_gradient": _weight_gradient,
    "separate": _separate,
    "per_token": _quantised_experts,
    "weight_only": _quantised_weights,
}
_QUANTISED: dict[str, Callable[[torch.dtype], Arguments]] = {
    "per_channel": _quantised,
    "per_tensor_batched": partial(_quantised, batch=(2,), scales=1),
    "integer_bias": partial(_quantised, bias=_integer_bias),
    "per_token": partial(_quantised, pertoken_scale=_per_token, bias=lambda: torch.randn(_COLUMNS)),
}

CALLS = [
    *(FusedCall("npu_grouped_matmul", name, each, None, HALVES, False) for name, each in _GROUPED.items()),
    *(FusedCall("npu_quant_matmul", name, each, None, HALVES, False) for name, each in _QUANTISED.items()),
    FusedCall("npu_transpose_batchmatmul", "batch_first", _batched((3, 9, 128), [0, 1, 2]), trains=False),
    FusedCall("npu_transpose_batchmatmul", "rows_first", _batched((9, 3, 128), [1, 0, 2]), trains=False),
]
