"""Watches torch_npu load its compile backends. It is meant for a new process, and needs no backend's toolchain."""

import os
import sys
from collections.abc import Callable
from typing import Any

from npu_conformance.targets.ascend.backends import wheel_name
from npu_conformance.targets.ascend.installation.wheel import BACKEND_OPTION, BACKEND_VARIABLE
from npu_conformance.torch_internals import inductor

AUTOLOAD_VARIABLE = "TORCH_DEVICE_BACKEND_AUTOLOAD"
PACKAGE = "torch_npu._inductor"
COMPILER_MODULES = ("torch._dynamo", "torch._inductor", "triton", PACKAGE)
# What only that backend imports. The wheel's own record echoes whatever name was asked for.
BACKEND_MODULES = {"ascendc": f"{PACKAGE}.ascendc", "dvm": f"{PACKAGE}.dvm", "mlir": "torch_mlir"}


class PlantedError(Exception):
    pass


class _ImportWatch:
    def __init__(self, on_import: Callable[[], None]) -> None:
        self._on_import = on_import

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == PACKAGE:
            self._on_import()


def _state() -> dict[str, Any]:
    return {
        "loaded": PACKAGE in sys.modules,
        "backends": [name for name, module in BACKEND_MODULES.items() if module in sys.modules],
        "environment": [os.environ.get(BACKEND_VARIABLE), os.environ.get(AUTOLOAD_VARIABLE, "1")],
    }


def compile_once(backend: str, options: dict[str, Any] | None = None, fails: str = "") -> dict[str, Any]:
    """The state at each stage of a first compile, with Inductor replaced by a function that compiles nothing.

    `fails` plants an error in "loading" or in "compiling".
    """
    import torch

    seen: dict[str, Any] = {"before": _state(), "raised": False}

    def reach(stage: str) -> None:
        seen.setdefault(stage, _state())
        if stage == fails:
            raise PlantedError(stage)

    def compile_nothing(graph: Any, *args: Any, **kwargs: Any) -> Any:
        reach("compiling")
        return graph.forward

    sys.meta_path.insert(0, _ImportWatch(lambda: reach("loading")))
    compiled = torch.compile(_double, options={BACKEND_OPTION: wheel_name(backend), **(options or {})})
    reach("wrapped")
    inductor.replace_compiler(compile_nothing)
    try:
        compiled(torch.ones(4, 4).to("npu"))
    except Exception as error:
        if not fails or PlantedError.__name__ not in repr(error):
            raise
        seen["raised"] = True
    reach("called")
    return seen


def _double(x: Any) -> Any:
    return x + x


def worker_after_first_compile(backend: str) -> dict[str, bool]:
    """What one of Inductor's compile workers knows of the NPU, in a process that used the card before compiling."""
    compile_once(backend)
    return dict(inductor.call_in_compile_worker(_npu_state))


def _npu_state() -> dict[str, bool]:
    npu = getattr(sys.modules.get("torch_npu"), "npu", None)
    return {
        "initialised": bool(npu and npu.is_initialized()),
        "forked after initialisation": bool(npu and npu._is_in_bad_fork()),
    }
