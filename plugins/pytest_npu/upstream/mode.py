"""The plugin object of --npu-upstream. In the xdist controller, which has no device, it does nothing."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_npu.collection.item_info import KEEPS_MEMORY, USED_DEVICE
from pytest_npu.execution.device import DeviceContext, current_or_none
from pytest_npu.settings import npu_settings
from pytest_npu.upstream.importing import HELPERS, Importer
from pytest_npu.upstream.missing import collecting

if TYPE_CHECKING:
    from pytest_npu.upstream.default_device import DefaultDevice

_WANTS_TWO_CARDS = re.compile(
    r"(multi(ple)?[- _]?|(only|more than) (one|1) |\b(two|2)\+? )(gpu|npu|device|cuda)",
    re.IGNORECASE,
)


class UpstreamMode:
    def __init__(self) -> None:
        self._context: DeviceContext | None = None
        self._importer: Importer | None = None
        self._default_device: DefaultDevice | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        self._context = current_or_none()
        if self._context is None:
            return
        if f"{HELPERS}.common_utils" in sys.modules:
            raise pytest.UsageError(
                f"--npu-upstream: {HELPERS} was imported before the device had started, so it has already decided "
                "that there is none. Move that import out of the top of your conftest.py or plugin, or pass "
                "--noconftest."
            )
        from pytest_npu.upstream.processes import adapt

        self._importer = adapt(self._context.target)
        if npu_settings(session.config).default_device:
            from pytest_npu.upstream.default_device import DefaultDevice

            self._default_device = DefaultDevice(self._context.devices[0])

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, object, object]:
        with collecting():
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path) -> None:
        if self._importer:
            self._importer.add_tree_of(module_path)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """A worker has one card, so a test that would skip for want of a second asks for a worker that has more."""
        test = getattr(item, "function", None)
        owners = (test, getattr(item, "cls", None))
        skipped_because = " ".join(str(getattr(owner, "__unittest_skip_why__", "")) for owner in owners)
        cards = getattr(test, "num_required_devices", 2 if _WANTS_TWO_CARDS.search(skipped_because) else 1)
        if cards > 1:
            item.add_marker(pytest.mark.npu_cards(cards))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        with self._default_device_for(item):  # setUpClass makes tensors for the tests
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        before, scripted = self._allocations(), _scripted_functions()
        try:
            with self._default_device_for(item):
                return (yield)
        finally:
            if before is not None:
                item.stash.setdefault(USED_DEVICE, self._allocations() != before)
            # TorchScript never frees a function, nor the tensors that it folded into constants.
            exempt = not getattr(getattr(item, "function", None), "_do_cuda_memory_leak_check", True)
            item.stash[KEEPS_MEMORY] = exempt or _scripted_functions() > scripted

    def _default_device_for(self, item: pytest.Item) -> contextlib.AbstractContextManager[None]:
        if self._default_device is None:
            return contextlib.nullcontext()
        # A device-generic test is told its device, and expects the CPU as the default for its references.
        return self._default_device.during_test(not hasattr(getattr(item, "cls", None), "get_primary_device"))

    def _allocations(self) -> int | None:
        """How many the cards have ever served. Unlike a dispatch mode, counting changes nothing for the test."""
        if self._context is None or self._context.target.device_type == "cpu":
            return None
        statistics = map(self._context.target.module.memory_stats, self._context.devices)
        return sum(each.get("allocation.all.allocated", 0) for each in statistics)


def _scripted_functions() -> int:
    import torch

    unit: Any = torch.jit._state._python_cu
    return len(unit.get_functions())
