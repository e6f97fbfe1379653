"""Builds the C runtime, in a folder shaped like a CANN installation."""

from __future__ import annotations

import os
import re
from pathlib import Path

from stand_in.cache import cached, run_step

_SOURCES = Path(__file__).with_name("csrc")
# Links to the one library, so that they share its state.
_ALIASES = ("hccl", "acl_op_compiler", "ge_runner", "graph", "acl_tdt_channel", "ascend_hal", "opapi", "nnopbase")
_CANN_SYMBOL = re.compile(r"^\s*U ((?:acl|rt[A-Z]|Msprof|Hccl)\w*)$", re.MULTILINE)
_REFUSAL = '__attribute__((weak)) int {0}() {{ TRACE; return fail(E_UNSUPPORTED, "stand-in: no {0}"); }}\n'


def build_cann(wheel: Path) -> Path:
    def build(folder: Path) -> None:
        for name in ("lib64", "opp", "runtime", "compiler"):
            (folder / name).mkdir()
        (folder / "ascend_toolkit_install.info").write_text("version=8.5.0\n")
        refusals = folder / "refusals.c"
        refusals.write_text('#include "stand_in.h"\n' + "".join(map(_REFUSAL.format, _linked_symbols(wheel))))
        run_step(
            "compile the stand-in, which needs gcc 12 or later",
            os.environ.get("CC", "gcc"),
            *("-O2", "-Wall", "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic", f"-I{_SOURCES}"),
            *sorted(_SOURCES.glob("*.c")),
            refusals,
            *("-o", folder / "lib64/libascendcl.so"),
        )
        for alias in _ALIASES:
            (folder / f"lib64/lib{alias}.so").symlink_to("libascendcl.so")

    recipe = [file.read_bytes() for file in (Path(__file__), *sorted(_SOURCES.iterdir()))]
    return cached("cann", (wheel.name, recipe), build)


def _linked_symbols(wheel: Path) -> list[str]:
    """The wheel binds at load time, so each of these must exist. Those that we do not implement return an error."""
    package = wheel / "torch_npu"
    libraries = [*package.glob("_C*.so"), *package.glob("lib/*.so")]
    listing = run_step("list the wheel's symbols, which needs binutils", "nm", "-Du", *libraries)
    return sorted(set(_CANN_SYMBOL.findall(listing)))
