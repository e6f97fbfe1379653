"""Attention."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npu_emulator.eager.fused.registry import KERNELS, gradients, kernel
from npu_emulator.errors import NotEmulated


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    layout: str,
    scale: float,
    mask: Any,
    sparse_mode: int,
    query_lengths: Any,
    key_lengths: Any,
) -> Any:
    """One padded batch and one mask. Packed sequences are a batch of one, whose mask keeps them apart."""
    given, wanted = layout.split("_")[0], layout.split("_")[-1]
    size = query.shape[-1] // (heads if given.endswith("H") else 1)
    to_bnsd = {
        "BNSD": lambda x: x,
        "BSND": lambda x: x.permute(0, 2, 1, 3),
        "BSH": lambda x: x.reshape(*x.shape[:2], -1, size).permute(0, 2, 1, 3),
        "SBH": lambda x: x.reshape(*x.shape[:2], -1, size).permute(1, 2, 0, 3),
        "TND": lambda x: x.permute(1, 0, 2)[None],
    }
    from_bnsd = {
        "BNSD": lambda x: x,
        "BSND": lambda x: x.permute(0, 2, 1, 3),
        "BSH": lambda x: x.permute(0, 2, 1, 3).flatten(2),
        "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
        "TND": lambda x: x[0].permute(1, 0, 2),
    }
    q, k, v = map(to_bnsd[given], (query, key, value))
    row, column = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    seen = torch.ones(len(q), 1, len(row), len(column), dtype=torch.bool)
    if given == "TND":
        of_row, of_column = (
            torch.bucketize(at, torch.tensor(ends), right=True)
            for at, ends in ((row, query_lengths), (column, key_lengths))
        )
        seen &= of_row == of_column
    elif key_lengths:
        seen &= column < torch.tensor(key_lengths).view(-1, 1, 1, 1)
    if sparse_mode in (2, 3):
        if mask.shape != (2048, 2048):
            raise RuntimeError(f"emulator: sparse_mode {sparse_mode} takes a mask of 2048 by 2048")
        seen &= ~mask[row + (len(column) - len(row) if sparse_mode == 3 else 0), column]
    elif sparse_mode not in (0, 1):
        raise NotEmulated(f"sparse_mode {sparse_mode}")
    elif mask is not None:
        seen = seen & ~mask  # it may differ between heads
    output = F.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True)
    scores = torch.einsum("bgrqd,bgkd->bgrqk", q.unflatten(1, (k.shape[1], -1)), k).flatten(1, 2) * scale
    sums = (scores.exp() * seen).sum(-1, keepdim=True).log()
    return from_bnsd[wanted](output), from_bnsd[given](sums) if given == "TND" else sums


@kernel
def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    scale: float,
    atten_mask: Tensor | None,
    sparse_mode: int,
    actual_seq_qlen: Any,
    actual_seq_kvlen: Any,
) -> Any:
    settings = head_num, input_layout, scale, atten_mask, sparse_mode, actual_seq_qlen, actual_seq_kvlen
    return _attention(query, key, value, *settings)[:1]


@kernel
def npu_fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    scale_value: float,
    atten_mask: Tensor | None,
    sparse_mode: int,
    actual_seq_qlen: Any,
    actual_seq_kvlen: Any,
    prefix: Any,
) -> Any:
    settings = head_num, input_layout, scale_value, atten_mask, sparse_mode, actual_seq_qlen, actual_seq_kvlen
    return gradients(lambda q, k, v: _attention(q, k, v, *settings)[0], dy, query, key, value)


# scaled_dot_product_attention calls these.
KERNELS.update(npu_fusion_attention_v3=npu_fusion_attention, npu_fusion_attention_grad_v3=npu_fusion_attention_grad)


@kernel
def npu_fused_infer_attention_score_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    num_query_heads: int,
    num_key_value_heads: int,
    input_layout: str,
    softmax_scale: float,
    atten_mask: Tensor | None,
    sparse_mode: int,
    actual_seq_qlen: Any,
    actual_seq_kvlen: Any,
    return_softmax_lse: bool,
) -> Any:
    if "H" in input_layout:
        expected = query.shape[-1] // num_query_heads * (num_key_value_heads or num_query_heads)
        if key.shape[-1] != expected:
            raise RuntimeError(f"emulator: the head counts imply keys of width {expected}")
    settings = num_query_heads, input_layout, softmax_scale, atten_mask, sparse_mode, actual_seq_qlen, actual_seq_kvlen
    return _attention(query, key, value, *settings)[: 1 + return_softmax_lse]


@kernel
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    num_heads: int,
    num_key_value_heads: int,
    input_layout: str,
    scale: float,
    atten_mask: Tensor | None,
    sparse_mode: int,
    actual_seq_lengths: Any,
    actual_seq_lengths_kv: Any,
    softmax_lse_flag: bool,
) -> Any:
    settings = input_layout, scale, atten_mask, sparse_mode, actual_seq_lengths, actual_seq_lengths_kv, softmax_lse_flag
    return npu_fused_infer_attention_score_v2(query, key, value, num_heads, num_key_value_heads, *settings)


@kernel
def npu_attention_update(lse: list[Tensor], local_out: list[Tensor], update_type: int) -> Any:
    sums = torch.stack(lse, 1)
    return torch.einsum("tp,ptd->td", sums.softmax(1), torch.stack(local_out)), sums.exp().sum(1).log()
