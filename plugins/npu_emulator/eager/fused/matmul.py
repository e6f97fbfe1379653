"""Matrix products."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npu_emulator.eager.fused.registry import kernel
from npu_emulator.errors import NotEmulated


@kernel
def npu_quant_matmul(
    x1: Tensor, x2: Tensor, scale: Tensor, pertoken_scale: Tensor | None, bias: Tensor | None, output_dtype: Any
) -> Any:
    if (x1.dtype, x2.dtype) != (torch.int8, torch.int8) or not scale.is_floating_point() or scale.dim() > 1:
        raise NotEmulated("packed operands or scales")
    factor = scale if pertoken_scale is None else torch.outer(pertoken_scale, scale)
    added = 0 if bias is None else bias if bias.is_floating_point() else bias * factor
    return (x1.long() @ x2.long()) * factor + added


@kernel
def npu_grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    bias: Any,
    scale: Any,
    antiquant_scale: Any,
    antiquant_offset: Any,
    per_token_scale: Any,
    group_list: Tensor | None,
    split_item: int,
    group_type: int,
    group_list_type: int,
    output_dtype: Any,
) -> Any:
    if group_list is None and split_item < 2 and not (scale or antiquant_scale):
        return [rows @ matrix + shift for rows, matrix, shift in zip(x, weight, bias or [0] * len(x), strict=True)]
    if group_list is None or len(x) + len(weight) > 2 or split_item < 2 or group_list_type > 1:
        raise NotEmulated("this arrangement of groups")
    if (scale and not scale[0].is_floating_point()) or (scale and bias) or weight[0].dtype == torch.int32:
        raise NotEmulated("this kind of quantisation")
    sizes = group_list if group_list_type else group_list.diff(prepend=group_list.new_zeros(1))
    group = torch.repeat_interleave(sizes)
    if group_type == 2:
        return [torch.einsum("mk,kn,kg->gmn", x[0], weight[0], F.one_hot(group, len(sizes)).double())]

    def of_each_row(values: Any, absent: float) -> Any:
        return values[0][group] if values else absent

    rows = x[0].double()
    product = torch.einsum("mk,mkn->mn", rows, weight[0].double()[group])
    product = (product + rows.sum(1, keepdim=True) * of_each_row(antiquant_offset, 0)) * of_each_row(antiquant_scale, 1)
    product = product * of_each_row(scale, 1) * (per_token_scale[0].unsqueeze(1) if per_token_scale else 1)
    return [product + of_each_row(bias, 0)]


@kernel
def npu_transpose_batchmatmul(
    input: Tensor, weight: Tensor, scale: Tensor | None, perm_x1: Any, perm_x2: Any, perm_y: Any
) -> Any:
    def stored(letters: str, order: Any) -> str:
        return "".join(letters[list(order or (0, 1, 2)).index(axis)] for axis in range(3))

    wanted = "".join("bmn"[axis] for axis in perm_y or (1, 0, 2))
    product = torch.einsum(f"{stored('bmk', perm_x1)},{stored('bkn', perm_x2)}->{wanted}", input, weight)
    if scale is None:
        return product
    factor = scale.int().view(torch.float32)  # the low half of each int64 holds the bits of a float32
    return (product.flatten(1)[:, None] * factor).round().clamp(-128, 127)


@kernel
def npu_fused_matmul(x1: Tensor, x2: Tensor, bias: Tensor | None, fused_op_type: str) -> Any:
    if fused_op_type not in ("", "relu"):
        raise NotEmulated(f"the fused operator {fused_op_type}")
    product = F.linear(x1, x2.T, bias)
    return product.relu() if fused_op_type else product
