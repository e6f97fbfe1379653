"""torch_npu's Inductor code generators: their names, their toolchains, and which one a compile will use."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from npu_conformance.targets.ascend.installation.wheel import BACKEND_OPTION, BACKEND_VARIABLE, DEFAULT_BACKEND, Wheel
from npu_conformance.torch_internals.inductor import loaded_setting
from npu_reports.names import backend_name

TRITON = "triton"
INDUCTOR = "inductor"
_ADAPTER_IMPORT = re.compile(r"^\s*from autofuse\.compile_adapter import (\w+)", re.MULTILINE)


def wheel_name(backend: str) -> str:
    return DEFAULT_BACKEND if backend == TRITON else backend


def backend_in_effect(wheel: Wheel) -> str:
    """The code generator that a plain `torch.compile` uses in this process."""
    configured = loaded_setting(BACKEND_OPTION)
    name = os.environ.get(BACKEND_VARIABLE) if configured in (None, "", DEFAULT_BACKEND) else configured
    return backend_name(name) if name is not None and name in wheel.backends else TRITON


def ignored_choice(wheel: Wheel) -> str | None:
    """A warning if the environment names a backend that this wheel does not know."""
    name = os.environ.get(BACKEND_VARIABLE)
    if not name or name in wheel.backends or name == TRITON:
        return None
    return (
        f"{BACKEND_VARIABLE}={name!r} is not a backend of this torch_npu, which silently runs Triton instead. "
        f"It knows: {', '.join(wheel.backends)}."
    )


def survey_backends(wheel: Wheel) -> dict[str, str]:
    """Each code generator under our name, with what its toolchain lacks."""
    backends = {name: ", ".join(_missing_tools(name, wheel)) for name in map(backend_name, wheel.backends)}
    if backends:
        backends[INDUCTOR] = backends[backend_in_effect(wheel)]
    return backends


def _missing_tools(backend: str, wheel: Wheel) -> list[str]:
    if backend == "ascendc":
        missing = [_autofuse_problem(wheel), _compiler_problem(wheel)]
    elif backend in (TRITON, "triton_experimental"):
        missing = [_triton_problem(for_ascend=True)]
    elif backend in ("mlir", "dvm"):
        # They write no Triton, but Inductor's scheduler refuses a GPU-like device unless some Triton imports.
        missing = [
            _absent("torch_mlir", "torch_mlir") if backend == "mlir" else None,
            _triton_problem(for_ascend=False),
        ]
    else:
        missing = []
    return list(filter(None, missing))


def _absent(package: str, description: str) -> str | None:
    return None if importlib.util.find_spec(package) else description


def _autofuse_problem(wheel: Wheel) -> str | None:
    """With several compile threads, the wheel imports functions that an older CANN's autofuse does not have."""
    spec = importlib.util.find_spec("autofuse")
    if spec is None:
        return "CANN's autofuse Python package"
    adapters = (Path(at, "compile_adapter.py") for at in spec.submodule_search_locations or ())
    adapter = next(filter(Path.is_file, adapters), None)
    if adapter is None or os.environ.get("TORCHINDUCTOR_COMPILE_THREADS") == "1":
        return None
    words = set(re.findall(r"\w+", adapter.read_text("utf-8", "replace")))
    needed = _ADAPTER_IMPORT.findall(wheel.source("_inductor/ascendc/compiler/_compiler.py"))
    if absent := [name for name in needed if name not in words]:
        return f"an autofuse that has {absent[0]} (install a newer CANN, or set TORCHINDUCTOR_COMPILE_THREADS=1)"
    return None


def _compiler_problem(wheel: Wheel) -> str | None:
    if not shutil.which("g++"):
        return "g++"
    # The wheel asks for the standard that the headers of its torch need.
    release = [int(number) for number in re.findall(r"\d+", wheel.version or "")[:2]]
    standard = "c++20" if release >= [2, 13] else "c++17"
    tried = subprocess.run(["g++", f"-std={standard}", "-x", "c++", "-fsyntax-only", os.devnull], capture_output=True)
    return f"a g++ that accepts -std={standard} (put a newer GCC first on PATH)" if tried.returncode else None


def _triton_problem(for_ascend: bool) -> str | None:
    """triton-ascend installs as `triton`, as does the stock package, which cannot compile for Ascend."""
    spec = importlib.util.find_spec("triton")
    if spec is None:
        return "triton-ascend"
    if for_ascend and not any(Path(at, "backends/ascend").is_dir() for at in spec.submodule_search_locations or ()):
        return "triton-ascend (the installed triton has no Ascend backend)"
    if "torch_npu" not in sys.modules:
        return None  # Triton may import it, and where that has not worked, it can end the process
    try:
        importlib.import_module("triton")
    except Exception as error:
        # torch_npu would only say that it is not installed.
        return f"a triton-ascend that imports ({type(error).__name__}: {error})"
    return None
