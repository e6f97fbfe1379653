"""What is called before the first use of a card takes effect later, and starts no card, as with `torch.cuda`."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch

from npu_conformance import Target
from npu_suites.helpers.api import namespace
from npu_suites.helpers.api.new_process import in_new_process
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.api, standard]
fixture = namespace.fixture

# Libraries call these before they fork, and in programs that use only the CPU.
LAZY = {
    "is_available": lambda npu: npu.is_available(),
    "device_count": lambda npu: npu.device_count(),
    "manual_seed": lambda npu: (torch.manual_seed(1), npu.manual_seed(1), npu.seed(), npu.seed_all()),
    "empty_cache": lambda npu: npu.empty_cache(),
    "memory_allocated": lambda npu: (npu.memory_allocated(), npu.max_memory_reserved(), npu.memory_stats()),
    "event": lambda npu: npu.Event(),
    "scaler": lambda npu: npu.amp.GradScaler(),
    "module_on_the_cpu": lambda npu: torch.nn.Linear(1, 1).to("cpu", torch.float16),
    "optimizer_on_the_cpu": lambda npu: step_on_the_cpu(),
    "loader_with_workers": lambda npu: list(torch.utils.data.DataLoader([1, 2], num_workers=1)),  # type: ignore[arg-type]
    "saving_on_the_cpu": lambda npu: save_and_load(),
}


def save_and_load() -> None:
    torch.save(torch.ones(1), "saved.pt")
    torch.load("saved.pt")


def step_on_the_cpu() -> None:
    weight = torch.ones(1, requires_grad=True)
    weight.grad = torch.ones(1)
    torch.optim.SGD([weight]).step()


@pytest.mark.parametrize("call", LAZY)
@in_new_process()
def test_call_starts_no_card(npu: Any, call: str) -> None:
    LAZY[call](npu)
    assert not npu.is_initialized()


@pytest.mark.parametrize("last", ["seed", "state"])
@in_new_process()
def test_the_last_early_seed_wins(npu: Any, npu_device: torch.device, last: str) -> None:
    torch.manual_seed(1)
    npu.manual_seed_all(2)
    npu.manual_seed(3)
    if last == "state":
        npu.set_rng_state(torch.tensor([4, 0]).view(torch.uint8), npu_device)
    assert not npu.is_initialized()
    npu.init()
    assert (npu.is_initialized(), npu.initial_seed()) == (True, 3 if last == "seed" else 4)


@in_new_process()
def test_an_early_call_that_fails_shows_its_error(npu: Any) -> None:
    npu.set_rng_state(torch.zeros(3, dtype=torch.uint8))
    with pytest.raises(Exception, match="failed lazily"):
        npu.init()


@in_new_process()
def test_threads_start_the_card_together(npu: Any, npu_device: torch.device) -> None:
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: torch.ones(n, device=npu_device).sum().item(), range(4))) == [0, 1, 2, 3]


def exit_with_a_sum(device: torch.device) -> None:
    try:
        os._exit(int(torch.ones(3, device=device).sum().item()))
    except RuntimeError as error:
        os._exit(4 if "spawn" in str(error) else 5)


@pytest.mark.parametrize("parent", ["unused", "used"])
@in_new_process()
def test_a_forked_process_works_or_names_the_remedy(npu: Any, npu_device: torch.device, parent: str) -> None:
    npu.init() if parent == "used" else npu.device_count()
    child = multiprocessing.get_context("fork").Process(target=exit_with_a_sum, args=(npu_device,), daemon=True)
    child.start()
    child.join()
    assert child.exitcode == (4 if parent == "used" else 3)


@pytest.fixture
def variable(npu_target: Target) -> str | None:
    return npu_target.visibility_variable


@pytest.mark.npu_cards(2)
@in_new_process()
def test_the_visible_cards_can_be_chosen_after_the_import(npu: Any, variable: str) -> None:
    """Only among this test's own cards."""
    first, second, *_ = os.environ.get(variable, "0,1").split(",")
    for cards, count in (("", 0), ("9999", 0), (f"{first},9999", 1), (f"{first},{second}", 2), (second, 1)):
        os.environ[variable] = cards
        assert npu.device_count() == count, cards
    npu.init()
    assert npu.device_count() == 1  # from here on, the count stays
    os.environ[variable] = f"{first},{second}"
    assert npu.device_count() == 1
