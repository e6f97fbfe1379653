"""Routing of tokens to experts, and caches."""

from typing import Any

import torch
from torch import Tensor

from npu_emulator.eager.fused.registry import gradients, kernel


@kernel
def npu_moe_gating_top_k_softmax(x: Tensor, k: int) -> Any:
    return x.softmax(-1).topk(k)


@kernel
def npu_moe_token_permute(tokens: Tensor, indices: Tensor) -> Any:
    keys = indices.flatten() * indices.numel() + torch.arange(indices.numel())
    rows = (keys < keys[:, None]).sum(1)
    copies = tokens.repeat_interleave(indices.numel() // len(tokens), 0)
    return torch.empty_like(copies).index_copy(0, rows, copies), rows


@kernel
def npu_moe_token_permute_grad_v2(
    grad_permuted_tokens: Tensor, sorted_indices: Tensor, tokens_size_0: int, tokens_dtype: Any, num_topK: int
) -> Any:
    return grad_permuted_tokens.index_select(0, sorted_indices).view(tokens_size_0, num_topK, -1).sum(1)


@kernel
def npu_moe_token_unpermute(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None) -> Any:
    weights = torch.ones(len(sorted_indices), 1).double() if probs is None else probs
    return torch.einsum("tk,tkh->th", weights, permuted_tokens[sorted_indices.view(weights.shape)])


@kernel
def _npu_moe_token_unpermute(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None) -> Any:
    return npu_moe_token_unpermute(permuted_tokens, sorted_indices, probs), permuted_tokens


@kernel
def npu_moe_token_unpermute_grad_v2(
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    permuted_tokens_size_0: int,
    permuted_tokens_dtype: Any,
    probs: Tensor | None,
    permuted_tokens: Tensor | None,
) -> Any:
    def forward(tokens: Tensor, probs: Tensor | None = None) -> Any:
        return npu_moe_token_unpermute(tokens, sorted_indices, probs)

    if probs is None or permuted_tokens is None:  # nothing was saved, and the gradient does not depend on the tokens
        return gradients(forward, grad_unpermuted_tokens, grad_unpermuted_tokens)
    return gradients(forward, grad_unpermuted_tokens, permuted_tokens, probs)


@kernel
def npu_scatter_pa_kv_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, cache_mode: str | None
) -> None:
    for cache, tokens in ((key_cache, key), (value_cache, value)):
        axis = 2 if cache_mode == "PA_NZ" else 1
        for token, slot in zip(tokens, slot_mapping.tolist(), strict=True):
            block, row = divmod(slot, cache.shape[axis])
            place = cache.select(axis, row)[block]
            place.copy_(token.view(place.shape))


@kernel
def npu_scatter_pa_kv_cache_functional(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, cache_mode: str | None
) -> tuple[Tensor, Tensor]:
    """What the wheel turns the other form into, under torch.compile."""
    caches = key_cache.clone(), value_cache.clone()
    npu_scatter_pa_kv_cache(key, value, *caches, slot_mapping, cache_mode)
    return caches


@kernel
def npu_gather_pa_kv_cache(
    key_cache: Tensor, value_cache: Tensor, block_tables: Tensor, seq_lens: Tensor, key: Tensor, value: Tensor
) -> None:
    size = key_cache.shape[1]
    places = [
        (table[at // size], at % size) for table, n in zip(block_tables, seq_lens, strict=True) for at in range(n)
    ]
    for row, place in enumerate(places):
        key[row], value[row] = key_cache[place], value_cache[place]


@kernel
def npu_gather_pa_kv_cache_functional(
    key_cache: Tensor, value_cache: Tensor, block_tables: Tensor, seq_lens: Tensor, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    gathered = key.clone(), value.clone()
    npu_gather_pa_kv_cache(key_cache, value_cache, block_tables, seq_lens, *gathered)
    return gathered


@kernel
def npu_scatter_nd_update_(input: Tensor, indices: Tensor, updates: Tensor) -> Any:
    for place, update in zip(indices.flatten(0, -2).tolist(), updates.flatten(0, indices.dim() - 2), strict=True):
        input[tuple(place)] = update
    return input


@kernel
def npu_scatter_nd_update(input: Tensor, indices: Tensor, updates: Tensor) -> Any:
    return npu_scatter_nd_update_(input.clone(), indices, updates)
