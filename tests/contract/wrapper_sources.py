"""Gets wrapper source out of the wheel's own code generators, without Ascend's compilers.

Scheduling, kernel names, definitions and calls are the wheel's. Only the packages that turn a kernel's body into device
code are hollow, and the source is never run.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import sys
import types
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from npu_conformance.targets.ascend import AscendTarget


class _Generated(BaseException):
    """Ends a compile. Dynamo would wrap an Exception."""


def generate(backend: str, function: Callable[..., Any], prepare: Callable[[], None] = lambda: None) -> str:
    """The wrapper for `function(x, y)`. `prepare` runs once the backend is loaded. Once per process."""
    sys.meta_path.insert(0, _HollowPackages())
    from torch._inductor.graph import GraphLowering

    sources = []

    def stop_after_codegen(graph: GraphLowering) -> None:
        sources.append(graph.codegen()[0].value)
        raise _Generated

    torch._inductor.config.force_disable_caches = True
    importlib.import_module("torch_npu._inductor")
    _replace_kernel_bodies()
    prepare()
    compiled = torch.compile(function, **AscendTarget().compile_arguments(backend, {"fullgraph": True}))
    with mock.patch.object(GraphLowering, "compile_to_module", stop_after_codegen), contextlib.suppress(_Generated):
        compiled(*torch.randn(2, 8, 8).to("npu").unbind())
    return sources[0]


def _replace_kernel_bodies() -> None:
    torch.utils._triton.triton_hash_with_backend = lambda: "hollow"
    if "torch_npu._inductor.ascendc" in sys.modules:
        codegen = importlib.import_module("torch_npu._inductor.ascendc.codegen")
        body = dict.fromkeys(("tiling_def", "host_impl", "device_impl"), "hollow")
        codegen.codegen_kernel_def = lambda graph: {"name": graph.name, **body}
    if triton := sys.modules.get("torch_npu._inductor.codegen.scheduling"):
        # If this trial compile raises, torch_npu uses Inductor's generator in silence.
        triton.NPUTritonScheduling.make_ttir_for_check = lambda scheduling, source: None
    if mlir := sys.modules.get("torch_npu._inductor.ascend_npu_ir.ascend_npu_ir.npu.codegen.mlir"):
        mlir.NpuMlirKernel.codegen_kernel = lambda kernel, name=None: "hollow MODEL_NAME"
        mlir.NpuMlirScheduling._postprocess_src_code = lambda scheduling, source, kernel, name: (source, {})


class _HollowClass(type):
    def __getattr__(cls, name: str) -> type:
        return _hollow(name)

    def __iter__(cls) -> Any:
        return iter(())


def _hollow(name: str) -> type:
    # Inductor recognises the versions of Triton that need nothing of it here by the lack of AttrsDescriptor.
    if name.startswith("__") or name == "AttrsDescriptor":
        raise AttributeError(name)
    return _HollowClass(name, (Exception,), {"__init__": lambda self, *args, **kwargs: None})


class _HollowPackages:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] in ("triton", "torch_mlir"):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(__getattr__=_hollow, __version__="3.2.0", triton_key=lambda: "hollow")
