"""Imported by a .pth file as each Python of the stand-in's environment starts.

It imports nothing heavy. It only arranges for the host kernels to be installed right after torch_npu is imported.
"""

from __future__ import annotations

import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        import stand_in_kernels

        stand_in_kernels.install()


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch_npu" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


if os.environ.get("STAND_IN_HOST_KERNELS") != "0":
    sys.meta_path.insert(0, _Finder)
