"""Adapts a process to PyTorch's tests: the one that collects them, and each that they start with multiprocessing."""

from __future__ import annotations

import multiprocessing.spawn
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch.distributed as dist

from npu_conformance.targets import Target
from pytest_npu.upstream import facade, helpers
from pytest_npu.upstream.importing import Importer


def adapt(target: Target, trees: Iterable[Path] = ()) -> Importer:
    """The target must be active."""
    device = target.device_type
    stands_in_for_cuda = device not in ("cpu", "cuda")
    if stands_in_for_cuda:
        facade.install(device)
    backend = dist.Backend.default_device_backend_map.get(device) if dist.is_available() else None
    importer = Importer(
        device if stands_in_for_cuda else None, helpers.adaptations(device, stands_in_for_cuda), backend
    )
    importer.trees.update(trees)
    sys.meta_path.insert(0, importer)  # ahead of pytest's own, which rewrites assertions
    _adapt_children(target, importer)
    return importer


def _adapt_children(target: Target, importer: Importer) -> None:
    """A rank of a distributed test imports the test's file again. Its preparation data is all that it loads earlier."""
    get_data = multiprocessing.spawn.get_preparation_data

    def with_our_calls(name: str) -> dict[str, Any]:
        data = get_data(name)
        find_this_package = _CalledOnLoad(multiprocessing.spawn.prepare, {"sys_path": data["sys_path"]})
        return {**data, "pytest_npu": [find_this_package, _CalledOnLoad(_start_child, target, importer.trees)]}

    multiprocessing.spawn.get_preparation_data = with_our_calls


class _CalledOnLoad:
    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _start_child(target: Target, trees: set[Path]) -> None:
    target.activate()
    adapt(target, trees)
