"""Disables what PyTorch's checkout configures for its own runner. Called before any conftest.py is loaded."""

import os
from pathlib import Path

import pytest

_BESIDE_THE_RUNNERS_CONFTEST = ("run_test.py", "pytest_shard_custom.py")


def set_aside(config: pytest.Config) -> None:
    given = config.known_args_namespace
    # Its sharding, resuming and XML are replaced by ours, and its hooks fit only the pytest that PyTorch pins.
    for tree in _test_trees(config, given.file_or_dir):
        config.pluginmanager.set_blocked(str(tree / "conftest.py"))
    # Its pytest.ini captures Python's output alone, but CPU fallbacks and crashes are reported from C++.
    if given.capture == "sys" and not any(str(word).startswith("--capture") for word in config.invocation_params.args):
        given.capture = "fd"


def _test_trees(config: pytest.Config, arguments: list[str]) -> set[Path]:
    named = [
        Path(os.path.abspath(config.invocation_params.dir / each.partition("::")[0])) for each in arguments or [""]
    ]
    folders = {folder for path in named for folder in (path / "test", path, *path.parents)}
    return {each for each in folders if all(os.path.isfile(each / name) for name in _BESIDE_THE_RUNNERS_CONFTEST)}
