"""Routing of tokens to experts."""

from torch import Tensor

from npu_conformance.fused_references.common import softmax, widened


def npu_moe_gating_top_k_softmax(x: Tensor, k: int = 1) -> tuple[Tensor, Tensor]:
    weights, experts = softmax(widened(x)).sort(-1, descending=True)
    return weights[..., :k].to(x.dtype).contiguous(), experts[..., :k].int()


def npu_moe_token_permute(tokens: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """A copy of each token for each of its experts, sorted by expert, and the row to which each copy went."""
    order = indices.flatten().argsort(stable=True)
    return tokens[order // (indices.numel() // len(tokens))], order.argsort().int()


def npu_moe_token_unpermute(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None) -> Tensor:
    copies = permuted_tokens[sorted_indices]
    if probs is None:
        return copies
    return (widened(copies).unflatten(0, probs.shape) * probs[..., None]).sum(1).to(copies.dtype)
