"""Build the C++ extension once into the user's cache. Nothing here imports torch."""

import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from npu_sim.errors import SimulatorError

SUPPORTED_TORCH = ("2.13", "2.14")

_SOURCES = Path(__file__).with_name("csrc")
# Every supported torch wheel uses the C++11 ABI, which is the compilers' default.
_FLAGS = ("-std=c++20", "-O1", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-w")
_ALTERNATIVE = "--npu-target=cpu needs no extension."


def cache_folder() -> Path:
    if chosen := os.environ.get("PYTEST_NPU_CACHE"):
        return Path(chosen).expanduser().absolute() / "sim"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "pytest-npu" / "sim"


def is_built() -> bool:
    return os.path.isfile(_library_path())


def check_buildable() -> None:
    if not is_built():
        _find_compiler()


def _print_to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def ensure_built(announce: Callable[[str], None] = _print_to_stderr) -> Path:
    """Return the extension's path. Of the processes that find it missing, one builds it and the others wait."""
    library = _library_path()
    if os.path.isfile(library):
        return library
    compiler = _find_compiler()
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_suffix(".lock")):
            if not library.exists():
                announce(f"Building the NPU simulator into {library.parent} (once; about 20 seconds)")
                _build(compiler, library)
    except OSError as error:
        raise SimulatorError(
            f"Cannot write the simulator's extension to {library.parent}: {error.strerror or error}. "
            "Set PYTEST_NPU_CACHE to a folder that you can write to."
        ) from error
    return library


def _torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise SimulatorError(f"The simulator needs PyTorch, which is not installed for {sys.executable}.")
    return Path(spec.origin).parent


def _library_path() -> Path:
    # The library records no path to torch, so environments with the same build of torch can share it.
    key = hashlib.sha256(repr((_FLAGS, platform.machine(), platform.libc_ver())).encode())
    for path in (_torch_folder() / "version.py", *sorted(_SOURCES.glob("*.h")), _SOURCES / "device.cpp"):
        key.update(path.read_bytes())
    return cache_folder() / f"npu_sim-{key.hexdigest()[:16]}.so"


def _find_compiler() -> list[str]:
    if chosen := os.environ.get("CXX", "").strip():
        command = [chosen] if shutil.which(chosen) else chosen.split()  # a path, or as in "ccache g++"
        if shutil.which(command[0]):
            return command
        problem = f"CXX is set to {chosen!r}, which is not a program. Unset it or install that compiler"
    else:
        for name in ("c++", "g++", "clang++"):
            if path := shutil.which(name):
                return [path]
        problem = "none of c++, g++ and clang++ is on PATH. Install one"
    raise SimulatorError(
        f"The simulator needs a C++ compiler, but {problem} (Debian and Ubuntu: `apt install g++`; "
        "openEuler and Fedora: `dnf install gcc-c++`)."
    )


def _build(compiler: list[str], library: Path) -> None:
    torch_folder = _torch_folder()
    for left_by_killed_build in library.parent.glob(f"{library.stem}.build-*"):
        shutil.rmtree(left_by_killed_build, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=library.parent, prefix=f"{library.stem}.build-") as private:
        output = Path(private, library.name)
        command = [*compiler, *_FLAGS, f"-I{torch_folder / 'include'}", str(_SOURCES / "device.cpp")]
        command += ["-idirafter", str(Path(sys.base_prefix, "include"))]  # conda keeps torch's headers there
        command += [f"-L{torch_folder / 'lib'}", "-lc10", "-ltorch_cpu", "-o", str(output)]
        try:
            result = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
            )
        except OSError as error:
            raise SimulatorError(f"Cannot run the C++ compiler {compiler[0]}: {error.strerror}.") from error
        if result.returncode != 0 or not output.exists():
            raise SimulatorError(_describe_failure(command, result))
        output.replace(library)


def _describe_failure(command: list[str], result: subprocess.CompletedProcess[str]) -> str:
    found = re.search(r"__version__ = ['\"]((\d+\.\d+)[^'\"]*)", (_torch_folder() / "version.py").read_text())
    version, release = found.groups() if found else ("of an unknown version", "")
    if release in SUPPORTED_TORCH:
        cause = "It needs a compiler for C++20, such as g++ 11 or later."
    else:
        cause = f"It supports torch {' and '.join(SUPPORTED_TORCH)}."
    lines = (result.stdout + result.stderr).splitlines()
    errors = [line for line in lines if "error" in line] or lines
    return "\n".join(
        [
            f"The simulator's extension did not build against torch {version}. {cause} {_ALTERNATIVE}",
            f"$ {shlex.join(command)}",
            *errors[:10],
            f"(exit status {result.returncode})",
        ]
    )
