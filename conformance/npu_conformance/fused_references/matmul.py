"""Matrix products: grouped, quantised and transposed."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from npu_conformance.fused_references.common import widened

_NO_GROUPS, _BY_ROWS = -1, 0


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, *scales: Tensor | None) -> Tensor:
    """A bias of integers is added before the scales, and one of floats after them."""
    total = x.double() @ weight.double()
    if bias is not None and not bias.is_floating_point():
        total, bias = total + bias, None
    for scale in scales:
        total = total if scale is None else total * scale
    return total if bias is None else total + bias


def _column(scale: Tensor | None) -> Tensor | None:
    return None if scale is None else scale[:, None]


def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    output_dtype: torch.dtype,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    return _product(x1, x2, bias, scale, _column(pertoken_scale)).to(output_dtype)


def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    group_type: int,
    split_item: int,  # the calls return one tensor exactly if they have groups
    group_list: Tensor | None = None,
    group_list_type: int = 0,
    bias: Sequence[Tensor] | None = None,
    scale: Sequence[Tensor] | None = None,
    per_token_scale: Sequence[Tensor] | None = None,
    antiquant_scale: Sequence[Tensor] | None = None,
    antiquant_offset: Sequence[Tensor] | None = None,
    output_dtype: torch.dtype | None = None,
) -> list[Tensor]:
    dtype = output_dtype or x[0].dtype
    if group_type == _NO_GROUPS:
        return [_product(a, b, None).to(dtype) for a, b in zip(x, weight, strict=True)]
    assert group_list is not None
    ends = (group_list.cumsum(0) if group_list_type else group_list).tolist()
    groups = [slice(*bounds) for bounds in itertools.pairwise([0, *ends])]
    if group_type != _BY_ROWS:
        return [torch.stack([_product(x[0][:, each], weight[0][each], None) for each in groups]).to(dtype)]
    weights = weight[0]
    if antiquant_scale and antiquant_offset:
        weights = (weights + antiquant_offset[0][:, None]) * antiquant_scale[0][:, None]
    products = [
        _product(
            x[0][rows],
            weights[number],
            bias[0][number] if bias else None,
            scale[0][number] if scale else None,
            _column(per_token_scale[0][rows] if per_token_scale else None),
        )
        for number, rows in enumerate(groups)
    ]
    return [torch.cat(products).to(dtype)]


def npu_transpose_batchmatmul(
    x: Tensor, weight: Tensor, *, perm_x1: Sequence[int], perm_x2: Sequence[int], perm_y: Sequence[int]
) -> Tensor:
    product = widened(x).permute(*perm_x1) @ widened(weight).permute(*perm_x2)
    return product.permute(*perm_y).contiguous().to(x.dtype)
