"""Memory is counted correctly and is available again when freed. An out-of-memory error leaves the device usable.

Other workers may share the card, so no test fills it or expects its free memory to stay constant.
"""

import gc
from collections.abc import Iterator
from typing import Any

import pytest
import torch

from npu_conformance import Target, run_fresh
from npu_suites.helpers.cards import SPELLINGS, accelerator_module
from npu_suites.helpers.levels import standard

pytestmark = pytest.mark.device

MIB = 1 << 20
SIZE = 32 * MIB
ROUNDING = 2 * MIB  # the most that a caching allocator adds to a block


@pytest.fixture
def npu(npu_target: Target) -> Any:
    module = accelerator_module(npu_target)
    gc.collect()  # so that no earlier test's tensor is freed while this one counts
    return module


def allocate(size: int, device: torch.device) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)


def assert_usable(device: torch.device) -> None:
    assert torch.ones(4, device=device).sum().item() == 4


def test_a_tensor_counts_until_its_last_view_goes(npu: Any, npu_device: torch.device) -> None:
    before = npu.memory_allocated()
    tensor = allocate(SIZE, npu_device)
    held = npu.memory_allocated()
    assert SIZE <= held - before <= SIZE + ROUNDING
    assert npu.memory_reserved() >= held == npu.memory_stats()["allocated_bytes.all.current"]
    view = tensor[1:]
    del tensor
    assert npu.memory_allocated() == held
    del view
    assert npu.memory_allocated() == before


def test_the_peak_lasts_until_it_is_reset(npu: Any, npu_device: torch.device) -> None:
    before = npu.memory_allocated()
    allocate(SIZE, npu_device)
    assert npu.max_memory_allocated() >= before + SIZE
    npu.reset_peak_memory_stats()
    assert npu.max_memory_allocated() == before


def test_empty_cache_gives_memory_back(npu: Any, npu_device: torch.device) -> None:
    npu.empty_cache()
    before = npu.memory_reserved()
    allocate(SIZE, npu_device)
    npu.empty_cache()
    assert npu.memory_reserved() <= before


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_mem_get_info(npu: Any, npu_device: torch.device, spelling: str) -> None:
    tensor = allocate(SIZE, npu_device).zero_()
    free, total = npu.mem_get_info(*SPELLINGS[spelling](npu_device))
    assert 0 <= free <= total - tensor.nbytes
    assert total == pytest.approx(npu.get_device_properties(npu_device).total_memory, rel=0.05)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_counters_take_any_spelling_of_the_card(npu: Any, npu_device: torch.device, spelling: str) -> None:
    tensor = allocate(SIZE, npu_device)
    for counter in (npu.memory_allocated, npu.max_memory_allocated, npu.memory_reserved, npu.max_memory_reserved):
        assert counter(*SPELLINGS[spelling](npu_device)) == counter(npu_device.index) >= tensor.nbytes


def test_mem_get_info_refuses_what_is_no_card(npu: Any, npu_device: torch.device) -> None:
    with pytest.raises(ValueError, match="cpu"):
        npu.mem_get_info("cpu")
    with pytest.raises((AssertionError, RuntimeError), match=r"(?i)invalid device"):
        npu.mem_get_info(npu.device_count())


def test_out_of_memory_leaves_the_card_usable(npu: Any, npu_device: torch.device) -> None:
    kept = torch.arange(8, device=npu_device)
    before = npu.memory_allocated()
    with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
        allocate(2 * npu.mem_get_info(npu_device)[1], npu_device)
    assert npu.memory_allocated() == before
    assert kept.tolist() == list(range(8))
    assert_usable(npu_device)


@pytest.fixture
def room_for_three(npu: Any, npu_target: Target, npu_device: torch.device) -> Iterator[None]:
    """Caps this process at what it holds, plus three and a half tensors of SIZE."""
    assert_usable(npu_device)
    npu.empty_cache()
    before = npu_target.memory_fraction(npu_device)
    npu.set_per_process_memory_fraction((npu.memory_reserved() + 3.5 * SIZE) / npu.mem_get_info(npu_device)[1])
    yield
    npu.set_per_process_memory_fraction(before)


def test_memory_freed_after_running_out_can_be_used(npu_device: torch.device, room_for_three: None) -> None:
    """Also for one tensor as large as those together, for which cached blocks have to be released."""
    held: list[torch.Tensor] = []
    with pytest.raises(torch.OutOfMemoryError):
        held.extend(allocate(SIZE, npu_device) for _ in range(64))
    assert len(held) >= 3
    held.clear()
    assert allocate(3 * SIZE, npu_device)[-8:].fill_(1).tolist() == [1] * 8


USE_WORKSPACES = """
    import torch

    def work(device):
        x = torch.arange(1024.0, device=device).reshape(32, 32) % 7
        image = x.reshape(1, 4, 16, 16)
        results = x @ x, x.sort().values.cumsum(0), torch.nn.functional.conv2d(image, image[..., :3, :3])
        return [result.max().item() for result in results]

    def with_releases(device, module):
        answers = []
        for _ in range(3):
            answers.append(work(device))
            module.empty_cache()
            module.empty_cache()
        return answers

    card = torch.device(given)
    answer([work("cpu"), with_releases(card, getattr(torch, card.type))])
"""


@standard
def test_workspaces_are_released_once(npu: Any, npu_target: Target, npu_device: torch.device) -> None:
    """Emptying the cache again and again, and then exiting, frees no operator's scratch memory twice."""
    expected, answers = run_fresh(npu_target, USE_WORKSPACES, str(npu_device))
    assert answers == [pytest.approx(expected, rel=1e-3)] * 3


def test_backward_frees_what_forward_saved(npu: Any, npu_device: torch.device) -> None:
    weight = torch.ones(MIB, device=npu_device, requires_grad=True)
    counts = []
    for _ in range(3):
        loss = weight.exp().tanh().sum()
        loss.backward()
        counts.append(npu.memory_allocated())
    assert counts[2] <= counts[1]
    weight.grad = None
    assert npu.memory_allocated() <= counts[2] - weight.nbytes


@standard
@pytest.mark.npu_cards(2)
def test_each_card_has_its_own_account(npu: Any, npu_devices: list[torch.device]) -> None:
    current, other = npu_devices
    before = npu.memory_allocated(current), npu.memory_allocated(other)
    tensor = allocate(SIZE, other).zero_()
    assert npu.memory_allocated() == before[0]
    assert npu.memory_allocated(other) >= before[1] + tensor.nbytes
    free, total = npu.mem_get_info(other)
    assert free <= total - tensor.nbytes
    assert npu.current_device() == current.index
