"""Chooses the elements of a large tensor that are judged: those furthest from the CPU's result, and a random sample."""

import math

import torch
from torch import Tensor

_BLOCK = 1 << 20
_SMALLEST_SIZE = 2.0**-10  # of the usual size. Below it, a relative error is mostly cancellation
_SAMPLED_FROM = 1 << 19  # elements of all tensors of a case
_MOST_SAMPLED = 1 << 19
_FEWEST_OF_A_TENSOR = 1024
_RANDOM_PER_WORST = 64  # so that the worst elements hardly move a mean or a median


def worst_positions(actual: Tensor, expected: Tensor, count: int) -> Tensor:
    """The flat positions of the largest absolute errors, and of the largest relative ones."""
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    wide = torch.complex128 if expected.is_complex() else torch.float64
    spread = expected[:: max(len(expected) // _BLOCK, 1)].to(wide).abs().nan_to_num(0, 0, 0)
    floor = float(spread.mean()) * _SMALLEST_SIZE or torch.finfo(torch.float64).tiny
    positions, scores = [], []
    for start in range(0, len(actual), _BLOCK):
        got, wanted = (each[start : start + _BLOCK].to(wide) for each in (actual, expected))
        is_same = (got == wanted) | (got.isnan() & wanted.isnan())
        error = (got - wanted).abs().nan_to_num(math.inf, math.inf).masked_fill(is_same, 0)
        top = torch.stack([error, error / (wanted.abs().nan_to_num(0, 0, 0) + floor)]).topk(min(count, len(error)))
        positions.append(top.indices + start)
        scores.append(top.values)
    best = torch.cat(scores, 1).topk(min(count, len(actual))).indices
    return torch.cat(positions, 1).gather(1, best).unique()


def sampled_share(elements: int) -> float:
    """The share of each tensor that is judged, in a case whose compared tensors have this many elements."""
    return 1 if elements <= _SAMPLED_FROM else min(1 / 32, _MOST_SAMPLED / elements)


def sampled_positions(actual: Tensor, expected: Tensor, share: float) -> Tensor | None:
    """None if the whole tensor is judged."""
    count = max(int(expected.numel() * share), _FEWEST_OF_A_TENSOR)
    if 2 * count >= expected.numel():
        return None
    drawn = torch.randint(expected.numel(), (count,), generator=torch.Generator().manual_seed(0), device="cpu")
    return torch.cat([drawn, worst_positions(actual, expected, count // _RANDOM_PER_WORST)]).unique()
