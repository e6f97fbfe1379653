"""Checks that a saved or copied object comes back unchanged, by comparing snapshots."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

from npu_conformance.dtypes import dtype_name
from npu_conformance.errors import CheckFailed
from npu_conformance.execute.inputs import element_bytes, whole_storage
from npu_conformance.execute.outputs import significant_strides
from npu_conformance.targets.ascend import formats as ascend_formats
from npu_reports.outcomes import Outcome
from npu_reports.utils.text import first_lines

Snapshot = dict[str, dict[str, Any]]  # the path of each part of an object -> its facts

_VALUE_FACTS = ("dtype", "shape", "value", "bits")
_DIFFERENCES_SHOWN = 8


def snapshot(value: Any) -> Snapshot:
    """The types, layouts, bits and sharing of an object and of all that it holds."""
    facts: Snapshot = {}
    objects: dict[int, str] = {}
    storages: dict[tuple[torch.device, int], str] = {}
    for path, part in parts(value):
        facts[path] = {"type": type(part).__name__}
        if isinstance(part, torch.Tensor):
            facts[path] |= _tensor_facts(part)
            facts[path]["first held as"] = objects.setdefault(id(part), path)
            if not part.is_meta and part.numel():
                address = part.device, part.untyped_storage().data_ptr()
                facts[path]["storage first used by"] = storages.setdefault(address, path)
        elif isinstance(part, torch.nn.Module):
            facts[path]["training"] = part.training
        elif (children := _children(part)) is None:
            facts[path]["value"] = repr(part)
        else:
            facts[path]["keys"] = [name for name, _ in children]
    return facts


def parts(value: Any, path: str = "it") -> Iterator[tuple[str, Any]]:
    """The object and all that it holds."""
    yield path, value
    for name, child in _children(value) or ():
        yield from parts(child, path + name)


def _children(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, torch.nn.Module):
        named = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False), *value.named_children()]
        return [(f".{name}", child) for name, child in named]
    if isinstance(value, dict):
        return [(f"[{key!r}]", child) for key, child in value.items()]
    if isinstance(value, (list, tuple)):
        return [(f"[{index}]", child) for index, child in enumerate(value)]
    if dataclasses.is_dataclass(value):
        return [(f".{name}", child) for name, child in vars(value).items()]
    return None


def _tensor_facts(tensor: torch.Tensor) -> dict[str, Any]:
    facts = {
        "dtype": dtype_name(tensor.dtype),
        "shape": list(tensor.shape),
        "device": str(tensor.device),
        "strides": list(significant_strides(tensor)),
        "offset": tensor.storage_offset() if tensor.numel() else None,
        "requires_grad": tensor.requires_grad,
        "is_leaf": tensor.is_leaf,
    }
    return facts if tensor.is_meta else {**facts, "bits": element_bytes(read(tensor)).hex()}


def read(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor's values on the host. Its storage is copied whole, so the device resolves no stride or lazy sign."""
    if ascend_formats.is_private(tensor):
        return tensor.detach().cpu()
    on_host = whole_storage(tensor).cpu().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    on_host = on_host.conj_physical() if tensor.is_conj() else on_host
    return on_host.neg() if tensor.is_neg() else on_host


def require_same(actual: Snapshot, expected: Snapshot, what: str) -> None:
    """Raises CheckFailed: `wrong-eager` if any value differs, and `fail` if only types, devices or layouts do."""
    __tracebackhide__ = True
    wrong: list[str] = []
    other: list[str] = []
    for path in {**expected, **actual}:
        if path not in actual or path not in expected:
            wrong.append(f"{path} is {'missing' if path in expected else 'new'}")
            continue
        for fact, wanted in expected[path].items():
            if (found := actual[path].get(fact)) != wanted:
                (wrong if fact in _VALUE_FACTS else other).append(f"{path}: {_difference(fact, found, expected[path])}")
    if lines := wrong + other:
        details = first_lines(lines, _DIFFERENCES_SHOWN)[1:]
        raise CheckFailed(Outcome.WRONG_EAGER if wrong else Outcome.FAIL, f"{what}: {lines[0]}", details)


def require_same_values(actual: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    """Dtype, shape and bits, on any device and in any layout."""
    __tracebackhide__ = True
    wanted = {fact: value for fact, value in _tensor_facts(expected).items() if fact in _VALUE_FACTS}
    require_same({"it": _tensor_facts(actual)}, {"it": wanted}, what)


def _difference(fact: str, found: Any, expected: dict[str, Any]) -> str:
    wanted = expected[fact]
    if fact != "bits":
        return f"{fact} is {found}, not {wanted}"
    if found is None or len(found) != len(wanted):
        return "its data has another size"
    dtype = getattr(torch, expected["dtype"])
    raw = [torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8) for text in (found, wanted)]
    differs = (raw[0] != raw[1]).view(-1, dtype.itemsize).any(1).nonzero().flatten().tolist()
    found, wanted = (data.view(dtype)[differs[0]].item() for data in raw)
    return f"the bits of {len(differs)} elements differ: element {differs[0]} is {found}, not {wanted}"
