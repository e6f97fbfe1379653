"""Builds torch_npu's C++ launch wrapper once for each signature, and without torch's headers.

The wheel's own build takes about ten seconds for each kernel, after a precompiled header of 425 MB. The wrapper's logic
stays torch_npu's: only the kernel's name and the constants that it gives the profiler are taken out.
"""

import os
import re
import shutil
from pathlib import Path
from types import ModuleType
from typing import Any

from npu_emulator.errors import EmulatorError
from npu_emulator.setup.cache import cached, run_step

_DECLARATIONS = Path(__file__).with_name("wrapper_declarations.hpp")
_PROFILER_CONSTANT = r"\s*prof_tensors\[.* = (static_cast<uint32_t>)?\(?-?\d+U?\)?;"
_LEFT_OUT = re.compile(rf'^(//.*|#include "torch_npu/.*|{_PROFILER_CONSTANT})\n', re.MULTILINE)
_KERNEL_NAME = re.compile(r"autofused\w*_[0-9a-f]{32}")


def install(compiler: ModuleType) -> None:
    """A wheel that builds its wrappers in another way keeps that way, which is slow and still right."""
    if os.environ.get("NPU_EMULATOR_FULL_WRAPPER_BUILD") == "1" or not hasattr(compiler, "_build_cpp"):
        return
    wheels_own = compiler._build_cpp

    def build(source: str, *, compile_flags: list[str], output_file: str, **others: Any) -> None:
        try:
            library = _shared_build(Path(source).read_text("utf-8"), compile_flags)
        except EmulatorError:  # it needs more than our declarations, or it has a mistake that the wheel will report
            wheels_own(source, compile_flags=compile_flags, output_file=output_file, **others)
        else:
            shutil.copy(library, output_file)  # a copy, because each wrapper keeps its kernel in static variables

    no_header = {"prepare_wrapper_pch": lambda *args, **kwargs: None, "PCH_CACHE_ROOT": Path(os.devnull)}
    vars(compiler).update(no_header, _build_cpp=build)


def _shared_build(source: str, flags: list[str]) -> Path:
    compiling = ["g++", "-std=c++20", "-fPIC", "-w", *(flag for flag in flags if flag.startswith(("-I", "-D")))]
    linking = [flag for flag in flags if flag.startswith(("-L", "-l"))]
    declarations = _DECLARATIONS.read_text()
    text = _KERNEL_NAME.sub("autofused", _LEFT_OUT.sub("", source))
    failure = "Cannot build a launch wrapper."
    # Not the flags: they name folders that change with each edit of the wheel.
    toolchain = (declarations, os.environ["ASCEND_HOME_PATH"], [flag for flag in flags if flag.startswith("-D")])

    def precompile(folder: Path) -> None:
        (folder / "header.hpp").write_text(declarations)
        run_step(failure, *compiling, folder / "header.hpp", "-o", folder / "header.hpp.gch")

    def link(folder: Path) -> None:
        header = cached("wrapper-header", toolchain, precompile) / "header.hpp"
        (folder / "wrapper.cpp").write_text(text, "utf-8")
        inputs = ["-include", str(header), str(folder / "wrapper.cpp"), *linking]
        run_step(failure, *compiling, "-shared", *inputs, "-o", folder / "wrapper.so")

    return cached("wrappers/wrapper", (toolchain, text), link) / "wrapper.so"
