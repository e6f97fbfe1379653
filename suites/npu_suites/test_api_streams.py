"""Streams and events take the calls that `torch.cuda` documents."""

import ctypes
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch

from npu_suites.helpers.api import namespace
from npu_suites.helpers.api.namespace import attribute
from npu_suites.helpers.api.new_process import in_new_process
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.api, standard]
fixture = namespace.fixture

TWO_CARDS = pytest.mark.npu_cards(2)
each_kind = pytest.mark.parametrize("kind", ["Stream", "SyncLaunchStream"])


def handle(stream: Any) -> int:
    """What a library that is loaded with ctypes receives for it."""
    return int(attribute(stream, "_as_parameter_").value or 0)


@each_kind
def test_a_stream_equals_only_itself(npu: Any, npu_device: torch.device, kind: str) -> None:
    first, second = getattr(npu, kind)(), getattr(npu, kind)(npu_device, priority=0)
    assert first == first and first != second and first != npu.default_stream() and first != "stream"
    assert len({first, second, first}) == 2
    assert handle(first) == getattr(first, f"{npu_device.type}_stream") != handle(second)
    assert f"{handle(first):#x}" in repr(first) and str(npu_device) in repr(first)


def test_the_current_stream_is_a_key_for_the_one_that_was_set(npu: Any) -> None:
    side = npu.Stream()
    assert npu.current_stream() == npu.default_stream()
    with npu.stream(side):
        assert {side: "side", npu.default_stream(): "default"}[npu.current_stream()] == "side"


@each_kind
def test_work_on_a_stream_is_seen_after_each_kind_of_wait(npu: Any, npu_device: torch.device, kind: str) -> None:
    side, main, given = getattr(npu, kind)(), npu.current_stream(), npu.Event()
    total = torch.zeros(8, device=npu_device)
    side.wait_stream(main)
    with npu.stream(side):
        total += 1
    assert side.record_event(given) is given
    given.wait()
    total *= 3
    side.wait_event(main.record_event())
    with npu.stream(side):
        total += 2
    main.wait_stream(side)
    assert total.tolist() == [5] * 8
    side.synchronize()
    assert side.query() is True and given.query() is True


@pytest.mark.parametrize("name", ["stream", "StreamContext"])
def test_blocks_nest_and_none_selects_nothing(npu: Any, name: str) -> None:
    block, before, outer, inner = getattr(npu, name), npu.current_stream(), npu.Stream(), npu.Stream()
    again = block(inner)
    with block(outer):
        for _ in range(2):
            with again, block(None):
                assert npu.current_stream() == inner
            assert npu.current_stream() == outer
    assert npu.current_stream() == before


def test_a_stream_is_its_own_block(npu: Any) -> None:
    before = npu.current_stream()
    with npu.Stream() as side:
        assert npu.current_stream() == side != before
    assert npu.current_stream() == before


def test_set_stream_lasts_and_ignores_none(npu: Any) -> None:
    side = npu.Stream()
    with npu.stream(npu.default_stream()):
        npu.set_stream(side)
        npu.set_stream(None)
        assert npu.current_stream() == side != npu.default_stream()


def test_each_thread_has_its_own_current_stream(npu: Any, npu_device: torch.device) -> None:
    with npu.stream(npu.Stream()), ThreadPoolExecutor(1) as thread:
        assert thread.submit(npu.current_stream, npu_device).result() == npu.default_stream()


@TWO_CARDS
def test_a_block_on_another_card_restores_both_cards(npu: Any, npu_devices: list[torch.device]) -> None:
    here, there = npu_devices
    streams = npu.Stream(here), npu.Stream(there)
    with npu.stream(streams[1]), npu.stream(streams[0]):
        inner = npu.Stream(there)
        with pytest.raises(KeyError), npu.stream(inner):
            assert (npu.current_device(), npu.current_stream()) == (there.index, inner)
            assert torch.ones(1, device=there.type).device == there
            raise KeyError
        assert npu.current_device() == here.index
        assert (npu.current_stream(here), npu.current_stream(there)) == streams
    assert [npu.current_stream(card) for card in npu_devices] == [npu.default_stream(card) for card in npu_devices]


@TWO_CARDS
@each_kind
def test_a_negative_index_makes_a_stream_on_the_current_card(
    npu: Any, npu_devices: list[torch.device], kind: str
) -> None:
    with npu.device(npu_devices[1]):
        assert getattr(npu, kind)(-1).device == npu_devices[1]
        assert getattr(npu, kind)(npu_devices[0]).device == npu_devices[0]
        assert npu.current_device() == npu_devices[1].index


def test_backward_runs_on_the_stream_of_its_forward(npu: Any, npu_device: torch.device) -> None:
    seen, side = [], npu.Stream()
    with npu.stream(side):
        y = torch.ones(4, device=npu_device, requires_grad=True) * 2
        y.register_hook(lambda gradient: seen.append(npu.current_stream()))
        loss = y.sum()
    npu.current_stream().wait_stream(side)
    loss.backward()
    assert seen == [side]


@in_new_process()
def test_an_external_stream_wraps_a_stream_of_the_runtime(npu: Any, npu_device: torch.device) -> None:
    raw = ctypes.c_void_p()
    assert npu.npurt().npuStreamCreate(ctypes.addressof(raw)) == 0
    wrapped = npu.ExternalStream(raw.value)
    assert (handle(wrapped), wrapped.device) == (raw.value, npu_device)
    assert wrapped == npu.ExternalStream(raw.value, npu_device) != npu.Stream()
    with npu.stream(wrapped):
        assert handle(npu.current_stream()) == raw.value
    assert npu.current_stream() == npu.default_stream()
    for documented_as_unsupported in (wrapped.synchronize, wrapped.query, wrapped.record_event):
        with pytest.raises(RuntimeError):
            documented_as_unsupported()


# Events


def test_an_event_that_was_never_recorded_is_complete(npu: Any) -> None:
    event = npu.Event()
    event.synchronize()
    event.wait()
    assert event.query() is True
    assert npu.Event is torch.Event or "uninitialized" in repr(event)  # the generic class has no handle to show


def test_time_needs_two_recorded_events(npu: Any) -> None:
    recorded, unrecorded = npu.Event(enable_timing=True), npu.Event(enable_timing=True)
    recorded.record()
    recorded.synchronize()
    for start, end in ((recorded, unrecorded), (unrecorded, recorded)):
        with pytest.raises((RuntimeError, ValueError), match="recorded"):
            start.elapsed_time(end)


def test_recording_again_moves_an_event(npu: Any, npu_device: torch.device) -> None:
    first, second = npu.Event(enable_timing=True), npu.Event(enable_timing=True, blocking=True)
    for event in (first, second, first):
        torch.ones(1 << 16, device=npu_device).sum().item()
        event.record(npu.current_stream())
        event.synchronize()
    assert second.elapsed_time(first) > 0
    assert f"{handle(first):#x}" in repr(first)
    assert attribute(second, "recorded_time")() < first.recorded_time()


@TWO_CARDS
def test_an_event_belongs_to_the_card_that_recorded_it(npu: Any, npu_devices: list[torch.device]) -> None:
    here, there = npu_devices
    event = npu.current_stream(there).record_event()
    event.synchronize()
    assert (event.device, npu.current_device()) == (there, here.index)
    with pytest.raises(RuntimeError, match="device"):
        event.record(npu.current_stream(here))


def test_an_external_event_can_be_used_again_after_a_reset(npu: Any, npu_device: torch.device) -> None:
    event, side, total = npu.ExternalEvent(), npu.Stream(), torch.zeros(4, device=npu_device)
    for _ in range(2):
        total += 1
        event.record()
        with npu.stream(side):
            event.wait()
            event.reset()
            total *= 2
        npu.synchronize()
    assert total.tolist() == [6] * 4


# Calls that wait for the device


@pytest.fixture
def sync_debug_mode_restored(npu: Any) -> Iterator[None]:
    before = npu.get_sync_debug_mode()
    yield
    npu.set_sync_debug_mode(before)


@pytest.mark.usefixtures("sync_debug_mode_restored")
def test_sync_debug_mode_takes_names_and_numbers(npu: Any) -> None:
    for number, name in ((2, "error"), (1, "warn"), (0, "default")):
        for mode in (name, number):
            npu.set_sync_debug_mode((number + 1) % 3)
            npu.set_sync_debug_mode(mode)
            assert npu.get_sync_debug_mode() == number
    for wrong in ("strict", 3, -1):
        with pytest.raises(RuntimeError, match="debug_mode"):
            npu.set_sync_debug_mode(wrong)
    assert npu.get_sync_debug_mode() == 0


@pytest.mark.usefixtures("sync_debug_mode_restored")
def test_sync_debug_mode_refuses_to_read_a_value(npu: Any, npu_device: torch.device) -> None:
    tensor = torch.ones(1, device=npu_device)
    npu.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="synchronizing"):
        tensor.item()
    npu.set_sync_debug_mode("default")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert tensor.item() == 1
