"""The `npu_*` operators on the host, from PyTorch's own functions. They share no code with the suite's references.

Each takes the arguments of the wheel's schema, by name and with the wheel's defaults. It computes in float64, and
the wheel's wrapper decides shapes and dtypes. An argument that a kernel does not implement must have its default.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from npu_emulator.errors import NotEmulated

KERNELS: dict[str, Callable[..., Any]] = {}
# Autograd passes these to the backward operators, most of which recompute instead.
_SAVED_RESULTS = {
    "rstd",
    "gelu",
    "softmax_max",
    "softmax_sum",
    "softmax_in",
    "attention_in",
    "seed",
    "offset",
    "numels",
}
_NO_EFFECT_HERE = {"inner_precise"}  # a choice between speed and precision


def operators() -> Iterator[tuple[torch._ops.OpOverload, Callable[..., Any]]]:
    """Each overload that this wheel has, with its kernel for CPU tensors."""
    for name in KERNELS:
        if packet := getattr(torch.ops.npu, name, None):
            yield packet.default, _on_cpu(name, packet.default)
            if "out" in packet.overloads():
                yield packet.out, _into_out(_on_cpu(name, packet.default))


def _on_cpu(name: str, op: torch._ops.OpOverload) -> Callable[..., Any]:
    defaults = {each.name: each.default_value for each in op._schema.arguments}

    def call(*args: Any, **kwargs: Any) -> Any:
        given = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
        taken = inspect.signature(KERNELS[name]).parameters
        ignored = _SAVED_RESULTS | _NO_EFFECT_HERE
        if given.get("sparse_mode") in (2, 3):  # a causal mode takes the place of the band
            ignored |= {"next_tockens", "next_tokens"}
        for key in given.keys() - taken.keys() - ignored:
            if isinstance(given[key], Tensor) or given[key] != defaults[key]:
                raise NotEmulated(f"the argument {key}")
        return KERNELS[name](**{key: _double(given[key]) for key in taken})

    return call


def _double(value: Any) -> Any:
    return value.detach().double() if isinstance(value, Tensor) and value.is_floating_point() else value


def _into_out(compute: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, out: list[Tensor], workspace: Any = None, **kwargs: Any) -> Any:
        for place, value in zip(out, compute(*args, **kwargs), strict=False):
            place.copy_(value)
        return out

    return call


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    KERNELS[function.__name__] = function
    return function


def gradients(function: Callable[..., Tensor], gradient: Tensor, *inputs: Tensor) -> Any:
    # A kernel runs below autograd, which has to be let back in.
    keys = torch._C.DispatchKey
    with (
        torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        return torch.autograd.grad(function(*leaves), leaves, gradient)


@_kernel
def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float) -> Any:
    rows = input.reshape(-1, gamma.numel())
    rstd = 1 / torch.sqrt(torch.linalg.vecdot(rows, rows) / gamma.numel() + epsilon)
    kept = input.shape[: input.dim() - gamma.dim()] + (1,) * gamma.dim()
    return F.rms_norm(input, gamma.shape, gamma, epsilon), rstd.view(kept)


@_kernel
def npu_rms_norm_backward(dy: Tensor, input: Tensor, gamma: Tensor, rstd: Tensor) -> Any:
    """It is given rstd in place of epsilon."""
    normal, scaled = input * rstd, dy * gamma
    along = (scaled * normal).mean(tuple(range(-gamma.dim(), 0)), keepdim=True)
    return rstd * (scaled - normal * along), (dy * normal).sum_to_size(gamma.shape)


@_kernel
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> Any:
    return *npu_rms_norm(x1 + x2, gamma, epsilon), x1 + x2


@_kernel
def npu_swiglu(input: Tensor, dim: int) -> Any:
    first, second = input.tensor_split(2, dim)
    return F.silu(first) * second


@_kernel
def npu_swiglu_backward(grad_output: Tensor, input: Tensor, dim: int) -> Any:
    return gradients(lambda x: npu_swiglu(x, dim), grad_output, input)[0]


@_kernel
def npu_geglu(input: Tensor, dim: int, approximate: int, activate_left: bool) -> Any:
    halves = input.tensor_split(2, dim)
    activated = F.gelu(halves[not activate_left], approximate=("none", "tanh")[approximate])
    return halves[activate_left] * activated, activated


@_kernel
def npu_geglu_grad(grad_output: Tensor, input: Tensor, dim: int, approximate: int, activate_left: bool) -> Any:
    return gradients(lambda x: npu_geglu(x, dim, approximate, activate_left)[0], grad_output, input)[0]


@_kernel
def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Any:
    size = input.shape[-1]
    turn = torch.zeros(size, size, dtype=input.dtype)
    for pair in range(size // 2):
        a, b = {"half": (pair, pair + size // 2), "interleave": (2 * pair, 2 * pair + 1)}[rotary_mode]
        turn[a, b], turn[b, a] = 1, -1
    return r1 * input + r2 * (input @ turn)


@_kernel
def npu_rotary_mul_backward(grad: Tensor, input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Any:
    return gradients(lambda *tensors: npu_rotary_mul(*tensors, rotary_mode), grad, input, r1, r2)


@_kernel
def npu_fast_gelu(input: Tensor) -> Any:
    return F.silu(1.702 * input) / 1.702


@_kernel
def npu_fast_gelu_backward(grad: Tensor, input: Tensor) -> Any:
    return gradients(npu_fast_gelu, grad, input)[0]


@_kernel
def npu_scaled_masked_softmax(x: Tensor, mask: Tensor, scale: float) -> Any:
    return torch.where(mask, -10_000.0, x * scale).softmax(-1)


@_kernel
def npu_scaled_masked_softmax_backward(
    y_grad: Tensor, y: Tensor, mask: Tensor, scale: float, fixed_triu_mask: bool
) -> Any:
    return torch._softmax_backward_data(y_grad, y, -1, y.dtype) * scale * ~mask


@_kernel
def npu_moe_gating_top_k_softmax(x: Tensor, k: int) -> Any:
    return x.softmax(-1).topk(k)


@_kernel
def npu_dynamic_quant(input: Tensor, smooth_scales: Tensor | None) -> Any:
    smoothed = input if smooth_scales is None else input * smooth_scales
    largest = torch.linalg.vector_norm(smoothed, torch.inf, -1)
    return torch.floor(127 * smoothed / largest.unsqueeze(-1) + 0.5), largest / 127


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
        seen &= ~mask
    output = F.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True)
    scores = torch.einsum("bgrqd,bgkd->bgrqk", q.unflatten(1, (k.shape[1], -1)), k).flatten(1, 2) * scale
    return from_bnsd[wanted](output), (scores.exp() * seen).sum(-1, keepdim=True).log()


@_kernel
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


@_kernel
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


@_kernel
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


@_kernel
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
