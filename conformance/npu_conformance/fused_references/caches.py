"""Writes to and reads from caches. A paged cache is (blocks, tokens of a block, heads, head size)."""

import torch
from torch import Tensor


def npu_scatter_pa_kv_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, *, cache_mode: str
) -> None:
    for tokens, cache in ((key, key_cache), (value, value_cache)):
        if cache_mode == "PA_NZ":  # (blocks, parts of a token, tokens of a block, size of a part)
            cache = cache.transpose(1, 2)
        size = cache.shape[1]
        cache[slot_mapping // size, slot_mapping % size] = tokens.reshape(-1, *cache.shape[2:])


def npu_gather_pa_kv_cache(
    key_cache: Tensor, value_cache: Tensor, block_tables: Tensor, seq_lens: Tensor, key: Tensor, value: Tensor
) -> None:
    for cache, out in ((key_cache, key), (value_cache, value)):
        pairs = zip(block_tables, seq_lens.tolist(), strict=True)
        out.copy_(torch.cat([cache[blocks].flatten(0, 1)[:length] for blocks, length in pairs]))


def npu_scatter_nd_update_(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return x.index_put_(indices.unbind(-1), updates)
