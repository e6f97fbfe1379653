"""Seeds and states reach the generators that `torch.cuda` documents, and no others."""

import copy
import pickle
from typing import Any

import pytest
import torch

from npu_suites.helpers.api import namespace
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.api, standard]
fixture = namespace.fixture

TWO_CARDS = pytest.mark.npu_cards(2)


def seeds(npu: Any) -> list[int]:
    return [generator.initial_seed() for generator in npu.default_generators]


def draw(device: torch.device, generator: torch.Generator | None = None) -> list[float]:
    return torch.rand(16, device=device, generator=generator).tolist()


@pytest.mark.parametrize("name", ["manual_seed", "manual_seed_all"])
def test_a_seed_means_what_it_means_on_the_cpu(npu: Any, name: str) -> None:
    seed: Any
    for seed in (0, 2**32, 2**63, 2**64 - 1, -1, -(2**63), True, 7.9, "12", torch.tensor(5)):
        getattr(npu, name)(seed)
        assert npu.initial_seed() == torch.Generator().manual_seed(int(seed)).initial_seed(), seed
    with pytest.raises((RuntimeError, ValueError), match="Overflow"):
        getattr(npu, name)(2**64)


@TWO_CARDS
def test_seeding_one_card_leaves_the_others(npu: Any, npu_devices: list[torch.device]) -> None:
    host, second = torch.get_rng_state(), npu_devices[1].index
    npu.manual_seed_all(3)
    assert seeds(npu) == [3] * npu.device_count()
    with npu.device(second):
        npu.manual_seed(4)
        assert (npu.initial_seed(), seeds(npu).count(4), seeds(npu)[second]) == (4, 1, 4)
        npu.seed()
        assert [card for card, seed in enumerate(seeds(npu)) if seed != 3] == [second]
        assert npu.initial_seed() != 4
    assert npu.initial_seed() == 3
    assert torch.equal(torch.get_rng_state(), host)


def test_seed_all_gives_every_card_one_new_seed(npu: Any) -> None:
    npu.manual_seed_all(3)
    npu.seed_all()
    first = set(seeds(npu))
    npu.seed_all()
    assert len(first) == 1
    assert len({3, *first, *seeds(npu)}) == 3


def test_torchs_own_seeding_reaches_every_card(npu: Any) -> None:
    torch.manual_seed(5)
    assert set(seeds(npu)) == {5}
    seed = torch.seed()
    assert set(seeds(npu)) == {seed}


@TWO_CARDS
def test_all_states_are_restored_in_order(npu: Any, npu_devices: list[torch.device]) -> None:
    for number, card in enumerate(npu_devices):
        npu.default_generators[card.index].manual_seed(number)
        draw(card)
    states = npu.get_rng_state_all()
    expected = [draw(card) for card in npu_devices]
    npu.set_rng_state_all(iter(states))
    assert len(states) == npu.device_count()
    assert [draw(card) for card in npu_devices] == expected


def test_a_state_is_a_copy_in_bytes_on_the_host(npu: Any, npu_device: torch.device) -> None:
    state = npu.get_rng_state()
    assert (state.dtype, state.device.type) == (torch.uint8, "cpu")
    kept = state.clone()
    npu.set_rng_state(state)
    state.zero_()
    assert torch.equal(npu.get_rng_state(), kept)
    for wrong in (kept[:3], kept.float()):
        with pytest.raises((RuntimeError, TypeError)):
            npu.set_rng_state(wrong)
    assert torch.equal(npu.get_rng_state(), kept)


def test_fork_rng_restores_the_card(npu: Any, npu_device: torch.device) -> None:
    draw(npu_device)  # so that the seed alone is not the state
    with torch.random.fork_rng([npu_device.index], device_type=npu_device.type):
        inside = draw(npu_device)
    assert draw(npu_device) == inside != draw(npu_device)


COPIES = {
    "state": lambda generator: torch.Generator(generator.device).set_state(generator.get_state()),
    "clone_state": lambda generator: generator.clone_state(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda generator: pickle.loads(pickle.dumps(generator)),
}


@pytest.mark.parametrize("way", COPIES)
def test_a_copied_generator_goes_on_by_itself(npu: Any, npu_device: torch.device, way: str) -> None:
    generator = torch.Generator(npu_device).manual_seed(6)
    draw(npu_device, generator)
    other = COPIES[way](generator)
    expected = [draw(npu_device, generator) for _ in range(2)]
    assert other.device == npu_device
    assert [draw(npu_device, other) for _ in range(2)] == expected


def test_the_offset_counts_draws_and_can_be_set(npu: Any, npu_device: torch.device) -> None:
    """Tensor parallelism gives each shard its part of the numbers in this way."""
    get_offset, set_offset = npu._get_rng_state_offset, npu._set_rng_state_offset
    npu.manual_seed(7)
    assert get_offset() == 0
    draw(npu_device)
    offset, expected = get_offset(), draw(npu_device)
    for card in (npu_device, npu_device.index, str(npu_device), npu_device.type):
        assert get_offset(card) == npu.default_generators[npu_device.index].get_offset() > offset > 0
        set_offset(offset, card)
        assert draw(npu_device) == expected
    with pytest.raises(RuntimeError, match="multiple of 4"):
        set_offset(3)
