"""Tensors whose memory does not hold their values."""

from collections.abc import Callable

import torch

negated_view = torch._neg_view  # users get one from `z.conj().imag`
VIEWS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "plain": lambda tensor: tensor,
    "conj": torch.conj,
    "neg": negated_view,
}


def zeros_without_storage(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """What forward-mode autograd uses for an absent tangent."""
    return torch._efficientzerotensor(shape, dtype=dtype, device=device)


def is_zeros_without_storage(tensor: torch.Tensor) -> bool:
    return tensor._is_zerotensor()
