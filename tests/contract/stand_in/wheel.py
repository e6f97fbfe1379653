"""The released torch_npu wheel, installed in a folder of its own, and scratch copies of it with faults planted."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stand_in.cache import StandInError, cached, run_step

PINNED_VERSION = "2.13.0"


@dataclass(frozen=True)
class Mutation:
    """In `path`, which is relative to the torch_npu package, replace the one occurrence of `old`."""

    path: str
    old: str
    new: str


def install_wheel(python: str, version: str) -> Path:
    if not re.fullmatch(r"[0-9][\w.+]*", version):
        raise StandInError(f"{version!r} is not a version of torch-npu, such as {PINNED_VERSION}.")

    def install(folder: Path) -> None:
        print(f"Installing torch-npu {version} for the stand-in, once.", file=sys.stderr)
        # No dependencies: torch is the base environment's. The wheel imports yaml, which torch does not bring.
        options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--target={folder}"]
        run_step("install the wheel", python, "-m", "pip", "install", *options, f"torch-npu=={version}", "pyyaml")

    abi = run_step("start Python", python, "-c", "import sysconfig; print(sysconfig.get_config_var('SOABI'))")
    return cached(f"wheel-{version}", abi, install)


def mutate_wheel(installed: Path, mutations: Sequence[Mutation]) -> Path:
    def copy(folder: Path) -> None:
        shutil.copytree(installed, folder, copy_function=_link_or_copy, dirs_exist_ok=True)
        for mutation in mutations:
            _apply(mutation, (folder / "torch_npu").resolve())

    return cached("mutant", (installed.name, tuple(mutations)), copy)


def _apply(mutation: Mutation, package: Path) -> None:
    file = (package / mutation.path).resolve()
    if not (file.is_relative_to(package) and file.is_file()):
        raise StandInError(f"The torch_npu package has no file {mutation.path}.")
    content = file.read_bytes()
    if (count := content.count(mutation.old.encode())) != 1:
        raise StandInError(f"{mutation.old!r} occurs {count} times in {mutation.path}, and must occur once.")
    file.unlink()  # it is a hard link into the unmodified wheel
    for stale in file.parent.glob(f"__pycache__/{file.stem}.*.pyc"):
        stale.unlink()
    file.write_bytes(content.replace(mutation.old.encode(), mutation.new.encode()))


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
