"""Measures a test's time on the device, and its peak device memory."""

import contextlib
from collections.abc import Iterator

from npu_conformance.torch_internals.measuring import around_each_compile
from npu_conformance.utils.stopwatch import STOPWATCH
from npu_reports.records import Result
from pytest_npu.execution.device import DeviceContext


class CostMeter:
    """Holds the figures of the last test function that ran. Fixtures are not measured, since tests share them."""

    def __init__(self, context: DeviceContext) -> None:
        self._context = context
        self._figures: tuple[float, float, int | None] | None = None

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        target, module = self._context.target, self._context.target.module
        devices = self._context.devices if hasattr(module, "max_memory_allocated") else []  # the host keeps no count
        for device in devices:
            module.reset_peak_memory_stats(device)
        before = list(map(target.memory_allocated, devices))
        STOPWATCH.start()
        try:
            with around_each_compile(STOPWATCH.pause, STOPWATCH.resume):
                yield
        finally:
            STOPWATCH.stop()
        # What stays allocated is not counted: a workspace stays with whichever test needs it first.
        peaks = [
            max(module.max_memory_allocated(device) - max(held, target.memory_allocated(device)), 0)
            for device, held in zip(devices, before, strict=True)
        ]
        self._figures = round(STOPWATCH.seconds, 4), round(STOPWATCH.warm_up, 4), max(peaks, default=None)

    def move_to(self, result: Result) -> None:
        """A test that raised did only a part of its work, so it has no figures."""
        if self._figures:
            result.device_seconds, result.warm_up_seconds, result.peak_memory = self._figures
        self._figures = None
