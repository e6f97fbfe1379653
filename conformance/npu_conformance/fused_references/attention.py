"""Attention, for training and for inference."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from npu_conformance.fused_references.common import attend, widened

_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL = 2, 3


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    *,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
) -> tuple[Tensor]:
    settings = head_num, input_layout, scale, atten_mask, sparse_mode, actual_seq_qlen, actual_seq_kvlen
    return (_attention(query, key, value, *settings)[0],)


def npu_fused_infer_attention_score_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,  # the shapes tell
    softmax_scale: float = 1.0,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    return_softmax_lse: bool = False,
) -> tuple[Tensor, ...]:
    settings = num_query_heads, input_layout, softmax_scale, atten_mask, sparse_mode, actual_seq_qlen, actual_seq_kvlen
    output, sums = _attention(query, key, value, *settings)
    return (output, torch.stack(sums)) if return_softmax_lse else (output,)


# What the first version calls the parameters of the second.
FIRST_VERSION_NAMES = {
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "return_softmax_lse": "softmax_lse_flag",
}


def npu_fused_infer_attention_score(query: Tensor, key: Tensor, value: Tensor, **named: object) -> tuple[Tensor, ...]:
    second = {old: new for new, old in FIRST_VERSION_NAMES.items()}
    renamed: dict = {second.get(name, name): argument for name, argument in named.items()}
    return npu_fused_infer_attention_score_v2(query, key, value, **renamed)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    layout: str,
    scale: float,
    mask: Tensor | None,
    sparse_mode: int,
    query_lengths: Sequence[int] | None,
    key_lengths: Sequence[int] | None,
) -> tuple[Tensor, list[Tensor]]:
    """The output, and each sequence's log-sum-exp. Query lengths count only where sequences are packed."""
    given, _, wanted = layout.partition("_")
    size = query.shape[-1] // heads if "H" in given else query.shape[-1]
    queries = _sequences(query, given, size, query_lengths if given == "TND" else None)
    keys, values = (_sequences(tensor, given, size, key_lengths) for tensor in (key, value))
    outputs, sums = [], []
    for number, (q, k, v) in enumerate(zip(queries, keys, values, strict=True)):
        k, v = (tensor.repeat_interleave(len(q) // len(tensor), 0) for tensor in (k, v))
        scores = widened(q) @ widened(k).mT * scale
        rows, columns = scores.shape[1:]
        if sparse_mode in (_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL):  # the mask that comes with these is a fixed one
            diagonal = 0 if sparse_mode == _TOP_LEFT_CAUSAL else columns - rows
            scores = scores.masked_fill(torch.ones(rows, columns, dtype=torch.bool).triu(diagonal + 1), -math.inf)
        elif mask is not None:
            own = mask[number % len(mask)] if mask.dim() == 4 else mask
            scores = scores.masked_fill(own[..., :rows, :columns], -math.inf)
        outputs.append(attend(scores, v))
        sums.append(scores.logsumexp(-1, keepdim=True))
    return _joined(outputs, wanted or given), sums


def _sequences(tensor: Tensor, layout: str, head_size: int, lengths: Sequence[int] | None) -> list[Tensor]:
    """Each sequence as (heads, tokens, head size)."""
    if layout == "TND":
        assert lengths is not None
        return [tensor[start:end].transpose(0, 1) for start, end in itertools.pairwise([0, *lengths])]
    if "H" in layout:
        tensor, layout = tensor.unflatten(-1, (-1, head_size)), layout.replace("H", "ND")
    batch = torch.einsum(f"{layout}->BNSD", tensor)
    return [each[:, : lengths[number % len(lengths)] if lengths else None] for number, each in enumerate(batch)]


def _joined(sequences: list[Tensor], layout: str) -> Tensor:
    if layout == "TND":
        return torch.cat([each.transpose(0, 1) for each in sequences])
    joined = torch.einsum(f"BNSD->{layout.replace('H', 'ND')}", torch.stack(sequences)).contiguous()
    return joined.flatten(-2) if "H" in layout else joined


def npu_attention_update(lse: Sequence[Tensor], local_out: Sequence[Tensor], update_type: int) -> tuple[Tensor, ...]:
    """Joins attention over several parts of the keys."""
    sums = torch.stack(list(lse))
    total = sums.logsumexp(0)
    output = (widened(torch.stack(list(local_out))) * (sums - total).exp()[..., None]).sum(0)
    return (output.to(local_out[0].dtype), total)[: 1 + update_type]
