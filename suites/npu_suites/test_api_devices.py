"""Each way of naming a card means that card, and the current card changes only where `torch.cuda` changes it."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch

from npu_suites.helpers.api import namespace
from npu_suites.helpers.api.namespace import require_torch_npu
from npu_suites.helpers.cards import SPELLINGS
from npu_suites.helpers.levels import names, standard

pytestmark = pytest.mark.api
fixture = namespace.fixture

TWO_CARDS = pytest.mark.npu_cards(2)
Query = Callable[..., Any]


def card_inside_block(npu: Any, device: Any = None) -> int:
    with npu.device(device):
        return int(npu.current_device())


def card_after_set_device(npu: Any, device: Any) -> int:
    with npu.device(npu.current_device()):
        npu.set_device(device)
        return int(npu.current_device())


def peak_after_reset(npu: Any, *device: Any) -> list[bool]:
    """For each card, whether the reset reached it."""
    cards = [card for card in range(npu.device_count()) if npu.memory_allocated(card)]
    for card in cards:
        torch.empty(1 << 12, device=npu.current_stream(card).device)
    npu.reset_peak_memory_stats(*device)
    return [npu.max_memory_allocated(card) == npu.memory_allocated(card) for card in cards]


def restored_state(npu: Any, *device: Any) -> list[int]:
    npu.manual_seed_all(1)
    state = npu.get_rng_state()
    npu.manual_seed_all(2)
    npu.set_rng_state(state, *device)
    return [generator.initial_seed() for generator in npu.default_generators]


# Each calls the function of its name with the device arguments, and gives something that depends on the card.
QUERIES: dict[str, Query] = {
    "device": card_inside_block,
    "current_stream": lambda npu, *device: npu.current_stream(*device),
    "default_stream": lambda npu, *device: npu.default_stream(*device),
    "Stream": lambda npu, *device: npu.Stream(*device).device,
    "synchronize": lambda npu, *device: npu.synchronize(*device),
    "get_device_name": lambda npu, *device: npu.get_device_name(*device),
    "get_device_properties": lambda npu, *device: str(npu.get_device_properties(*device)),
    "mem_get_info": lambda npu, *device: npu.mem_get_info(*device)[1],
    "memory_allocated": lambda npu, *device: npu.memory_allocated(*device),
    "max_memory_allocated": lambda npu, *device: npu.max_memory_allocated(*device),
    "memory_reserved": lambda npu, *device: npu.memory_reserved(*device),
    "max_memory_reserved": lambda npu, *device: npu.max_memory_reserved(*device),
    "memory_stats": lambda npu, *device: npu.memory_stats(*device),
    "memory_stats_as_nested_dict": lambda npu, *device: npu.memory_stats_as_nested_dict(*device),
    "memory_summary": lambda npu, *device: npu.memory_summary(*device),
    "reset_peak_memory_stats": peak_after_reset,
    "get_rng_state": lambda npu, *device: npu.get_rng_state(*device).tolist(),
    "set_rng_state": restored_state,
    "set_device": card_after_set_device,
    "get_per_process_memory_fraction": lambda npu, *device: npu.get_per_process_memory_fraction(*device),
}
WITH_INDEX = ("index", "string", "device")
# The spellings that CUDA does not take.
REFUSED = {
    "get_rng_state": ["none"],
    "set_rng_state": ["none"],
    "set_device": ["omitted", "none", "bare_string", "bare_device"],
    "get_per_process_memory_fraction": ["bare_string", "bare_device"],
}
# CUDA does not check their device's type or range.
UNCHECKED = ("get_rng_state", "set_rng_state")


@contextlib.contextmanager
def made_different(npu: Any, cards: list[torch.device]) -> Iterator[None]:
    held = []
    for number, card in enumerate(cards, 1):
        held.append(torch.ones(number << 23, dtype=torch.uint8, device=card))
        with npu.device(card):
            npu.manual_seed(number)
    yield


def check_spellings(npu: Any, name: str, card: torch.device) -> None:
    __tracebackhide__ = True
    expected = QUERIES[name](npu, card.index)
    for spelling, arguments in SPELLINGS.items():
        if spelling not in REFUSED.get(name, ()):
            assert QUERIES[name](npu, *arguments(card)) == expected, f"{name}{arguments(card)}"
            assert npu.current_device() == card.index, f"{name}{arguments(card)} changed the current card"


@pytest.mark.parametrize("name", names(QUERIES, smoke={"device", "current_stream", "get_device_properties"}))
def test_each_spelling_of_the_current_card(npu: Any, npu_device: torch.device, name: str) -> None:
    with made_different(npu, [npu_device]):
        check_spellings(npu, name, npu_device)


@standard
@TWO_CARDS
@pytest.mark.parametrize("name", QUERIES)
def test_no_index_means_the_current_card_and_not_the_first(
    npu: Any, npu_devices: list[torch.device], name: str
) -> None:
    with made_different(npu, npu_devices), npu.device(npu_devices[1]):
        check_spellings(npu, name, npu_devices[1])


@standard
@TWO_CARDS
@pytest.mark.parametrize("name", QUERIES)
def test_an_index_means_that_card_and_leaves_the_current_one(
    npu: Any, npu_devices: list[torch.device], name: str
) -> None:
    with made_different(npu, npu_devices):
        for current, other in (npu_devices, npu_devices[::-1]):
            with npu.device(other):
                expected = QUERIES[name](npu, other.index)
            with npu.device(current):
                for spelling in WITH_INDEX:
                    assert QUERIES[name](npu, *SPELLINGS[spelling](other)) == expected, spelling
                    assert npu.current_device() == current.index, spelling


@standard
@pytest.mark.parametrize("name", [name for name in QUERIES if name not in UNCHECKED])
def test_what_is_no_card_is_refused(npu: Any, npu_device: torch.device, name: str) -> None:
    assert callable(getattr(npu, name))  # a missing name skips here, and must not count as a refusal
    for other in ("cpu", torch.device("cpu"), "meta"):
        with pytest.raises(ValueError, match=str(other)):
            QUERIES[name](npu, other)
    for wrong in ("no such device", npu.device_count()):
        with pytest.raises((AssertionError, RuntimeError, ValueError)):
            QUERIES[name](npu, wrong)
    assert torch.ones(1, device=npu_device.type).device == npu_device


@standard
@pytest.mark.parametrize("wrong", [1.5, [0], b"0"], ids=["float", "list", "bytes"])
def test_a_wrong_type_is_refused_where_an_index_is_needed(npu: Any, wrong: Any) -> None:
    for function in (npu.get_per_process_memory_fraction, lambda device: npu.caching_allocator_alloc(8, device)):
        with pytest.raises((ValueError, TypeError)):
            function(wrong)


# The current card


@standard
@TWO_CARDS
@pytest.mark.parametrize("nothing", [None, -1, -2, -100])
def test_none_and_negative_indices_select_nothing(npu: Any, npu_devices: list[torch.device], nothing: Any) -> None:
    for card in npu_devices:
        with npu.device(card):
            assert card_inside_block(npu, nothing) == npu.current_device() == card.index
            if nothing is not None:
                assert card_after_set_device(npu, nothing) == card.index


@standard
@TWO_CARDS
def test_blocks_nest_and_restore_the_card_after_an_error(npu: Any, npu_devices: list[torch.device]) -> None:
    first, second = npu_devices
    to_second = npu.device(second)
    for _ in range(2):  # one object serves again
        with to_second:
            with pytest.raises(KeyError), npu.device(first):
                assert npu.current_device() == first.index
                raise KeyError
            assert torch.ones(1, device=second.type).device == second
        assert torch.ones(1, device=first.type).device == first


@standard
@TWO_CARDS
def test_device_of_selects_the_card_of_a_tensor_or_storage(npu: Any, npu_devices: list[torch.device]) -> None:
    first, second = npu_devices
    tensor = torch.ones(1, device=second)
    for holder in (tensor, tensor.untyped_storage()):
        with npu.device_of(holder):
            assert npu.current_device() == second.index
            with npu.device_of(torch.ones(1)):
                assert npu.current_device() == second.index
            assert npu.current_device() == second.index
        assert npu.current_device() == first.index


@standard
@TWO_CARDS
def test_a_block_can_be_the_argument(npu: Any, npu_devices: list[torch.device]) -> None:
    assert npu.default_stream(npu.device(npu_devices[1])).device == npu_devices[1]


@standard
@TWO_CARDS
def test_each_thread_has_its_own_current_card(npu: Any, npu_devices: list[torch.device]) -> None:
    first, second = npu_devices

    def work() -> tuple[torch.device, list[float]]:
        npu.set_device(second)
        made = torch.ones(2, device=second.type) + 1
        return made.device, made.tolist()

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(work).result() == (second, [2, 2])
    assert torch.ones(1, device=first.type).device == first


# What a card says about itself


@standard
def test_properties(npu: Any, npu_device: torch.device) -> None:
    properties = npu.get_device_properties(npu_device)
    assert properties.name == npu.get_device_name(npu_device) != ""
    assert properties.total_memory >= npu.memory_reserved()
    assert namespace.attribute(properties, "multi_processor_count") > 0


@standard
def test_utilization_is_a_percentage(npu: Any, npu_device: torch.device) -> None:
    require_torch_npu()  # CUDA needs pynvml
    assert all(0 <= npu.utilization(*spell(npu_device)) <= 100 for spell in SPELLINGS.values())
    with pytest.raises((AssertionError, RuntimeError), match=r"(?i)invalid device"):
        npu.utilization(npu.device_count())


@standard
@TWO_CARDS
def test_peer_access(npu: Any, npu_devices: list[torch.device]) -> None:
    first, second = npu_devices
    can_access = npu.can_device_access_peer
    assert can_access(first, first) is False
    assert can_access(first, second) is can_access(first.index, second.index) is can_access(str(first), str(second))
    for pair in ((first, npu.device_count()), (npu.device_count(), first), (-1, first), (first, -1)):
        with pytest.raises(AssertionError, match="Invalid"):
            can_access(*pair)


@standard
def test_capability_follows_its_variable(npu: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    """Ascend has no such number. torch_npu reports that of the variable, and warns where it has none."""
    require_torch_npu()
    if "TORCH_NPU_DEVICE_CAPABILITY" not in (npu.get_device_capability.__doc__ or ""):
        namespace.lacks("TORCH_NPU_DEVICE_CAPABILITY")
    answers = [("8.0", (8, 0)), ("8.0", (8, 0)), ("10.12", (10, 12)), ("", None), ("9", None), ("9.0.1", None)]
    for text, expected in [*answers, ("-9.0", None), ("a.b", None), ("8.0", (8, 0))]:
        monkeypatch.setenv("TORCH_NPU_DEVICE_CAPABILITY", text)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert npu.get_device_capability() == npu.get_device_capability(0) == expected, text
        assert expected or caught, text
