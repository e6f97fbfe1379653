"""Whether a run is one of ours. Any other run must behave as if the plugin were not installed."""

import importlib.util
from pathlib import Path

import pytest

from pytest_npu import options

SUITES = (
    *("ops", "programs", "serialization", "compile", "graphs", "startup", "jit", "device", "large", "fused"),
    *("modules", "rewrites", "api", "patches", "defects", "calls", "distributed"),
)
SUITES_PACKAGE = "npu_suites"

FIRST_ENVIRONMENT = pytest.StashKey[dict[str, str]]()  # before any conftest file could change it
_ACTIVE = pytest.StashKey[bool]()


def is_active(config: pytest.Config) -> bool:
    if _ACTIVE not in config.stash:
        config.stash[_ACTIVE] = any(options.is_set(config, name) for name in options.OPTIONS) or _selects_suites(config)
    return config.stash[_ACTIVE]


def uses_device(item: pytest.Item) -> bool:
    return "npu_target" in getattr(item, "fixturenames", ()) or item.get_closest_marker("large_tensor") is not None


def suites_folder() -> Path | None:
    spec = importlib.util.find_spec(SUITES_PACKAGE)
    return Path(spec.origin).parent.resolve() if spec and spec.origin else None


def _selects_suites(config: pytest.Config) -> bool:
    folder = suites_folder()
    if folder is None:
        return False
    for argument in getattr(config, "args", ()):
        named = argument.partition("::")[0]
        if config.getoption("pyargs") and named.partition(".")[0] == SUITES_PACKAGE:
            return True
        path = (config.invocation_params.dir / named).resolve()
        # A project that holds its virtual environment holds the suites too, but pytest does not look in there.
        if path.is_relative_to(folder) or (path in folder.parents[:2] and folder.parent.name == "suites"):
            return True
    return False
