"""Private names of the dispatcher and of autograd: schemas, composite kernels, and the numbers of backward nodes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_DEVICE_KEYS = {"cpu": "CPU", "cuda": "CUDA", "meta": "Meta"}


class Schema(NamedTuple):
    names: tuple[str, ...]
    positional: int  # how many of the names may be given by position
    defaults: dict[str, Any]
    written: tuple[str, ...]


def is_overload(function: Any) -> bool:
    return isinstance(function, torch._ops.OpOverload)


@functools.cache
def schema_of(operator: Any) -> Schema:
    arguments = operator._schema.arguments
    return Schema(
        tuple(each.name for each in arguments),
        sum(not each.kwarg_only for each in arguments),
        {each.name: each.default_value for each in arguments if each.has_default_value()},
        tuple(each.name for each in arguments if each.alias_info and each.alias_info.is_write),
    )


def find_overload(name: str) -> Any:
    """The operator that `str` writes as `aten.mm.default`, or None if this process has no such operator."""
    namespace, packet, overload = name.split(".")
    found: Any = getattr(getattr(getattr(torch.ops, namespace, None), packet, None), overload, None)
    return found if is_overload(found) and torch._C._dispatch_has_kernel(found.name()) else None


def registered_operator(function: Any) -> Any:
    """The operator behind what `torch.library.custom_op` returns. Any other function is returned as it is."""
    return getattr(function, "_opoverload", function)


@functools.cache
def composite_kernel(operator: Any, device_type: str) -> Callable[..., Any] | None:
    """The kernel that calls other operators, unless this device has one of its own."""
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    if not torch._C._dispatch_has_kernel(operator.name()) or has_kernel(_DEVICE_KEYS.get(device_type, "PrivateUse1")):
        return None
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return functools.partial(operator._op_dk, key) if has_kernel(key) else None


def next_node_number() -> int:
    """The number that autograd will give to the next backward node of this thread."""
    return int(torch.autograd._get_sequence_nr())


def running_node_number() -> int | None:
    """The number of the backward node that is running. None outside a backward pass."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())
