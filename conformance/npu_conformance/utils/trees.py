"""Walks over the nested lists, tuples, dicts and dataclasses that functions take and return."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

# Nearly every node is one of these, and asking whether it is a container costs more than most operators do.
_USUAL_LEAVES = frozenset((torch.Tensor, int, float, bool, str, type(None), torch.dtype))


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, (type, torch.nn.Module))


def _attributes(record: Any) -> dict[str, Any]:
    fields = {
        each.name: getattr(record, each.name) for each in dataclasses.fields(record) if hasattr(record, each.name)
    }
    return {**fields, **getattr(record, "__dict__", {})}


def named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    if type(tree) in _USUAL_LEAVES:
        yield name, tree
    elif isinstance(tree, (list, tuple)):
        for index, item in enumerate(tree):
            yield from named_leaves(item, f"{name}[{index}]")
    elif isinstance(tree, dict):
        for key, item in tree.items():
            yield from named_leaves(item, f"{name}[{key!r}]")
    elif _is_record(tree):
        for field, item in _attributes(tree).items():
            yield from named_leaves(item, f"{name}.{field}")
    else:
        yield name, tree


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in _USUAL_LEAVES:
        return change(tree)
    if type(tree) is tuple:
        return tuple([map_leaves(change, item) for item in tree])
    if type(tree) is dict:
        return {key: map_leaves(change, item) for key, item in tree.items()}
    if isinstance(tree, torch.Size):
        return tree
    if isinstance(tree, (list, tuple)):
        items = [map_leaves(change, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") and hasattr(tree, "_make") else type(tree)(items)
    if isinstance(tree, dict):
        changed = copy.copy(tree)
        for key, item in tree.items():
            changed[key] = map_leaves(change, item)
        return changed
    if _is_record(tree):
        changed = copy.copy(tree)
        for field, item in _attributes(tree).items():
            object.__setattr__(changed, field, map_leaves(change, item))
        return changed
    return change(tree)


def cloned(tree: Any) -> Any:
    """With a copy of each tensor, which has no history and requires its gradient if the original does."""

    def clone(leaf: Any) -> Any:
        return leaf.detach().clone().requires_grad_(leaf.requires_grad) if isinstance(leaf, torch.Tensor) else leaf

    return map_leaves(clone, tree)
