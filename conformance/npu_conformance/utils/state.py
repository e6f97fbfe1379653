"""Walks over all that an argument holds: containers, modules, other objects, and the gradients of tensors."""

import enum
import functools
import logging
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from npu_conformance.utils.trees import named_leaves

NUMBERS = (bool, int, float, complex, np.number, np.bool_, np.ndarray)
_NOT_DATA = (type, types.FunctionType, types.ModuleType, enum.Enum, logging.Logger, torch.Tensor, *NUMBERS)
_SHARED = (torch.device, torch.library.CustomOpDef)  # not state, and never copied
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))


def is_object(value: Any) -> bool:
    """Whether the value can hold state in a way that `named_leaves` does not look into."""
    if isinstance(value, (deque, types.MethodType)):
        return True
    return (hasattr(value, "__dict__") or hasattr(value, "__slots__")) and not isinstance(value, _NOT_DATA)


def named_state(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, followed by its gradient. An object is replaced by the tensors and numbers that it holds."""
    for path, leaf in named_leaves(tree, name):
        if isinstance(leaf, torch.Tensor):
            yield from _with_gradient(path, leaf)
        elif is_object(leaf):
            yield from (each for each in _inside(path, leaf, {}, set()) if not isinstance(each[1], _SHARED))
        else:
            yield path, leaf


def holds_tensors(tree: Any) -> bool:
    return any(isinstance(leaf, torch.Tensor) for _, leaf in named_state(tree, ""))


def devices_and_operators_in(value: Any) -> list[Any]:
    return [leaf for _, leaf in _inside("", value, {}, set()) if isinstance(leaf, _SHARED)]


def _with_gradient(path: str, tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    yield path, tensor
    if tensor.requires_grad and tensor.is_leaf and tensor.grad is not None:
        yield f"{path}.grad", tensor.grad


def _inside(path: str, value: Any, visited: dict[int, Any], tensors: set[int]) -> Iterator[tuple[str, Any]]:
    """Objects may refer to each other. A tensor is named once, because an RNN also keeps its weights in a list."""
    if isinstance(value, torch.Tensor):
        if id(value) not in tensors:
            tensors.add(id(value))
            yield from _with_gradient(path, value)
    elif isinstance(value, (*NUMBERS, *_SHARED)):
        yield path, value
    elif id(value) not in visited:
        visited[id(value)] = value
        if isinstance(value, torch.nn.Module):
            yield from _inside_module(value, visited, tensors)
        else:
            for suffix, child in _children(value):
                yield from _inside(path + suffix, child, visited, tensors)


def _inside_module(root: torch.nn.Module, visited: dict[int, Any], tensors: set[int]) -> Iterator[tuple[str, Any]]:
    modules = list(root.named_modules(prefix=type(root).__name__))
    visited.update({id(module): module for _, module in modules})
    for path, module in modules:
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            tensors.add(id(tensor))
            yield from _with_gradient(f"{path}.{name}", tensor)
    for path, module in modules:
        for name, value in vars(module).items():
            if name not in _MODULE_INTERNALS:
                yield from _inside(f"{path}.{name}", value, visited, tensors)


def _children(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, dict):  # an optimizer's state has tensors as its keys
        labels = [repr(key) if isinstance(key, (str, int)) else f"key {at}" for at, key in enumerate(value)]
        return [(f"[{label}]", child) for label, child in zip(labels, value.values(), strict=True)]
    if isinstance(value, (list, tuple, deque)):
        return [(f"[{index}]", child) for index, child in enumerate(value)]
    if isinstance(value, types.MethodType):
        return [("", value.__self__)]
    if isinstance(value, functools.partial):
        return [(".func", value.func), (".args", value.args), (".keywords", value.keywords)]
    if not is_object(value):
        return []
    slots = {name: slot for cls in type(value).__mro__ for name, slot in vars(cls).items() if _is_slot(cls, slot)}
    held = {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}}
    return [(f".{name}", child) for name, child in held.items()]


def _is_slot(cls: type, member: object) -> bool:
    return isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(cls)
