"""What the controller must know about a test. It collects nothing itself, so a worker sends it this."""

import functools
import math
import shlex
from pathlib import Path
from typing import Any

import msgspec
import pytest

from npu_conformance.dtypes import dtype_name
from npu_conformance.targets.base import EAGER_ONLY
from npu_reports.outcomes import Outcome
from npu_reports.records import PREFLIGHT_SUITE, Result
from pytest_npu import activation
from pytest_npu.collection import markers
from pytest_npu.collection.decorators import cards_asked_for
from pytest_npu.settings import npu_settings, seconds

PREFLIGHT_FILE = Path(__file__).resolve().parents[1] / "preflight.py"


class ItemInfo(msgspec.Struct, frozen=True, array_like=True):
    id: str
    nodeid: str
    selector: str  # the arguments that select the test again, quoted for a shell
    backend: str | None
    cards: int
    fresh: bool
    timeout: float
    group: str | None  # tests of one group go to one worker
    suite: str | None
    operator: str | None
    dtype: str | None
    unverified: bool
    weight: float = 1  # for --npu-budget

    @property
    def is_preflight(self) -> bool:
        return self.suite == PREFLIGHT_SUITE

    def result(self, outcome: Outcome, message: str = "", **fields: Any) -> Result:
        labels = {name: getattr(self, name) for name in ("suite", "operator", "dtype", "backend", "unverified")}
        return Result(self.id, outcome, message=message, **labels, **fields)


@functools.cache
def shipped_path(path: Path) -> str | None:
    """The path from the package's name on, for a file that we ship."""
    path, suites = path.resolve(), activation.suites_folder()
    if path == PREFLIGHT_FILE:
        return "/".join(path.parts[-2:])
    return path.relative_to(suites.parent).as_posix() if suites and path.is_relative_to(suites) else None


def canonical_id(node: pytest.Item | pytest.Collector) -> str:
    """pytest's node id, except that a shipped test has the same one wherever the suites are installed."""
    file, separator, names = node.nodeid.partition("::")
    return (shipped_path(node.path) or file or node.path.name) + separator + names


def is_preflight(item: pytest.Item) -> bool:
    return shipped_path(item.path) == shipped_path(PREFLIGHT_FILE)


def cards_needed(item: pytest.Item) -> int:
    return max(markers.value(item, "npu_cards", _count, 1), cards_asked_for(item))


def backend_of(item: pytest.Item) -> str | None:
    backend = parameter(item, "npu_backend")
    return None if backend in (None, EAGER_ONLY) else str(backend)


def parameter(item: pytest.Item, name: str) -> Any:
    return item.callspec.params.get(name) if hasattr(item, "callspec") else None


def info_of(item: pytest.Item) -> ItemInfo:
    if _INFO not in item.stash:
        dtype = parameter(item, "npu_dtype")
        item.stash[_INFO] = ItemInfo(
            id=canonical_id(item),
            nodeid=item.nodeid,
            selector=_selector(item),
            backend=backend_of(item),
            cards=cards_needed(item),
            fresh=item.get_closest_marker("npu_fresh_process") is not None,
            timeout=markers.value(item, "npu_timeout", seconds, npu_settings(item.config).timeout),
            group=_group(item),
            suite=_suite(item),
            operator=markers.value(item, "npu_operator", str, None),
            dtype=None if dtype is None else dtype_name(dtype),
            unverified=item.get_closest_marker("unverified") is not None,
            weight=markers.value(item, "npu_weight", _weight, 1.0) * _weight_of_level(item),
        )
    return item.stash[_INFO]


_INFO = pytest.StashKey[ItemInfo]()
LISTED = pytest.StashKey[list[Outcome]]()  # the outcomes that an expectation lists for the test
USED_DEVICE = pytest.StashKey[bool]()  # set in upstream mode
KEEPS_MEMORY = pytest.StashKey[bool]()  # by design, so it is not a leak
DISTRIBUTION = pytest.StashKey[str]()  # the controller's --dist, which xdist hides from its workers


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"expected a number of cards, 1 or more, but got {text!r}")
    return int(text)


def _weight(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(f"expected a number above 0, but got {text!r}")
    return float(text)


def _weight_of_level(item: pytest.Item) -> float:
    """The smoke level holds the tests that their authors found most useful."""
    return 1 if set(markers.of_every(item, "npu_level", str.lower)) <= {"smoke"} else 0.25


def _selector(item: pytest.Item) -> str:
    names = item.nodeid.partition("::")[2]
    if shipped := shipped_path(item.path):
        return "--pyargs " + shlex.quote(f"{shipped.removesuffix('.py').replace('/', '.')}::{names}")
    here = item.config.invocation_params.dir
    return shlex.quote(f"{item.path.relative_to(here) if item.path.is_relative_to(here) else item.path}::{names}")


def _suite(item: pytest.Item) -> str | None:
    if is_preflight(item):
        return PREFLIGHT_SUITE
    return next((marker.name for marker in item.iter_markers() if marker.name in activation.SUITES), None)


def _group(item: pytest.Item) -> str | None:
    distribution = item.config.stash.get(DISTRIBUTION, "load")
    if distribution == "loadgroup":
        return markers.value(item, "xdist_group", str, None)
    if distribution == "loadscope" and item.parent:
        return item.parent.nodeid
    return str(item.path) if distribution == "loadfile" else None
