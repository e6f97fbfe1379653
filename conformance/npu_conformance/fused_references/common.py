"""Steps that several references share."""

import math
from typing import Any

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


def attend(scores: Tensor, value: Tensor) -> Tensor:
    """`softmax(scores) @ value`, rounded where a flash attention kernel rounds, both forward and backward."""
    return _Attend.apply(scores, value)


class _Attend(torch.autograd.Function):
    """A matrix unit takes both operands in the dtype of the inputs, and the backward pass reads the rounded output."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, value: Tensor) -> Tensor:
        weights = softmax(scores)
        output = (widened(weights.to(value.dtype)) @ widened(value)).to(value.dtype)
        ctx.save_for_backward(weights, value, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        weights, value, output = ctx.saved_tensors
        gradient = widened(gradient)
        of_scores = weights * (gradient @ widened(value).mT - (gradient * output).sum(-1, keepdim=True))
        of_value = widened(weights.to(value.dtype)).mT @ gradient
        return widened(of_scores.to(value.dtype)), of_value.sum_to_size(value.shape).to(value.dtype)
