"""Folders that are built once, however many processes ask for them at the same time."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from npu_emulator.errors import EmulatorError

_LINES_SHOWN = 12


def cache_root() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytest-npu")
    return Path(os.environ.get("PYTEST_NPU_CACHE") or user_cache, "emulator").expanduser().absolute()


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for this key. It is renamed into place, so `build` must not record its path."""
    folder = cache_root() / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    if os.path.exists(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                _build_beside(folder, build)
    except OSError as error:
        raise EmulatorError(
            f"Cannot write the emulator's files to {folder.parent}: {error.strerror or error}. "
            "Set PYTEST_NPU_CACHE to a folder that you can write to."
        ) from error
    return folder


def _build_beside(folder: Path, build: Callable[[Path], None]) -> None:
    for left_by_killed_build in folder.parent.glob(f"{folder.name}.partial-*"):
        shutil.rmtree(left_by_killed_build, ignore_errors=True)
    # A new name each time, because a killed build's pip or compiler may still be writing to its own.
    partial = Path(f"{folder}.partial-{os.urandom(4).hex()}")
    partial.mkdir()
    try:
        build(partial)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def run_step(failure: str, *command: str | Path) -> str:
    """The output of a command that has to succeed. `failure` says what went wrong and what to do about it."""
    words = list(map(str, command))
    try:
        step = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise EmulatorError(f"{failure}\nCannot run {words[0]}: {error.strerror}.") from error
    if step.returncode:
        last_lines = (step.stdout + step.stderr).strip().splitlines()[-_LINES_SHOWN:]
        raise EmulatorError("\n".join([failure, f"$ {shlex.join(words)[:400]}", *(line[:400] for line in last_lines)]))
    return step.stdout


def pip_install(failure: str, folder: Path, *requirements: str | Path) -> None:
    """Install into `folder` alone, and without dependencies: torch and numpy stay the user's."""
    options = ("--quiet", "--disable-pip-version-check", "--no-deps", "--no-user", "--retries=2")
    pip = (sys.executable, "-m", "pip", "install", *options, "--only-binary=:all:", f"--target={folder}")
    run_step(failure, *pip, *requirements)


def announce(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
