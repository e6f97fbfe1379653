"""pytest-npu: conformance tests for PyTorch on Ascend NPUs. Importing this package does not import torch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_npu.execution.large_tensors import largeTensorTest
    from pytest_npu.settings import npu_settings

__all__ = ["largeTensorTest", "npu_settings"]
_HOMES = {"largeTensorTest": "execution.large_tensors", "npu_settings": "settings"}


def __getattr__(name: str) -> Any:
    """Every pytest run imports this package, and most need neither."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
