"""The memory tools of `torch.npu` report and limit what `torch.cuda` documents."""

import ctypes
import pickle
import subprocess
from pathlib import Path
from typing import Any

import pytest
import torch

from npu_suites.helpers.api import namespace
from npu_suites.helpers.api.namespace import attribute, require_parameter, require_torch_npu
from npu_suites.helpers.api.new_process import in_new_process
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.api, standard]
fixture = namespace.fixture_for_counting

SIZE = 24 << 20


def block(device: torch.device, size: int = SIZE) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)


def blocks_at(segments: list[dict[str, Any]], tensor: torch.Tensor) -> list[dict[str, Any]]:
    return [each for segment in segments for each in segment["blocks"] if each["address"] == tensor.data_ptr()]


# Statistics


def test_statistics_add_up(npu: Any, npu_device: torch.device) -> None:
    npu.reset_accumulated_memory_stats(npu_device)
    before = npu.memory_stats()
    held = block(npu_device), block(npu_device, 100)
    block(npu_device)
    flat, nested = npu.memory_stats(), npu.memory_stats_as_nested_dict()
    assert list(flat) == sorted(flat)
    assert (flat["allocation.all.allocated"], flat["allocation.all.freed"]) == (3, 1)
    requested = flat["requested_bytes.all.current"] - before["requested_bytes.all.current"]
    assert sum(map(len, held)) <= requested <= npu.memory_allocated() - before["allocated_bytes.all.current"]
    for kind in ("allocation", "segment", "allocated_bytes", "reserved_bytes", "active_bytes"):
        pools = [nested[kind][pool]["current"] for pool in ("small_pool", "large_pool")]
        assert flat[f"{kind}.all.current"] == sum(pools) <= flat[f"{kind}.all.peak"], kind


@pytest.mark.parametrize("abbreviated", [False, True], ids=["whole", "abbreviated"])
def test_the_summary_shows_the_statistics(npu: Any, npu_device: torch.device, abbreviated: bool) -> None:
    held = block(npu_device)
    summary = npu.memory_summary(npu_device, abbreviated)
    rows = {cells[1].strip(): cells[2].split() for line in summary.splitlines() if len(cells := line.split("|")) > 5}
    number, unit = rows["Allocated memory"]
    assert int(number) == npu.memory_allocated() >> 10 * "BKMG".index(unit[0]) and npu.memory_allocated() >= len(held)
    assert rows["Allocations"] == [str(npu.memory_stats()["allocation.all.current"])]
    assert ("from large pool" in rows) != abbreviated


def test_statistics_of_pinned_memory(npu: Any) -> None:
    def pinned(figure: str) -> int:
        return int(npu.host_memory_stats()[f"allocated_bytes.{figure}"])

    torch.ones(1).pin_memory()
    npu.host_empty_cache()
    before = pinned("current")
    held = torch.empty(SIZE, dtype=torch.uint8, pin_memory=True)
    assert pinned("current") == npu.host_memory_stats_as_nested_dict()["allocated_bytes"]["current"] >= before + SIZE
    del held
    npu.host_empty_cache()
    assert pinned("current") == before < pinned("peak")
    npu.reset_peak_host_memory_stats()
    npu.reset_accumulated_host_memory_stats()
    assert (pinned("peak"), pinned("allocated")) == (before, 0)


# Snapshots


def test_a_snapshot_accounts_for_every_byte(npu: Any, npu_device: torch.device) -> None:
    held = block(npu_device)
    segments = [each for each in npu.memory_snapshot() if each["device"] == npu_device.index]
    assert [each["state"] for each in blocks_at(segments, held)] == ["active_allocated"]
    assert all(each["total_size"] == sum(part["size"] for part in each["blocks"]) for each in segments)
    assert sum(each["allocated_size"] for each in segments) >= npu.memory_allocated()


@in_new_process()
def test_the_history_names_who_allocated(npu: Any, npu_device: torch.device) -> None:
    npu.memory._record_memory_history(stacks="python", max_entries=100)
    held = block(npu_device)
    block(npu_device)
    snapshot = npu.memory._snapshot()
    npu.memory._record_memory_history(None)
    [found] = blocks_at(snapshot["segments"], held)
    assert found["frames"][0]["name"] == "block"
    actions = [each["action"] for each in snapshot["device_traces"][npu_device.index]]
    assert (actions.count("alloc"), actions.count("free_completed")) == (2, 1)
    for draw in (npu._memory_viz.memory, npu._memory_viz.segments):
        lines = draw(snapshot, str).splitlines()
        assert sum(int(line.split()[-1]) for line in lines) == npu.memory_reserved()
        assert [line for line in lines if ":block " in line]


@in_new_process()
def test_a_dumped_snapshot_opens(npu: Any, npu_device: torch.device) -> None:
    npu.memory._record_memory_history(stacks="python")
    held = block(npu_device)
    npu.memory._dump_snapshot("snapshot.pickle")
    assert blocks_at(pickle.loads(Path("snapshot.pickle").read_bytes())["segments"], held)


# Limits and settings


@in_new_process()
def test_the_fraction_limits_the_process(npu: Any, npu_device: torch.device) -> None:
    assert npu.get_per_process_memory_fraction() == 1
    fraction = 4 * SIZE / npu.mem_get_info()[1]
    npu.set_per_process_memory_fraction(fraction, npu_device)
    assert npu.get_per_process_memory_fraction() == pytest.approx(fraction, rel=0.01)
    block(npu_device)
    with pytest.raises(torch.OutOfMemoryError):
        block(npu_device, 5 * SIZE)
    assert npu.memory_stats()["num_ooms"] == 1
    npu.set_per_process_memory_fraction(1.0)
    assert len(block(npu_device, 5 * SIZE))
    for wrong, error in ((1, TypeError), (-0.1, ValueError), (1.1, ValueError)):
        with pytest.raises(error, match="fraction"):
            npu.set_per_process_memory_fraction(wrong)


@in_new_process()
def test_a_setting_of_the_allocator_takes_effect(npu: Any, npu_device: torch.device) -> None:
    block(npu_device, 1)
    npu.memory._set_allocator_settings("expandable_segments:True")
    held = block(npu_device).fill_(3)
    assert [each["is_expandable"] for each in npu.memory_snapshot() if blocks_at([each], held)] == [True]
    npu.empty_cache()
    assert held[-1].item() == 3
    with pytest.raises((RuntimeError, ValueError), match="no_such_setting"):
        npu.memory._set_allocator_settings("no_such_setting:1")


@in_new_process(PYTORCH_NPU_ALLOC_CONF="expandable_segments:True")
def test_freeing_addresses_keeps_live_tensors(npu: Any, npu_device: torch.device) -> None:
    require_torch_npu()
    npu.empty_virt_addr_cache()
    assert not npu.is_initialized()
    held = block(npu_device).fill_(3)
    block(npu_device, 4 * SIZE)
    npu.empty_virt_addr_cache()
    assert (held[-1].item(), block(npu_device, 2 * SIZE).fill_(4)[-1].item(), held[0].item()) == (3, 4, 3)


# Memory that is no tensor's


@pytest.mark.parametrize("stream", ["omitted", "stream", "handle"])
def test_raw_memory_counts_until_it_is_deleted(npu: Any, npu_device: torch.device, stream: str) -> None:
    side, before = npu.Stream(), npu.memory_allocated()
    given = {"omitted": (), "stream": (npu_device, side), "handle": (None, attribute(side, "_as_parameter_").value)}[
        stream
    ]
    address = npu.caching_allocator_alloc(SIZE, *given)
    during = npu.memory_allocated()
    npu.caching_allocator_delete(address)
    assert during >= before + SIZE and npu.memory_allocated() == before
    with pytest.raises(TypeError, match="stream"):
        npu.caching_allocator_alloc(SIZE, None, "stream")


@in_new_process()
def test_a_pool_holds_only_what_is_made_in_its_block(npu: Any, npu_device: torch.device) -> None:
    outside, pool = block(npu_device), npu.MemPool()
    with npu.use_mem_pool(pool):
        inside, during = block(npu_device), pool.use_count()
    assert (during, pool.use_count()) == (2, 1)
    assert [len(blocks_at(pool.snapshot(), each)) for each in (inside, outside, block(npu_device))] == [1, 0, 0]
    assert pool.id != npu.MemPool().id
    require_parameter(npu.memory_snapshot, "mempool_id")
    assert npu.memory_snapshot(pool.id) == pool.snapshot()


_ALLOCATOR = """
#include <dlfcn.h>
#include <stddef.h>
int live;
void *take(size_t size, int device, void *stream) {
    void *address = NULL;
    ((int (*)(void **, size_t, int))dlsym(dlopen("libascendcl.so", RTLD_NOW), "aclrtMalloc"))(&address, size + 32, 0);
    return live++, address;
}
void give_back(void *address, size_t size, int device, void *stream) { live--; }
"""


@in_new_process()
def test_a_users_allocator_gets_every_request(npu: Any, npu_device: torch.device) -> None:
    require_torch_npu()
    library = str(Path("allocator.so").absolute())
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"], input=_ALLOCATOR.encode(), check=True)
    npu.change_current_allocator(npu.NPUPluggableAllocator(library, "take", "give_back"))
    live, held = ctypes.c_int.in_dll(ctypes.CDLL(library), "live"), block(npu_device, 64)
    assert (npu.get_allocator_backend(), live.value) == ("pluggable", 1)
    assert held.copy_(torch.arange(64, dtype=torch.uint8)).tolist() == list(range(64))
    del held
    assert live.value == 0
