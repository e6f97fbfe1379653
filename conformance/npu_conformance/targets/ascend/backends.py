"""torch_npu's Inductor code generators: their names, their toolchains, and which one a compile will use."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from npu_conformance.targets.ascend.installation.wheel import BACKEND_OPTION, BACKEND_VARIABLE, DEFAULT_BACKEND, Wheel
from npu_conformance.torch_internals.inductor import loaded_setting
from npu_reports.names import backend_name

TRITON = "triton"
INDUCTOR = "inductor"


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
    backends = {name: ", ".join(_missing_tools(name)) for name in map(backend_name, wheel.backends)}
    if backends:
        backends[INDUCTOR] = backends[backend_in_effect(wheel)]
    return backends


def _missing_tools(backend: str) -> list[str]:
    if backend == "ascendc":
        missing = [_absent("autofuse", "CANN's autofuse Python package"), None if shutil.which("g++") else "g++"]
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
