"""Takes the place of `triton.compile`. Triton's front end checks the kernel, and the "binary" interprets it."""

from __future__ import annotations

import os
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import triton
import triton.language as tl
from triton._C import libtriton
from triton.backends import Backend, backends
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import make_backend

from npu_emulator import gaps

_LAST_STAGE = "ttir"  # the later ones belong to Ascend's compiler


class InterpretedKernel:
    """As much of a CompiledKernel as torch_npu's launchers read."""

    launch_enter_hook = launch_exit_hook = launch_metadata = function = None
    n_regs = n_spills = shared = 0
    num_warps, num_ctas, cluster_dims = 1, 1, (1, 1, 1)

    def __init__(self, source: Any) -> None:
        self.src, self.name, self.hash = source, source.name, source.hash()
        self.metadata = SimpleNamespace(name=source.name, required_ub_bits=0)
        self.packed_metadata: dict[str, Any] = {}
        self.asm: dict[str, Any] = {}

    def _init_handles(self) -> None:
        pass

    def run(self, *arguments: Any) -> None:
        """The grid, then the stream, the function, two kinds of metadata and two hooks, then the kernel's arguments."""
        from npu_emulator.triton.interpreter import launch

        launch(self.src, arguments[:3], arguments[9:])


class _Driver:
    """The real driver builds a C++ library against CANN's headers as it starts."""

    @staticmethod
    def is_active() -> bool:
        return True

    @staticmethod
    def get_current_target() -> Any:
        return GPUTarget("npu", os.environ["NPU_EMULATOR_SOC"], 0)


def install(module: ModuleType) -> None:
    triton.compile = _compile
    backends["ascend"] = Backend(backends["ascend"].compiler, _Driver)
    triton.runtime.driver.set_active(_Driver())
    # The real function reads every file of Triton, 160 MB, in each process.
    vars(sys.modules["triton.compiler.compiler"]).update(triton_key=lambda: f"emulated-{triton.__version__}")
    _add_names_of_later_releases()


def install_for_cpp_wrapper(module: ModuleType) -> None:
    module.CppWrapperNpu.add_device_include = refuse_cpp_wrapper


def refuse_cpp_wrapper(*arguments: Any) -> None:
    raise gaps.record("build a C++ wrapper under the `triton` backend", "it needs CANN's headers and a kernel's binary")


def _compile(source: Any, target: Any = None, options: dict[str, Any] | None = None) -> InterpretedKernel:
    # One tiling that passes is enough: a kernel has dozens, and they differ only in constants.
    if not hasattr(source.fn, "passed_front_end"):
        _run_front_end(source, target or _Driver.get_current_target(), options or {})
        source.fn.passed_front_end = True
    return InterpretedKernel(source)


def _run_front_end(source: Any, target: Any, given: dict[str, Any]) -> None:
    backend, context = make_backend(target), libtriton.ir.context()
    options = backend.parse_options(given)
    libtriton.ir.load_dialects(context)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options)
    module = source.make_ir(options, backend.get_codegen_implementation(), backend.get_module_map(), context)
    stages[_LAST_STAGE](module, {"hash": source.hash(), "target": target, **vars(options)})


def _add_names_of_later_releases() -> None:
    """torch_npu expects them. Without `ascend.ir`, its code generator fails on every kernel and Inductor's is used."""
    libtriton.ascend.ir = SimpleNamespace(load_dialects=lambda context: None)
    extension = ModuleType("extension")
    vars(extension).update(extract_slice=tl.extract_slice, insert_slice=tl.insert_slice)
    parts = {"libdevice": tl.extra.ascend.libdevice, "extension": extension}
    cann = sys.modules["triton.language.extra.cann"] = tl.extra.cann = ModuleType("cann")
    vars(cann).update(parts)
    sys.modules.update({f"triton.language.extra.cann.{name}": part for name, part in parts.items()})
