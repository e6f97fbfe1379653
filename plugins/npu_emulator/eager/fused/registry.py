"""The table of kernels, and how each gets the arguments of its operator."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from npu_emulator.errors import NotEmulated

KERNELS: dict[str, Callable[..., Any]] = {}

# Autograd passes these to the backward operators, most of which recompute instead.
_SAVED_RESULTS = {
    "rstd",
    "gelu",
    "softmax_max",
    "softmax_sum",
    "softmax_in",
    "attention_in",
    "seed",
    "offset",
    "numels",
}

_NO_EFFECT_HERE = {"inner_precise"}  # a choice between speed and precision


def operators() -> Iterator[tuple[torch._ops.OpOverload, Callable[..., Any]]]:
    """Each overload that this wheel has, with its kernel for CPU tensors."""
    for name in KERNELS:
        if packet := getattr(torch.ops.npu, name, None):
            yield packet.default, _on_cpu(name, packet.default)
            if "out" in packet.overloads():
                yield packet.out, _into_out(_on_cpu(name, packet.default))


def _on_cpu(name: str, op: torch._ops.OpOverload) -> Callable[..., Any]:
    defaults = {each.name: each.default_value for each in op._schema.arguments}
    written = {each.name for each in op._schema.arguments if each.is_write}

    def call(*args: Any, **kwargs: Any) -> Any:
        given = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
        taken = inspect.signature(KERNELS[name]).parameters
        ignored = _SAVED_RESULTS | _NO_EFFECT_HERE
        if given.get("sparse_mode") in (2, 3):  # a causal mode takes the place of the band
            ignored |= {"next_tockens", "next_tokens"}
        for key in given.keys() - taken.keys() - ignored:
            if isinstance(given[key], Tensor) or given[key] not in (None, defaults[key]):
                raise NotEmulated(f"the argument {key}")
        return KERNELS[name](**{key: given[key] if key in written else _double(given[key]) for key in taken})

    return call


def _double(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_double, value))
    return value.detach().double() if isinstance(value, Tensor) and value.is_floating_point() else value


def _into_out(compute: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, out: list[Tensor], workspace: Any = None, **kwargs: Any) -> Any:
        for place, value in zip(out, compute(*args, **kwargs), strict=False):
            place.copy_(value)
        return out

    return call


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    KERNELS[function.__name__] = function
    return function


def gradients(function: Callable[..., Tensor], gradient: Tensor, *inputs: Tensor) -> Any:
    # A kernel runs below autograd, which has to be let back in.
    keys = torch._C.DispatchKey
    with (
        torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        return torch.autograd.grad(function(*leaves), leaves, gradient)
