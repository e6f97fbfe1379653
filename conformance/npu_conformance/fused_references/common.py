"""Steps that several references share."""

import torch
from torch import Tensor


def widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def softmax(x: Tensor) -> Tensor:
    powers = (x - x.detach().amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)
