"""Linked into the emulator's site folder, so that Python runs it as each child process starts."""

import importlib.machinery
import importlib.util
import os
import sys

from npu_emulator import import_hooks


def _run_the_users_own() -> None:
    """Python imports only the first module of this name."""
    others = [entry for entry in sys.path if not os.path.isdir(os.path.join(entry, "npu_emulator.site"))]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    # One that comes earlier on the path has run already, and has imported this one.
    if spec and spec.loader and spec.origin != getattr(sys.modules.get("sitecustomize"), "__file__", None):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


import_hooks.install()
_run_the_users_own()
