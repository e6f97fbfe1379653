"""Builds a kernel's libraries. torch_npu calls these in three ways: in one step, in parallel steps, and for top-N."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from npu_emulator.ascendc.kernel_source import TOP_N_SOURCE
from npu_emulator.setup.cache import cached
from npu_emulator.setup.runtime import c_compiler


def jit_compile(tiling_def: str, host_impl: str, device_impl: str, argv: list[str]) -> str:
    output = _option(argv, "output_file")
    runtime = (f"-L{os.environ['ASCEND_HOME_PATH']}/lib64", "-Wl,--no-as-needed", "-lascendcl")
    _build([*c_compiler(), "-xc", "-", *runtime], "\n".join((tiling_def, device_impl, host_impl)), output)
    return output


def build_tiling_obj(tiling_def: str, host_impl: str, argv: list[str]) -> dict[str, Any]:
    return {"stage": "host_obj", "tiling_obj_paths": [_keep(argv, "host.c", host_impl)]}


def build_kernel_obj(tiling_def: str, device_impl: str, argv: list[str], tiling_repr: object = None) -> dict[str, Any]:
    path = _keep(argv, "device.c", device_impl)
    return {"stage": "device_obj", "kernel_obj_path": path, "kernel_source_path": path}


def build_kernel_so(tiling_def: str, argv: list[str], tiling_repr: object = None) -> str:
    host, device = (Path(_option(argv, name)).read_text() for name in ("tiling_obj_paths", "kernel_obj_path"))
    return jit_compile(tiling_def, host, device, argv)


def host_compile(tiling_def: str, host_impl: str, argv: list[str]) -> None:
    abi = _option(argv, "compile_options")
    source = f"{tiling_def}\n{TOP_N_SOURCE}"
    built = cached("top-n", (source, abi), lambda folder: _build(["g++", abi, "-xc++", "-"], source, folder / "top.so"))
    shutil.copy(built / "top.so", _option(argv, "output_file"))


def kernel_compile(tiling_def: str, device_impl: str, argv: list[str], tiling_repr: object = None) -> None:
    jit_compile(tiling_def, "", device_impl, argv)


def _build(command: list[str], source: str, output: str | Path) -> None:
    subprocess.run([*command, "-shared", "-fPIC", "-w", "-o", str(output)], input=source, text=True, check=True)
    Path(output).chmod(0o755)  # torch_npu refuses a library that others may write


def _keep(argv: list[str], name: str, text: str) -> str:
    path = Path(_option(argv, "output_path"), name)
    path.write_text(text)
    return str(path)


def _option(argv: list[str], name: str) -> str:
    return next(word.partition("=")[2] for word in argv if word.startswith(f"--{name}="))
