"""Calls of the random operators. Each gives numbers that are independent and identically distributed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from npu_conformance.dtypes import FLOATS

Allowed = Callable[[Tensor], Tensor]
UNWRITTEN = 77  # what a destination holds before the call. No draw can give it
_INTEGERS = ("int64", "int32", "int8")
# More than 8, or Inductor turns them into comparisons with the loop index, which some chips cannot compile.
_WEIGHTS = (0.5, 0.0, 2.0, 1.0, 0.0, 0.25, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Draw:
    """`function` takes a tensor, and fills it or returns one like it. `allowed` says which values are possible."""

    operator: str
    variant: str
    function: Callable[[Tensor], Tensor]
    allowed: Allowed
    dtypes: tuple[str, ...] = FLOATS
    in_place: bool = False


def _between(low: float, high: float) -> Allowed:
    """For an unbounded distribution, the limits leave out less than 1e-15 of it."""
    return lambda x: (x >= low) & (x < high)


def _whole(low: float, high: float) -> Allowed:
    return lambda x: _between(low, high)(x) & (x == x.round())


def _one_of(*values: float) -> Allowed:
    return lambda x: torch.isin(x, x.new_tensor(values))


def _full(x: Tensor, value: float) -> Tensor:
    return torch.full_like(x, value)


def _ramp(x: Tensor) -> Tensor:
    """1, 2 and 4 in turn: a parameter that differs between elements, and by which a division is exact."""
    return (1 << torch.arange(x.numel(), device=x.device) % 3).to(x.dtype).view(x.shape)


def _categories(x: Tensor, count: int, replacement: bool) -> Tensor:
    weights = x.new_tensor(_WEIGHTS).repeat(x.numel(), 1)
    return torch.multinomial(weights, count, replacement)


def _one_from_each_row(x: Tensor) -> Tensor:
    return _categories(x, 1, False).view(x.shape)


def _pair_without_replacement(x: Tensor) -> Tensor:
    first, second = _categories(x, 2, False).unbind(1)
    return (10 * first + second).view(x.shape)


def _many_from_one_row(x: Tensor) -> Tensor:
    return torch.multinomial(x.new_tensor(_WEIGHTS), x.numel(), True).view(x.shape)


def _dropped_channels(x: Tensor) -> Tensor:
    return F.dropout2d(x.new_ones(1, x.numel(), 2, 1), 0.5).mean(2).view(x.shape)


def _where(x: Tensor) -> dict:
    return {"dtype": x.dtype, "device": x.device}


_NORMAL, _UNIT, _BIT = _between(-9, 9), _between(0, 1), _one_of(0, 1)
_LIKELY = [index for index, weight in enumerate(_WEIGHTS) if weight]
_PAIRS = _one_of(*(10 * a + b for a in _LIKELY for b in _LIKELY if a != b))
_FLOAT32, _DROPOUT = FLOATS[:1], "nn.functional.dropout"

DRAWS = [
    Draw("uniform", "unit", lambda x: x.uniform_(), _UNIT, in_place=True),
    Draw("uniform", "range", lambda x: x.uniform_(-3, 5), _between(-3, 5), in_place=True),
    Draw("rand", "new", lambda x: torch.rand(x.shape, **_where(x)), _UNIT),
    Draw("rand_like", "new", torch.rand_like, _UNIT),
    Draw("normal", "in_place", lambda x: x.normal_(2, 3), _between(-25, 29), in_place=True),
    Draw("normal", "numbers", lambda x: torch.normal(-1, 0.5, x.shape, **_where(x)), _between(-5.5, 3.5)),
    Draw("normal", "mean_tensor", lambda x: torch.normal(_ramp(x), 2.0) - _ramp(x), _between(-18, 18), _FLOAT32),
    Draw("normal", "std_tensor", lambda x: torch.normal(0.0, _ramp(x)) / _ramp(x), _NORMAL),
    Draw("normal", "tensors", lambda x: torch.normal(_ramp(x), _ramp(x)) / _ramp(x), _between(-8, 10)),
    Draw("randn", "new", lambda x: torch.randn(x.shape, **_where(x)), _NORMAL),
    Draw("randn_like", "new", torch.randn_like, _NORMAL),
    Draw("exponential", "unit", lambda x: x.exponential_(), _between(0, 36), in_place=True),
    Draw("exponential", "rate", lambda x: x.exponential_(4), _between(0, 9), in_place=True),
    Draw("log_normal", "in_place", lambda x: x.log_normal_(1, 0.25), _between(0.28, 26), in_place=True),
    Draw("cauchy", "in_place", lambda x: x.cauchy_(1, 0.5), _between(-1e38, 1e38), _FLOAT32, True),
    Draw("geometric", "in_place", lambda x: x.geometric_(0.4), _whole(1, 70), ("float32", "int64"), True),
    Draw("bernoulli", "number", lambda x: x.bernoulli_(0.3), _BIT, (*FLOATS, "int64", "uint8"), True),
    Draw("bernoulli", "tensor", lambda x: x.bernoulli_(_full(x, 0.75)), _BIT, in_place=True),
    Draw("bernoulli", "new", lambda x: torch.bernoulli(_full(x, 0.125)), _BIT),
    Draw("random", "range", lambda x: x.random_(-5, 9), _whole(-5, 9), (*FLOATS, *_INTEGERS), True),
    Draw("random", "below", lambda x: x.random_(50), _whole(0, 50), ("float32", *_INTEGERS), True),
    Draw("random", "whole_dtype", lambda x: x.random_(), _whole(0, 2**31), ("int32",), True),
    Draw("randint", "new", lambda x: torch.randint(-3, 60, x.shape, **_where(x)), _whole(-3, 60), _INTEGERS),
    Draw("randint", "wide", lambda x: torch.randint(2**40, x.shape, **_where(x)), _whole(0, 2**40), ("int64",)),
    Draw("randint_like", "new", lambda x: torch.randint_like(x, 2, 7), _whole(2, 7), ("float32", "int64")),
    Draw("poisson", "low_rate", lambda x: torch.poisson(_full(x, 2.5)), _whole(0, 30), _FLOAT32),
    Draw("poisson", "high_rate", lambda x: torch.poisson(_full(x, 300)), _whole(150, 470), _FLOAT32),
    Draw("binomial", "new", lambda x: torch.binomial(_full(x, 9), _full(x, 0.25)), _whole(0, 10), _FLOAT32),
    # PyTorch divides each weight by exponential noise. In float16 that can be 0 / 0, which picks a weight of 0.
    Draw("multinomial", "one_each", _one_from_each_row, _one_of(*_LIKELY), ("float32", "bfloat16")),
    Draw("multinomial", "replacement", _many_from_one_row, _one_of(*_LIKELY), _FLOAT32),
    Draw("multinomial", "no_replacement", _pair_without_replacement, _PAIRS, _FLOAT32),
    Draw(_DROPOUT, "new", lambda x: F.dropout(_full(x, 3), 0.25), _between(0, 4.1)),
    Draw(_DROPOUT, "in_place", lambda x: F.dropout(x.fill_(1), 0.75, inplace=True), _one_of(0, 4), in_place=True),
    Draw(f"{_DROPOUT}2d", "new", _dropped_channels, _one_of(0, 2), _FLOAT32),
    Draw("nn.functional.alpha_dropout", "new", lambda x: F.alpha_dropout(_full(x, 1), 0.25, True), _NORMAL, _FLOAT32),
    Draw(
        "nn.functional.rrelu",
        "new",
        lambda x: F.rrelu(_full(x, -1), 0.125, 0.5, True),
        _between(-0.5, math.nextafter(-0.125, 0)),
        _FLOAT32,
    ),
]
