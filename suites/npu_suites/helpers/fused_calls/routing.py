"""Calls that route tokens to experts, and calls on caches."""

from collections.abc import Callable
from functools import partial

import torch

from npu_suites.helpers.fused_calls.call import HALVES, Arguments, FusedCall


def _distinct_logits(rows: tuple[int, ...], k: int, dtype: torch.dtype) -> Arguments:
    """With no ties, only one choice of experts is right."""
    return ((torch.rand(*rows, 16).argsort(-1) / 4 - 2).to(dtype),), {"k": k}


def _tokens_and_experts(k: int, dtype: torch.dtype) -> Arguments:
    return (torch.randn(19, 128, dtype=dtype), torch.rand(19, 6).argsort(-1)[:, :k].int()), {}


def _permuted_tokens(k: int, dtype: torch.dtype) -> Arguments:
    probabilities = [torch.rand(19, k, dtype=dtype)] if k > 1 else []
    return (torch.randn(19 * k, 128, dtype=dtype), torch.randperm(19 * k).int(), *probabilities), {}


def _tokens_for_a_cache(mode: str, dtype: torch.dtype) -> Arguments:
    cache = (3, 16, 2, 32) if mode == "Norm" else (3, 4, 16, 16)
    tensors = [torch.randn(shape, dtype=dtype) for shape in ((7, 2, 32), (7, 2, 32), cache, cache)]
    return (*tensors, torch.randperm(48)[:7].int()), {"cache_mode": mode}


def _sequences_in_a_cache(dtype: torch.dtype) -> Arguments:
    caches, outputs = (torch.randn(2, *shape, 2, 32, dtype=dtype) for shape in ((6, 16), (41,)))
    lengths = torch.tensor([36, 5], dtype=torch.int32)
    return (*map(torch.clone, caches), torch.randperm(6).view(2, 3).int(), lengths, *map(torch.clone, outputs)), {}


def _updates(axes: int, dtype: torch.dtype) -> Arguments:
    shape = (9, 5, 24)
    indices = torch.cartesian_prod(*map(torch.arange, shape[:axes])).view(-1, axes)
    chosen = indices[torch.randperm(len(indices))[:6]]
    return (torch.randn(shape, dtype=dtype), chosen, torch.randn(6, *shape[axes:], dtype=dtype)), {}


def _writing(operator: str, variant: str, arguments: Callable[[torch.dtype], Arguments]) -> FusedCall:
    return FusedCall(operator, variant, arguments, dtypes=HALVES, trains=False, returns=False)


CALLS = [
    FusedCall("npu_moe_gating_top_k_softmax", "two_of_16", partial(_distinct_logits, (9,), 2), 2, trains=False),
    FusedCall("npu_moe_gating_top_k_softmax", "batched", partial(_distinct_logits, (3, 5), 4), 2, trains=False),
    FusedCall("npu_moe_token_permute", "two_experts", partial(_tokens_and_experts, 2), 2, ("bfloat16",)),
    FusedCall("npu_moe_token_unpermute", "weighted", partial(_permuted_tokens, 2), None, ("bfloat16",)),
    FusedCall("npu_moe_token_unpermute", "one_expert", partial(_permuted_tokens, 1), None, ("bfloat16",)),
    _writing("npu_scatter_pa_kv_cache", "Norm", partial(_tokens_for_a_cache, "Norm")),
    _writing("npu_scatter_pa_kv_cache", "PA_NZ", partial(_tokens_for_a_cache, "PA_NZ")),
    _writing("npu_gather_pa_kv_cache", "two_sequences", _sequences_in_a_cache),
    FusedCall("npu_scatter_nd_update_", "rows", partial(_updates, 1), trains=False),
    FusedCall("npu_scatter_nd_update_", "two_axes", partial(_updates, 2), trains=False),
]
