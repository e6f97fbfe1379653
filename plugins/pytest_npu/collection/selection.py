"""Which of the collected tests an active run runs: by level and shard, with a preflight for each backend."""

import gc
import hashlib
from collections.abc import Callable, Generator

import pytest

from npu_reports.names import LEVELS
from npu_reports.utils.gc_pause import gc_paused
from pytest_npu.collection import markers
from pytest_npu.collection.item_info import PREFLIGHT_FILE, backend_of, canonical_id, is_preflight
from pytest_npu.collection.sources import IDS_BEFORE_SHARDING
from pytest_npu.settings import choice, npu_settings


class Selection:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """torch, op_db and the tests are millions of long-lived objects, which the garbage collector can skip."""
        with gc_paused():
            try:
                return (yield)
            finally:
                gc.freeze()

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # its second half runs after -k, -m and other plugins
    def pytest_collection_modifyitems(
        self, session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None]:
        collected = list(items)
        yield
        settings = npu_settings(config)
        level = choice("level", LEVELS)
        _keep(config, items, lambda item: all(map(settings.reaches, markers.of_every(item, "npu_level", level))))
        _keep(config, items, lambda item: not item.get_closest_marker("npu_deselect"))
        items += _needed_by(items, collected)
        _keep_each_id_once(config, items)
        named = [item for item in items if is_preflight(item) and backend_of(item)]
        items[:] = [item for item in items if not is_preflight(item)]
        ids = config.stash[IDS_BEFORE_SHARDING] = [canonical_id(item) for item in items]
        if settings.shard:
            ours = shard_of(ids, *settings.shard)
            _keep(config, items, lambda item: canonical_id(item) in ours)
        for item in items:
            if backend_of(item) not in (None, *settings.backends):
                reason = f"the test is for {backend_of(item)}, which --npu-backend leaves out"
                item.add_marker(pytest.mark.skip(reason=reason))
        runnable = [item for item in items if not item.get_closest_marker("skip")]
        items[:0] = _preflights(session, {backend_of(item) for item in runnable + named} - {None})


def shard_of(ids: list[str], index: int, count: int) -> set[str]:
    """The ids of one shard. Sizes differ by one at most, and the order of a hash spreads the slow tests."""
    shuffled = sorted(ids, key=lambda test: hashlib.sha256(test.encode(errors="replace")).digest())
    return set(shuffled[index - 1 :: count])


def _needed_by(selected: list[pytest.Item], collected: list[pytest.Item]) -> list[pytest.Item]:
    """The tests that -k or a plugin has left out, although a selected test leaves a part of its check to them."""
    needed = {(item.path, name) for item in selected for name in markers.of_every(item, "npu_needs", str)}
    needed -= {(item.path, item.name) for item in selected if needed}
    return [item for item in collected if needed and (item.path, item.name) in needed]


def _keep_each_id_once(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Reports, seeds and resuming all assume that an id names one test."""
    first = {canonical_id(item): item for item in reversed(items)}
    for item in items:
        if (other := first[canonical_id(item)]).path != item.path and not other.path.samefile(item.path):
            raise pytest.UsageError(
                f"{other.path} and {item.path} both hold a test with the id {canonical_id(item)}, and a report has one "
                "result for an id. Pass a --rootdir that holds both files, or run them separately."
            )
    _keep(config, items, lambda item: first[canonical_id(item)] is item)


def _keep(config: pytest.Config, items: list[pytest.Item], wanted: Callable[[pytest.Item], bool]) -> None:
    if dropped := [item for item in items if not wanted(item)]:
        items[:] = filter(wanted, items)
        config.hook.pytest_deselected(items=dropped)


def _preflights(session: pytest.Session, backends: set[str | None]) -> list[pytest.Item]:
    if not backends:
        return []
    module = pytest.Module.from_parent(session, path=PREFLIGHT_FILE, nodeid="pytest_npu/preflight.py")
    return [item for item in module.collect() if isinstance(item, pytest.Item) and backend_of(item) in backends]
