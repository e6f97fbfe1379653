"""Attaches the emulator's parts to torch_npu and Triton as their modules are imported. It imports nothing heavy."""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from npu_emulator.machine import TRITON_VARIABLE

_INDUCTOR = "torch_npu._inductor"
# The imported module, and the module and function of ours that is then given it.
_HOOKS = {
    "torch_npu": ("eager.wrappers", "install"),
    f"{_INDUCTOR}.ascendc.compiler._kernel": ("ascendc.launching", "install"),
    f"{_INDUCTOR}.ascendc.compiler._compiler": ("ascendc.wrapper_build", "install"),
}
_TRITON_HOOKS = {
    "triton": ("triton.compiler", "install"),
    f"{_INDUCTOR}.codegen.cpp_wrapper_npu": ("triton.compiler", "install_for_cpp_wrapper"),
    f"{_INDUCTOR}.runtime.triton_heuristics": ("triton.tuning", "install_default"),
    f"{_INDUCTOR}.select_algorithm": ("triton.tuning", "install_for_templates"),
    f"{_INDUCTOR}.triton_experimental.npu_triton_heuristics": ("triton.tuning", "install_experimental"),
}


def _hook_for(name: str) -> tuple[str, str] | None:
    if name in _TRITON_HOOKS and os.environ.get(TRITON_VARIABLE) == "1":
        return _TRITON_HOOKS[name]
    return _HOOKS.get(name)


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if hook := _hook_for(module.__name__):
            getattr(importlib.import_module(f"npu_emulator.{hook[0]}"), hook[1])(module)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if _hook_for(name) else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
