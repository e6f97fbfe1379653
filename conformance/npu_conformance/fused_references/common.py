"""Steps that several references share."""

import math

import torch
from torch import Tensor


def widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def softmax(x: Tensor) -> Tensor:
    """A row that is masked out entirely gives zeros, as in PyTorch's attention."""
    largest = x.detach().amax(-1, keepdim=True)
    is_empty = largest == -math.inf
    powers = (x - largest.masked_fill(is_empty, 0)).exp()
    return powers / (powers.sum(-1, keepdim=True) + is_empty)
