"""The state that a device keeps between calls: generators, streams, the current card."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from npu_conformance import Target
from npu_suites.helpers.cards import accelerator_module
from npu_suites.helpers.levels import names, standard

pytestmark = pytest.mark.device

TWO_CARDS = pytest.mark.npu_cards(2)
Draw = Callable[[torch.device], torch.Tensor]
DRAWS: dict[str, Draw] = {
    "rand": lambda device: torch.rand(256, device=device),
    "randn": lambda device: torch.randn(256, device=device),
    "randint": lambda device: torch.randint(1000, (256,), device=device),
    "randperm": lambda device: torch.randperm(256, device=device),
    "dropout": lambda device: nn.functional.dropout(torch.ones(256, device=device)),
}
each_draw = pytest.mark.parametrize(
    "draw", [pytest.param(draw, id=name, marks=() if name == "randn" else standard) for name, draw in DRAWS.items()]
)
rand = DRAWS["rand"]


@pytest.fixture
def npu(npu_target: Target) -> Any:
    return accelerator_module(npu_target)


# Random numbers


@each_draw
def test_a_seed_repeats_its_numbers(npu_device: torch.device, npu_seed: int, draw: Draw) -> None:
    def two_draws(seed: int) -> list[list[float]]:
        torch.manual_seed(seed)
        return [draw(npu_device).tolist() for _ in range(2)]

    first, second = two_draws(npu_seed)
    assert first != second
    assert two_draws(npu_seed) == [first, second]
    assert two_draws(npu_seed + 1)[0] != first


@each_draw
def test_a_restored_state_goes_on_where_it_was_taken(npu: Any, npu_device: torch.device, draw: Draw) -> None:
    draw(npu_device)  # so that the state is more than a seed
    state = npu.get_rng_state(npu_device)
    expected = draw(npu_device).tolist()
    npu.manual_seed(npu.initial_seed() + 1)
    npu.set_rng_state(state, npu_device)
    assert draw(npu_device).tolist() == expected


def test_generators_do_not_disturb_each_other(npu: Any, npu_device: torch.device, npu_seed: int) -> None:
    on_host = torch.get_rng_state()
    rand(npu_device)
    assert torch.equal(torch.get_rng_state(), on_host)
    default, own = npu.get_rng_state(npu_device), torch.Generator(npu_device)
    draws = [torch.rand(256, device=npu_device, generator=own.manual_seed(npu_seed)).tolist() for _ in range(2)]
    assert draws[0] == draws[1]
    assert torch.equal(npu.get_rng_state(npu_device), default)


@standard
def test_recomputation_draws_the_same_dropout_mask(npu_device: torch.device) -> None:
    """Activation checkpointing relies on `fork_rng` and on the device's saved state."""
    rand(npu_device)  # so that the state is more than a seed
    x = torch.ones(256, device=npu_device, requires_grad=True)
    y = checkpoint(nn.functional.dropout, x, use_reentrant=False)
    y.sum().backward()
    assert x.grad is not None
    assert x.grad.tolist() == y.tolist()


@standard
@TWO_CARDS
def test_each_card_has_its_own_generator(npu: Any, npu_devices: list[torch.device]) -> None:
    current, other = npu_devices
    states = npu.get_rng_state(current), npu.get_rng_state(other)
    drawn = rand(other).tolist()
    assert torch.equal(npu.get_rng_state(current), states[0])
    npu.set_rng_state(states[1], other)
    assert rand(other).tolist() == drawn


# Streams and events


def slow_count(device: torch.device) -> torch.Tensor:
    """A tensor of 50s that takes many kernels, so that a reader who does not wait sees less."""
    counter = torch.zeros(1 << 20, device=device)
    for _ in range(50):
        counter += 1
    return counter


def test_a_stream_is_current_only_inside_its_block(npu: Any, npu_device: torch.device) -> None:
    before, side = npu.current_stream(), npu.Stream()
    assert side != before
    assert side.device == npu_device
    with pytest.raises(KeyError), npu.stream(side):
        assert npu.current_stream() == side
        raise KeyError
    assert npu.current_stream() == before


WAITS: dict[str, Callable[[Any, Any], object]] = {
    "wait_stream": lambda npu, side: npu.current_stream().wait_stream(side),
    "wait_event": lambda npu, side: npu.current_stream().wait_event(side.record_event()),
    "stream_synchronize": lambda npu, side: side.synchronize(),
    "event_synchronize": lambda npu, side: side.record_event().synchronize(),
    "device_synchronize": lambda npu, side: npu.synchronize(),
}


@pytest.mark.parametrize("wait", names(WAITS, smoke=["wait_stream"]))
def test_waiting_shows_the_work_of_a_side_stream(npu: Any, npu_device: torch.device, wait: str) -> None:
    side = npu.Stream()
    with npu.stream(side):
        counter = slow_count(npu_device)
    WAITS[wait](npu, side)
    assert counter.min().item() == 50
    side.synchronize()
    assert side.query()


def test_events_time_the_work_between_them(npu: Any, npu_device: torch.device) -> None:
    start, middle, end = (npu.Event(enable_timing=True) for _ in range(3))
    start.record()
    for event in (middle, end):
        slow_count(npu_device)
        event.record()
    end.synchronize()
    assert start.query() and end.query()
    assert 0 < start.elapsed_time(middle) < start.elapsed_time(end)


@standard
def test_pinned_memory_carries_copies_that_do_not_block(npu: Any, npu_device: torch.device) -> None:
    source = torch.arange(1 << 16).pin_memory()
    assert source.is_pinned()
    back = (source.to(npu_device, non_blocking=True) + 1).to("cpu", non_blocking=True)
    npu.synchronize()
    assert torch.equal(back, source + 1)


# A card that is not the current one


@TWO_CARDS
def test_work_stays_on_a_card_that_is_not_current(npu: Any, npu_devices: list[torch.device]) -> None:
    current, other = npu_devices
    x = torch.arange(4.0, device=other).requires_grad_()
    y = (x * x + torch.ones_like(x)).half()
    y.sum().backward()
    assert x.grad is not None
    assert y.device == x.grad.device == x.new_empty(1).device == other
    assert (y.tolist(), x.grad.tolist()) == ([1, 2, 5, 10], [0, 2, 4, 6])
    assert npu.current_device() == current.index


@standard
@TWO_CARDS
def test_a_device_without_an_index_is_the_current_card(npu: Any, npu_devices: list[torch.device]) -> None:
    current, other = npu_devices
    with pytest.raises(KeyError), npu.device(other):
        assert torch.ones(1, device=other.type).device == torch.ones(1).to(other.type).device == other
        assert npu.current_stream().device == other
        raise KeyError
    assert torch.ones(1, device=other.type).device == current
