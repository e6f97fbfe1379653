"""Builds the C runtime, in a folder shaped like a CANN installation."""

import ctypes
import os
import platform
import re
import shutil
from pathlib import Path

from npu_emulator.setup.cache import announce, cached, run_step

_SOURCES = Path(__file__).parents[1] / "csrc"
_LIBRARY = "libascendcl.so"
# Empty libraries that depend on the one above, so that they share its state. Each has its own SONAME, so one that is
# already loaded is found by name, with no LD_LIBRARY_PATH.
_ALIASES = (
    *("hccl", "hcomm", "acl_op_compiler", "ge_runner", "graph", "acl_tdt_channel", "ascend_hal", "opapi", "nnopbase"),
    *("ascendsk", "runtime"),
)
_LINKED_SYMBOL = re.compile(r"^\s*U ((?:acl|rt[A-Z]|Msprof|Hccl)\w*)$", re.MULTILINE)
_KERNEL_NAME = re.compile(rb"\b(acl\w+)GetWorkspaceSize\0")
# Without these, torch_npu converts private formats through the older interface, which csrc/formats.c computes.
_LEFT_OUT = ("aclnnNpuFormatCast",)
_MISSING_FUNCTION = '__attribute__((weak)) int {0}() {{ TRACE; return not_emulated("serve a call to CANN", "{0}"); }}\n'
_EMPTY_KERNEL = (
    '__attribute__((weak)) int {0}GetWorkspaceSize() {{ return plan_empty_kernel("{0}"); }}\n'
    '__attribute__((weak)) int {0}() {{ return run_empty_kernel("{0}"); }}\n'
)
_WORKSPACE_QUERY = re.compile(rb"\b(acl\w+GetMaxWorkspaceSize)\0")
_NO_WORKSPACE = "int {0}() {{ return 0; }}\n"
_INSTALL = "(Debian and Ubuntu: `apt install g++`; openEuler and Fedora: `dnf install gcc-c++`)"


def c_compiler() -> list[str]:
    chosen = os.environ.get("CC", "").strip() or "gcc"
    return [chosen] if shutil.which(chosen) else chosen.split()  # a path, or as in "ccache gcc"


def build_runtime(package: Path) -> Path:
    """The folder for ASCEND_HOME_PATH. It serves every wheel with the same binaries."""
    binaries = sorted([*package.glob("_C*.so"), *package.glob("lib/*.so")])

    def build(folder: Path) -> None:
        announce(f"Building the emulator's runtime in {folder.parent} (once)")
        _check_compilers(folder)
        for name in ("lib64", "opp", "runtime", "compiler"):
            (folder / name).mkdir()
        (folder / "ascend_toolkit_install.info").write_text("version=9.1.0\n")
        (folder / "generated.c").write_text(_generated_source(binaries))
        failure = "Cannot compile the emulator's runtime. It needs gcc 10 or later: install that, or set CC to it."
        shared = (*c_compiler(), "-shared", "-fPIC", f"-I{_SOURCES}")
        run_step(failure, *shared, "-c", folder / "generated.c", "-o", folder / "generated.o")
        sources = [*sorted(_SOURCES.glob("*.c")), folder / "generated.o"]
        linking = ("-pthread", "-Wl,-Bsymbolic", f"-Wl,-soname,{_LIBRARY}")
        run_step(failure, *shared, "-O2", *linking, *sources, "-lm", "-o", folder / "lib64" / _LIBRARY)
        for name in (f"lib{alias}.so" for alias in _ALIASES):
            linking = (f"-Wl,-soname,{name}", "-Wl,--no-as-needed,-rpath,$ORIGIN", f"-L{folder / 'lib64'}")
            run_step(failure, *shared, "-xc", os.devnull, *linking, "-lascendcl", "-o", folder / "lib64" / name)

    recipe = [file.read_bytes() for file in (Path(__file__), *sorted(_SOURCES.iterdir()))]
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in binaries]
    return cached("cann", (platform.machine(), platform.libc_ver(), recipe, stamps), build)


def load_runtime(cann: Path) -> None:
    """For a process that started without the runtime in LD_LIBRARY_PATH."""
    for name in (_LIBRARY, *(f"lib{alias}.so" for alias in _ALIASES)):
        ctypes.CDLL(str(cann / "lib64" / name))


def _check_compilers(folder: Path) -> None:
    """torch_npu compiles ascendc's launch wrappers with the g++ that is on PATH, as C++20."""
    probe = folder / "probe.cpp"
    probe.write_text("#include <concepts>\n")
    failure = (
        f"The emulator needs g++ 10 or later on PATH, for C++20, and the g++ there is older or missing. Install a "
        f"newer one {_INSTALL}. --npu-target=cpu with --npu-backend=none needs no compiler."
    )
    run_step(failure, "g++", "-std=c++20", "-fsyntax-only", probe)


def _generated_source(binaries: list[Path]) -> str:
    """Every function that the wheel links to must exist when it loads. It looks its kernels up by name later."""
    listing = run_step(
        "Cannot list the wheel's symbols. Install binutils, and check the wheel.", "nm", "-Du", *binaries
    )
    contents = b"".join(file.read_bytes() for file in binaries)
    kernels, queries = (
        {name.decode() for name in names.findall(contents)} for names in (_KERNEL_NAME, _WORKSPACE_QUERY)
    )
    functions = set(_LINKED_SYMBOL.findall(listing))
    definitions = [_MISSING_FUNCTION.format(name) for name in sorted(functions)]
    definitions += [_EMPTY_KERNEL.format(name) for name in sorted(kernels - {*_LEFT_OUT})]
    definitions += [_NO_WORKSPACE.format(name) for name in sorted(queries)]
    return '#include "emulator.h"\n' + "".join(definitions)
