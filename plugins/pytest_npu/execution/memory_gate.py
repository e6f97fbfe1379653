"""Makes a large test wait until its memory is free. The decorator and the marker both use this."""

import contextlib
import gc
import inspect
import unittest
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import Any

import psutil
import pytest

from npu_conformance.targets.memory_leases import DoesNotFit, FreeMemory, Lease, Need, default_folder
from npu_conformance.torch_internals import inductor
from npu_conformance.utils.byte_sizes import parse_size
from npu_reports.records import MEMORY_NEEDED
from pytest_npu.execution.device import DeviceContext, current, current_or_none
from pytest_npu.pytest_internals import forget_last_failure

Demand = tuple[int, object]  # bytes, and the device as the test names it

_WAIT_SECONDS_ALONE = 2.0  # for memory of a process that has just ended
_WAIT_SECONDS_SHARED = 60.0  # for memory that another worker's ordinary test holds


class _ProcessLease:
    """The one lease of this process."""

    def __init__(self) -> None:
        self.lease: Lease | None = None
        self.demands: list[Demand] = []
        self.item: pytest.Item | None = None  # the running test, if pytest releases the lease after its teardown

    def add(self, demands: list[Demand]) -> None:
        # Waiting while holding could deadlock, so the lease is released and requested again with the rest.
        held = self.demands
        self.release()
        try:
            self._acquire(held + demands)
        except unittest.SkipTest:
            if held:  # the test may catch the skip, and continue with what it had
                self._acquire(held)
            raise

    def _acquire(self, demands: list[Demand]) -> None:
        needs = _needs(demands)
        context = current_or_none()
        lease = Lease(default_folder(), needs)
        gc.collect()
        try:
            with context.timer.paused() if context else contextlib.nullcontext():
                lease.acquire(_WAIT_SECONDS_SHARED if context and context.config.shared else _WAIT_SECONDS_ALONE)
        except DoesNotFit as shortage:
            if self.item:
                self.item.user_properties.append((MEMORY_NEEDED, f"{shortage.need.description} {shortage.need.size}"))
            raise unittest.SkipTest(str(shortage)) from None
        self.lease, self.demands = lease, demands

    def release(self) -> None:
        if self.lease is None:
            return
        lease, self.lease, self.demands = self.lease, None, []
        try:
            forget_last_failure(self.item)
            gc.collect()
            if context := current_or_none():
                with contextlib.suppress(RuntimeError):  # the health probe reports a lost device
                    context.target.empty_cache()
        finally:
            lease.release()


_process_lease = _ProcessLease()


@contextlib.contextmanager
def hold_for_call(
    demands: Iterable[tuple[Any, object, bool]], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[None]:
    resolved = []
    for size, device, uses_inductor in demands:
        size = parse_size(_evaluate(size, args, kwargs))
        device = device if device is not None else _own_device(args[0] if args else None)
        autotunes_on_a_copy = uses_inductor and device != "cpu" and inductor.config().cpp_wrapper
        resolved.append((size * 2 if autotunes_on_a_copy else size, device))
    _process_lease.add(resolved)
    try:
        yield
    finally:
        if _process_lease.item is None:
            _process_lease.release()


class MemoryGate:
    """Serves the `large_tensor` marker, and keeps any lease until the test's fixtures have been torn down."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        _process_lease.item = item
        try:
            return (yield)
        finally:
            _process_lease.item = None
            _process_lease.release()

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """After skip markers and before fixtures, which may be what is large."""
        _process_lease.release()  # a test that is repeated starts again
        self._hold([(size, device) for size, device in _marked(item) if not callable(size)])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if sized_late := [(size, device) for size, device in _marked(item) if callable(size)]:
            args = () if getattr(item, "instance", None) is None else (item.instance,)  # type: ignore[attr-defined]
            names = inspect.signature(item.function).parameters  # type: ignore[attr-defined]
            kwargs = {name: value for name, value in item.funcargs.items() if name in names}  # type: ignore[attr-defined]
            self._hold([(_evaluate(size, args, kwargs), device) for size, device in sized_late])

    @staticmethod
    def _hold(demands: list[tuple[Any, object]]) -> None:
        if demands:
            _process_lease.add([(parse_size(size), device) for size, device in demands])


def _marked(item: pytest.Item) -> Iterator[tuple[Any, object]]:
    def arguments(size: Any, device: object = None, host: Any = None) -> list[tuple[Any, object]]:
        return [(size, device)] + ([] if host is None else [(host, "cpu")])

    for marker in item.iter_markers("large_tensor"):
        try:
            yield from arguments(*marker.args, **marker.kwargs)
        except TypeError:
            pytest.fail("@pytest.mark.large_tensor takes (size, device=None, host=None)", pytrace=False)


def _evaluate(size: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A callable gets the test's arguments, as in PyTorch, or just those that it names."""
    if not callable(size):
        return size
    signature = inspect.signature(size)
    named = {name: value for name, value in kwargs.items() if name in signature.parameters}
    for given, given_by_name in ((args, kwargs), (args, named), ((), named), ((*args, *kwargs.values()), {})):
        try:
            signature.bind(*given, **given_by_name)
        except TypeError:
            continue
        return size(*given, **given_by_name)
    raise TypeError(f"the size function {signature} asks for arguments that the test does not have")


def _own_device(test_case: object) -> object:
    primary: Callable[[], object] | None = getattr(test_case, "get_primary_device", None)
    return primary() if primary else getattr(test_case, "device", None)


def _needs(demands: list[Demand]) -> list[Need]:
    """One for each card or the host. Demands on the same memory overlap: PyTorch checks each by itself."""
    needs: dict[str, Need] = {}
    for size, device in demands:
        need = _need(size, device)
        needs[need.resource] = max(need, needs.get(need.resource, need), key=lambda each: each.size)
    return list(needs.values())


def _need(size: int, named: object) -> Need:
    kind, _, index = str(named).partition(":") if not isinstance(named, int) else ("npu", "", str(named))
    if kind not in ("None", "cpu", "npu", "cuda", "xpu", "privateuse1", "privateuseone"):
        raise ValueError(f'{named!r} is not a device whose memory can be checked: use "npu" or "cpu"')
    if kind == "cpu" or (context := current()).target.device_type == "cpu":
        return Need("host", "host", size, _host_memory)
    # Any accelerator's name means the target, so that a test written for CUDA waits too.
    position = int(index) if index else context.target.module.current_device()
    if position >= len(context.devices):
        raise unittest.SkipTest(f"{named} is not among this worker's {len(context.devices)} cards")
    resource = f"{context.target.machine_name}:{context.cards[position]}"
    return Need(resource, str(context.devices[position]), size, partial(_card_memory, context, position))


def _host_memory() -> FreeMemory:
    memory = psutil.virtual_memory()
    return FreeMemory(memory.available, memory.total)


def _card_memory(context: DeviceContext, position: int) -> FreeMemory:
    target, device = context.target, context.devices[position]
    target.empty_cache()
    free, total = target.memory_info(device)
    fraction = target.memory_fraction(device)
    return FreeMemory(int(free * fraction), int((total - target.memory_allocated(device)) * fraction))
