"""Digests of what a run has collected, so that a resumed or merged run can tell whether its tests are the same."""

import hashlib
import os
import sys
from pathlib import Path

import pytest

from npu_reports.records import Collection
from pytest_npu.collection.item_info import shipped_path

IDS_BEFORE_SHARDING = pytest.StashKey[list[str]]()


def describe_collection(session: pytest.Session) -> Collection:
    ids = "\n".join(sorted(session.config.stash.get(IDS_BEFORE_SHARDING, [])))
    return Collection(_sources(session), _digest(ids.encode(errors="replace")))


def _sources(session: pytest.Session) -> dict[str, str]:
    """The files of the tests, and the modules of the same project that are imported by now."""
    root, tests = session.config.rootpath, {item.path for item in session.items}
    folders = tuple(f"{folder}{os.sep}" for folder in {root, *(path.parent for path in tests)})
    # Not getattr, which makes a lazy module import itself.
    named = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    imported = {Path(name) for name in named if isinstance(name, str) and name.startswith(folders)}
    own = {path for path in imported if "site-packages" not in path.parts or shipped_path(path)}
    return {
        shipped_path(path) or os.path.relpath(path, root): _digest(path.read_bytes())
        for path in sorted(tests | own)
        if path.is_file()
    }


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
