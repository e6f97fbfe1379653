"""`torch.accelerator`, `torch.Stream` and `torch.Event` see the same device as `torch.npu`."""

from typing import Any

import pytest
import torch

from npu_suites.helpers.api import namespace
from npu_suites.helpers.api.namespace import Namespace
from npu_suites.helpers.api.new_process import in_new_process
from npu_suites.helpers.levels import standard

pytestmark = pytest.mark.api
fixture = namespace.fixture_for_counting

accelerator: Any = Namespace("accelerator")
SIZE = 32 << 20


def test_the_accelerator_is_this_device(npu: Any, npu_device: torch.device) -> None:
    assert accelerator.is_available()
    assert accelerator.current_accelerator().type == npu_device.type
    assert accelerator.device_count() == npu.device_count()
    assert accelerator.current_device_index() == npu.current_device()
    assert torch.get_device_module(npu_device) is torch.get_device_module() is namespace.module_of(npu)


@standard
@pytest.mark.npu_cards(2)
def test_both_select_the_same_card(npu: Any, npu_devices: list[torch.device]) -> None:
    first, second = npu_devices
    with accelerator.device_index(second.index), accelerator.device_index(None):
        assert npu.current_device() == second.index
        for card in (first.index, str(second), first, second):
            accelerator.set_device_index(card)
            assert npu.current_device() == npu.current_stream(card).device_index
        accelerator.synchronize(first)
        assert npu.current_device() == second.index
    assert npu.current_device() == first.index
    with npu.device(second):
        assert accelerator.current_device_index() == accelerator.current_stream().device_index == second.index


@standard
def test_both_select_the_same_stream(npu: Any, npu_device: torch.device) -> None:
    own, generic = npu.Stream(), torch.Stream(npu_device)
    with npu.stream(own):
        assert accelerator.current_stream().stream_id == own.stream_id
        with generic:
            assert npu.current_stream().stream_id == generic.stream_id != own.stream_id
        assert npu.current_stream() == own
        accelerator.set_stream(generic)
        assert npu.current_stream().stream_id == generic.stream_id


@standard
def test_generic_streams_and_events_order_and_time_work(npu: Any, npu_device: torch.device) -> None:
    side, main = torch.Stream(npu_device), accelerator.current_stream()
    start, end = (torch.Event(npu_device, enable_timing=True) for _ in range(2))
    assert end.query()
    with side:
        start.record()
        total = torch.ones(1 << 20, device=npu_device).sum()
        assert side.record_event(end) is end
    main.wait_event(end)
    main.wait_stream(side)
    assert total.item() == 1 << 20
    end.synchronize()
    side.synchronize()
    assert side.query() and end.query()
    assert start.elapsed_time(end) > 0


@standard
@in_new_process()
def test_a_stream_of_the_device_takes_generic_events(npu: Any, npu_device: torch.device) -> None:
    side, event = npu.Stream(), torch.Event(npu_device)
    with npu.stream(side):
        total = torch.ones(8, device=npu_device).sum()
    assert side.record_event(event) is event
    npu.current_stream().wait_event(event)
    assert (total.item(), event.device) == (8, npu_device)


@standard
@pytest.mark.parametrize(
    "counter", ["memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"]
)
def test_both_count_the_same_memory(npu: Any, npu_device: torch.device, counter: str) -> None:
    held = torch.empty(SIZE, dtype=torch.uint8, device=npu_device)
    torch.empty(SIZE, dtype=torch.uint8, device=npu_device)
    assert getattr(accelerator, counter)() == getattr(npu, counter)() >= held.nbytes


@standard
def test_statistics_are_reset_and_the_cache_is_emptied(npu: Any, npu_device: torch.device) -> None:
    npu.empty_cache()
    before = npu.memory_reserved()
    torch.empty(SIZE, dtype=torch.uint8, device=npu_device)
    accelerator.empty_cache()
    assert npu.memory_reserved() <= before
    accelerator.reset_peak_memory_stats()
    assert npu.max_memory_allocated() == npu.memory_allocated()
    accelerator.reset_accumulated_memory_stats()
    generic, own = accelerator.memory_stats(), npu.memory_stats()
    assert own["allocated_bytes.all.freed"] == 0
    assert {key: generic[key] for key in generic.keys() & own} == {key: own[key] for key in generic.keys() & own}


@standard
def test_both_see_the_same_capacity(npu: Any) -> None:
    free, total = accelerator.get_memory_info()
    assert 0 <= free <= total == npu.mem_get_info()[1]
