"""Tensors whose memory does not hold their values. PyTorch makes them under private names, which this module owns."""

from __future__ import annotations

from collections.abc import Callable

import torch

# Users meet a negated view as `z.conj().imag`.
VIEWS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "plain": lambda tensor: tensor,
    "conj": torch.conj,
    "neg": torch._neg_view,
}


def zeros_without_storage(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """What forward-mode autograd uses for an absent tangent."""
    return torch._efficientzerotensor(shape, dtype=dtype, device=device)
