"""Scratch copies of the wheel, with faults planted in them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npu_emulator import EmulatorError
from npu_emulator.setup.cache import cached


@dataclass(frozen=True)
class Mutation:
    """In `path`, which is relative to the torch_npu package, replace the one occurrence of `old`."""

    path: str
    old: str
    new: str


def mutated(package: Path, mutations: Sequence[Mutation]) -> Path:
    """The torch_npu package of a copy of the folder that holds `package`."""

    def copy(folder: Path) -> None:
        for original in package.parent.glob("torch*npu*"):
            shutil.copytree(original, folder / original.name, copy_function=_link_or_copy)
        for mutation in mutations:
            _apply(mutation, (folder / "torch_npu").resolve())

    return cached("mutant", (package, tuple(mutations)), copy) / "torch_npu"


def _apply(mutation: Mutation, package: Path) -> None:
    file = (package / mutation.path).resolve()
    if not (file.is_relative_to(package) and file.is_file()):
        raise EmulatorError(f"The torch_npu package has no file {mutation.path}.")
    content = file.read_bytes()
    if (count := content.count(mutation.old.encode())) != 1:
        raise EmulatorError(f"{mutation.old!r} occurs {count} times in {mutation.path}, and must occur once.")
    file.unlink()  # it is a hard link into the unmodified wheel
    file.write_bytes(content.replace(mutation.old.encode(), mutation.new.encode()))


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
