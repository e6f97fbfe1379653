"""Custom operators that write to their arguments, each with the plain function that it runs."""

from collections.abc import Callable
from types import SimpleNamespace

import torch
from torch import Tensor


def accumulate(total: Tensor, term: Tensor) -> None:
    total.add_(term * 2)


def exchange(first: Tensor, second: Tensor) -> None:
    kept = first.clone()
    first.copy_(second)
    second.copy_(kept)


def shift_each(tensors: list[Tensor], also: Tensor | None, shift: float) -> None:
    for number, each in enumerate(tensors if also is None else [*tensors, also], 1):
        each.add_(number * shift)


def drain(source: Tensor) -> Tensor:
    total = source.sum(-1)
    source.mul_(0.5)
    return total


def _operator(function: Callable[..., object], *written: str) -> torch.library.CustomOpDef:
    return torch.library.custom_op(f"npu_suites::{function.__name__}", function, mutates_args=written)


PLAIN = SimpleNamespace(accumulate=accumulate, exchange=exchange, shift_each=shift_each, drain=drain)
CUSTOM = SimpleNamespace(
    accumulate=_operator(accumulate, "total"),
    exchange=_operator(exchange, "first", "second"),
    shift_each=_operator(shift_each, "tensors", "also"),
    drain=_operator(drain, "source"),
)
CUSTOM.drain.register_fake(lambda source: source.new_empty(source.shape[:-1]))
