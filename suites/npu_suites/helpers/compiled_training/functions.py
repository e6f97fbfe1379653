"""Subclasses of `autograd.Function`. No backward is the derivative of its forward, so ignoring one always shows."""

from typing import Any

import torch
from torch import Tensor


class Reversed(torch.autograd.Function):
    """Returns a view of its input, as the layer for adversarial training does."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * -ctx.strength, None


class Surrogate(torch.autograd.Function):
    """Saves its input and its output, in the form that torch.func accepts."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return x.tanh()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs, output)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        x, y = ctx.saved_tensors
        return gradient * (x + 2 * y)


class ThreeOutputs(torch.autograd.Function):
    """The last output has no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        statistic = x.sum(-1, keepdim=True)
        ctx.mark_non_differentiable(statistic)
        ctx.save_for_backward(weight)
        return x * weight, x - weight, statistic

    @staticmethod
    def backward(ctx: Any, first: Tensor, second: Tensor, unused: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (weight,) = ctx.saved_tensors
        for_x, for_weight = ctx.needs_input_grad
        return first * weight + 3 * second if for_x else None, (first + second).sum(0) if for_weight else None


class SharedGradient(torch.autograd.Function):
    """Both inputs get the same tensor. Autograd sums it for the one that was broadcast."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        return x * weight

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        doubled = gradient * 2
        return doubled, doubled


class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * 5
