"""Lets a bare checkout run where pytest-npu itself cannot be installed."""

import importlib
import os
import sys
from pathlib import Path

_FOLDERS = [str(Path(__file__).parent / name) for name in ("conformance", "plugins", "reports", "suites")]


def pytest_addoption(pluginmanager):
    if pluginmanager.has_plugin("npu") or pluginmanager.is_blocked("npu"):
        return
    sys.path[:0] = _FOLDERS
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*_FOLDERS, os.environ.get("PYTHONPATH")]))
    pluginmanager.register(importlib.import_module("pytest_npu.plugin"), "npu")
