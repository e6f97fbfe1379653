"""Folders that are built once, however many processes ask for them at the same time."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path


class StandInError(Exception):
    """The stand-in could not be set up. The message is for the user."""


def cache_root() -> Path:
    if chosen := os.environ.get("PYTEST_NPU_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytest-npu").absolute()


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for this key. It is renamed into place, so `build` must not record its path."""
    folder = cache_root() / "stand-in" / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)  # left by a build that was killed
            partial.mkdir()
            try:
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def run_step(purpose: str, *command: str | Path) -> str:
    """The output of a command that has to succeed."""
    words = list(map(str, command))
    try:
        step = subprocess.run(words, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise StandInError(f"Could not {purpose}: {error}") from error
    if step.returncode:
        raise StandInError(f"Could not {purpose}: {shlex.join(words)}\n{step.stdout}{step.stderr}")
    return step.stdout
