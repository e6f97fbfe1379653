"""torch_npu's fused operators in plain PyTorch, under their own names and with their own parameters.

Each computes in float32, or in float64 if its inputs are, and rounds its results to the operator's dtypes. Parameters
and results that the documentation leaves open are left out. In every mask, True means masked out.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL = 2, 3


def _wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _softmax(x: Tensor) -> Tensor:
    powers = (x - x.detach().amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def npu_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    wide = _wide(x)
    rstd = (wide.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (wide * rstd * gamma).to(x.dtype), rstd


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    total = x1 + x2
    return *npu_rms_norm(total, gamma, epsilon), total


def npu_swiglu(x: Tensor, dim: int = -1) -> Tensor:
    gate, value = _wide(x).chunk(2, dim)
    return (gate * gate.sigmoid() * value).to(x.dtype)


def npu_geglu(x: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False) -> tuple[Tensor]:
    left, right = _wide(x).chunk(2, dim)
    gate, value = (left, right) if activate_left else (right, left)
    if approximate:
        step = torch.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3))
    else:
        step = torch.erf(gate / math.sqrt(2))
    # The activation is a result too, so it is rounded before the product.
    return ((gate * (1 + step) / 2).to(x.dtype) * value.to(x.dtype),)


def npu_rotary_mul(x: Tensor, cos: Tensor, sin: Tensor, rotary_mode: str = "half") -> Tensor:
    wide = _wide(x)
    if rotary_mode == "half":
        left, right = wide.chunk(2, -1)
        turned = torch.cat((-right, left), -1)
    else:
        turned = torch.stack((-wide[..., 1::2], wide[..., ::2]), -1).flatten(-2)
    return (wide * cos + turned * sin).to(x.dtype)


def npu_fast_gelu(x: Tensor) -> Tensor:
    wide = _wide(x)
    return (wide / (1 + torch.exp(-1.702 * wide))).to(x.dtype)


def npu_scaled_masked_softmax(x: Tensor, mask: Tensor, scale: float = 1) -> Tensor:
    """Undefined for a row that is masked out entirely."""
    return _softmax((_wide(x) * scale).masked_fill(mask, -math.inf)).to(x.dtype)


def npu_moe_gating_top_k_softmax(x: Tensor, k: int = 1) -> tuple[Tensor, Tensor]:
    weights, experts = _softmax(_wide(x)).sort(-1, descending=True)
    return weights[..., :k].to(x.dtype).contiguous(), experts[..., :k].int()


def npu_dynamic_quant(x: Tensor, *, smooth_scales: Tensor | None = None) -> tuple[Tensor, Tensor]:
    smoothed = _wide(x) if smooth_scales is None else _wide(x) * smooth_scales
    scale = smoothed.abs().amax(-1) / 127
    return (smoothed / scale[..., None]).round().to(torch.int8), scale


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
        k, v = (tensor.repeat_interleave(heads // len(tensor), 0) for tensor in (k, v))
        scores = _wide(q) @ _wide(k).mT * scale
        rows, columns = scores.shape[1:]
        if sparse_mode in (_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL):  # the mask that comes with these is a fixed one
            diagonal = 0 if sparse_mode == _TOP_LEFT_CAUSAL else columns - rows
            scores = scores.masked_fill(torch.ones(rows, columns, dtype=torch.bool).triu(diagonal + 1), -math.inf)
        elif mask is not None:
            own = mask[number % len(mask)] if mask.dim() == 4 else mask
            scores = scores.masked_fill(own[..., :rows, :columns], -math.inf)
        # A matrix unit takes both operands in the dtype of the inputs.
        outputs.append((_wide(_softmax(scores).to(v.dtype)) @ _wide(v)).to(query.dtype))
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
