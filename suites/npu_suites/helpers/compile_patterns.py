"""Functions that a compiler fuses, with inputs whose sizes leave a tail after the last full vector."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from npu_conformance import Case

ROWS, COLUMNS = 33, 67
MATRIX, ROW, COLUMN = (ROWS, COLUMNS), (COLUMNS,), (ROWS, 1)
_Function = Callable[..., object]


@dataclass(frozen=True)
class Pattern:
    function: _Function
    shapes: tuple[tuple[int, ...], ...]
    reference: _Function | None = None

    def case(self, dtype: torch.dtype, gradients: bool = False, name: str = "first values") -> Case:
        inputs = tuple(torch.randn(shape, dtype=dtype, requires_grad=gradients) for shape in self.shapes)
        return Case(name, self.function, inputs, reference=self.reference)

    def cases(self, dtype: torch.dtype, gradients: bool = False) -> tuple[list[Case], list[Case]]:
        """A case, and another with other values for the same compiled code."""
        return [self.case(dtype, gradients)], [self.case(dtype, gradients, "other values")]


PATTERNS: dict[str, Pattern] = {}


def _pattern(*shapes: tuple[int, ...], reference: _Function | None = None) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        PATTERNS[function.__name__] = Pattern(function, shapes, reference)
        return function

    return register


# Pointwise.


@_pattern((64, 64), (64, 64))
def mul_sub(x: Tensor, y: Tensor) -> Tensor:
    return x * y - x


@_pattern(MATRIX, ROW, COLUMN, ())
def broadcast(x: Tensor, row: Tensor, column: Tensor, scalar: Tensor) -> Tensor:
    return (x + row) * column - scalar


@_pattern(MATRIX, ROW)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias, approximate="tanh")


@_pattern((ROWS, 2 * COLUMNS))
def gated_halves(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return F.silu(gate) * value


@_pattern(MATRIX, MATRIX)
def masked_select(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(x > y, x.exp(), y * 0.5).masked_fill(y < -1, 3.0)


@_pattern(MATRIX, (COLUMNS, ROWS), (2 * ROWS, COLUMNS + 3))
def mixed_layouts(x: Tensor, transposed: Tensor, sliced: Tensor) -> Tensor:
    return x * transposed.t() + sliced[::2, 3:]


@_pattern(MATRIX, MATRIX)
def shared_intermediate(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    product = x * y
    return product.tanh(), product + y, product


@_pattern((2, 5, 3, 16), (5, 1, 16), (5, 1, 16))
def rotate_half(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    left, right = x.chunk(2, -1)
    return x * cos + torch.cat((-right, left), -1) * sin


# Reductions.


@_pattern(MATRIX, ROW)
def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


@_pattern((2, 3, 4, 8), (2, 4, 3, 8), (2, 4, 3, 1))
def rms_norm_weight_gradient(x: Tensor, gradient: Tensor, rstd: Tensor) -> Tensor:
    """A permuted operand times a broadcast one, summed over three axes."""
    return (x.permute(0, 2, 1, 3).float() * rstd * gradient).sum((0, 1, 2)).to(x.dtype)


@_pattern(MATRIX, MATRIX, ROW, ROW)
def residual_layer_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x + residual, ROW, weight, bias)


@_pattern((3, ROWS, ROWS))
def causal_softmax(scores: Tensor) -> Tensor:
    future = torch.ones(ROWS, ROWS, dtype=torch.bool, device=scores.device).triu(1)
    return (scores * 0.125).masked_fill(future, -torch.inf).softmax(-1)


@_pattern(MATRIX, MATRIX)
def both_axes(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    product = x * y
    return product.sum(0), product.mean(1), x.amax(1)


@_pattern((4, 6, 5, 7))
def axes_apart(x: Tensor) -> tuple[Tensor, ...]:
    return torch.var_mean(x, (0, 2, 3), keepdim=True)


@_pattern((40_003,), (40_003,))
def long_sum(x: Tensor, y: Tensor) -> Tensor:
    """Long enough to be split between cores."""
    return (x - y).square().mean()


# Generated kernels on both sides of an eager one.


@torch.library.custom_op("npu_suites::column_major", mutates_args=())
def _column_major(x: Tensor) -> Tensor:
    """A copy that no backend can generate code for, and that is not contiguous."""
    return x.new_empty_strided(x.shape, (1, x.shape[0])).copy_(x)


_column_major.register_fake(lambda x: x.new_empty_strided(x.shape, (1, x.shape[0])))
_column_major.register_autograd(lambda context, gradient: gradient)


@_pattern(MATRIX, MATRIX, reference=lambda x, y: (x * 2).t().contiguous().t() * y + x)
def around_strided_fallback(x: Tensor, y: Tensor) -> Tensor:
    return _column_major(x * 2) * y + x


@_pattern(MATRIX, (COLUMNS, ROWS))
def around_transposed_scan(x: Tensor, y: Tensor) -> Tensor:
    return (x * 0.5).t().cumsum(0) * y


@_pattern(MATRIX, (19, COLUMNS), (19,))
def around_matmul(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (F.linear(x * 0.125, weight) + bias).sigmoid()
