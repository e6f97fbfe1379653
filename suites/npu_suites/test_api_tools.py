"""torch_npu's tools for finding mistakes report real ones, stay quiet otherwise, and change no result."""

import contextlib
import importlib
import os
import threading
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn

from npu_conformance import Target, run_fresh
from npu_suites.helpers.api import namespace
from npu_suites.helpers.api.namespace import attribute, require_torch_npu, wheel_version
from npu_suites.helpers.api.new_process import in_new_process
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.api, standard]
fixture = namespace.fixture


@pytest.fixture(autouse=True)
def _only_torch_npu(npu: Any) -> None:
    require_torch_npu()


def utility(name: str) -> Any:
    return attribute(importlib.import_module("torch_npu.utils"), name)


# The sanitizer

WAITS = {
    "wait_stream": lambda npu, side: side.wait_stream(npu.default_stream()),
    "wait_event": lambda npu, side: side.wait_event(npu.default_stream().record_event()),
    "event": lambda npu, side: npu.default_stream().record_event().synchronize(),
    "stream": lambda npu, side: npu.default_stream().synchronize(),
    "device": lambda npu, side: npu.synchronize(),
    "none": lambda npu, side: None,
}


@pytest.mark.parametrize("wait", WAITS)
@in_new_process(TORCH_NPU_SANITIZER="1")
def test_the_sanitizer_finds_exactly_the_race(npu: Any, npu_device: torch.device, wait: str) -> None:
    """With copies, because the emulator waits for the card before it computes an operator."""
    side, (x, y, z) = npu.Stream(), (torch.full((8,), each).to(npu_device) for each in (1.0, 2.0, 3.0))
    npu.synchronize()
    y.copy_(x)
    WAITS[wait](npu, side)
    with pytest.raises(Exception, match="1 errors") if wait == "none" else contextlib.nullcontext(), npu.stream(side):
        assert z.copy_(y).tolist() == [1] * 8


@pytest.mark.parametrize("protection", ["none", "record_stream", "wait_stream"])
@in_new_process(TORCH_NPU_SANITIZER="1")
def test_the_sanitizer_finds_memory_that_is_freed_too_early(
    npu: Any, npu_device: torch.device, protection: str
) -> None:
    handler = npu._sanitizer.npu_sanitizer.event_handler
    errors, side, x = attribute(handler, "record_stream_errors"), npu.Stream(), torch.ones(8, device=npu_device)
    side.wait_stream(npu.current_stream())
    with npu.stream(side):
        x.add_(1)
    if protection == "record_stream":
        x.record_stream(side)
    elif protection == "wait_stream":
        npu.current_stream().wait_stream(side)
    del x
    assert ["record_stream" in str(each) for each in errors] == [True] * (protection == "none")


# Marks for the profiler


@in_new_process()
def test_marks_need_no_profiler(npu: Any) -> None:
    """A range passes arguments, results and errors on."""
    for stream in (None, npu.current_stream()):
        npu.mstx.mark("step", stream)
        npu.mstx.range_end(npu.mstx.range_start("step", stream, "ours"), "ours")
        npu.mstx.range_push("step", stream)
        npu.mstx.range_pop()
        for wrap in (npu.mstx.mstx_range("step", stream), npu.mstx.annotate(stream=stream)):
            assert wrap(int)("11", base=2) == 3
            with pytest.raises(ValueError, match="invalid literal"):
                wrap(int)("text")
        with pytest.raises(KeyError), npu.mstx.annotate("step", stream):
            raise KeyError


@pytest.mark.parametrize("name", ["mark", "range_start", "range_push"])
def test_a_bad_mark_only_warns(npu: Any, name: str) -> None:
    for arguments in (("",), (1,), ("step", "stream"), ("step", None, 1)):
        with pytest.warns(UserWarning, match="Invalid"):
            getattr(npu.mstx, name)(*arguments)


# torch_npu.utils


def train(device: torch.device, steps: int = 3) -> list[Any]:
    """Whole numbers, so that every device gives the same result."""
    model, results = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 1)).to(device), []
    for parameter in model.parameters():
        nn.init.ones_(parameter)
    for step in range(steps):
        model(torch.full((3, 2), float(step), device=device)).sum().backward()
        results += [each.grad.tolist() for each in model.parameters() if each.grad is not None]
    return results


@in_new_process(PERF_DUMP_CONFIG="enable:true")
def test_the_time_of_each_step_is_logged(npu_device: torch.device) -> None:
    os.environ["PERF_DUMP_PATH"] = str(Path.cwd())
    found = train(npu_device, 4)
    [log] = Path.cwd().glob("perf_pt_*.log")
    assert log.read_text().count("[STEPTIME]") == 3
    assert found == train(torch.device("cpu"), 4)


@in_new_process(NPU_ASD_CONFIG="enable:true,cooldown:2,strikes_num:2,grad_sample_interval:1")
def test_the_check_for_silent_errors_changes_no_gradient(npu_device: torch.device) -> None:
    assert train(npu_device) == train(torch.device("cpu"))


BAD_LIMITS = [
    "cooldown:0",
    "strikes_num:x",
    "strikes_window:0",
    "checksum_cooldown:0",
    "upper_thresh1:2",
    "upper_thresh2:2",
]


def test_the_check_for_silent_errors_names_each_bad_limit(npu_target: Target) -> None:
    source = """
import warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import torch, torch_npu
answer(" ".join(str(each.message) for each in caught))
"""
    variables = {"NPU_ASD_CONFIG": ",".join(["enable:true", *BAD_LIMITS])}
    said = run_fresh(npu_target, source, environment=variables, imports=False)
    assert [each for each in BAD_LIMITS if f"NPU_ASD_CONFIG-{each.partition(':')[0]} is invalid" not in said] == []


@in_new_process()
def test_counting_operations(npu_device: torch.device) -> None:
    """The second count includes what ran during a pause."""
    counter, a, b = utility("FlopsCounter")(), torch.ones(2, 3, device=npu_device), torch.ones(3, 5, device=npu_device)
    for action in (counter.start, counter.pause, counter.resume):
        action()
        torch.mm(a, b)
    assert counter.get_flops() == [2 * 60, 3 * 60]
    counter.stop()
    torch.mm(a, b)
    assert counter.get_flops() == [0, 0]


@in_new_process()
def test_combined_tensors_share_one_storage(npu_device: torch.device) -> None:
    combine, is_valid = utility("npu_combine_tensors"), utility("is_combined_tensor_valid")
    parts = [torch.arange(6.0).view(2, 3).to(npu_device), torch.tensor([6.0]).to(npu_device)]
    combined = combine(parts)
    assert combined.tolist() == list(range(7))
    combined.mul_(2)
    assert (parts[1].item(), utility("get_part_combined_tensor")(combined, 2, 2).tolist()) == (12, [4, 6])
    assert is_valid(combined, parts) and not is_valid(combined, [parts[0].clone()])
    for wrong in ([parts[0], parts[1].half()], [parts[0].cpu()], [parts[0].t()]):
        with pytest.raises(RuntimeError, match="Tensors to combine"):
            combine(wrong)


@in_new_process()
def test_saving_in_the_background(npu_device: torch.device) -> None:
    base = torch.arange(6.0).to(npu_device)
    attribute(importlib.import_module("torch_npu.utils.serialization"), "save_async")([base, base[2:], 3], "saved.pt")
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    whole, part, number = torch.load("saved.pt")
    assert (whole.device, whole.tolist(), part.tolist(), number) == (npu_device, base.tolist(), [2, 3, 4, 5], 3)


@in_new_process(CPU_AFFINITY_CONF="1")
def test_thread_affinity(npu: Any) -> None:
    """As documented, the function has an effect only with this variable."""
    npu.init()
    core = max(os.sched_getaffinity(0))
    for ranges in ([core, core], [[core, core], [core, core]]):
        utility("set_thread_affinity")(ranges)
        assert os.sched_getaffinity(0) == {core}
    for wrong in ([1, 0], [-1, 0], [0], "0-1", []):
        with pytest.raises(ValueError, match="core range"):
            utility("set_thread_affinity")(wrong)


def test_an_extension_is_told_where_headers_and_libraries_are() -> None:
    pytest.importorskip("setuptools")
    make = importlib.import_module("torch_npu.utils.cpp_extension").NpuExtension
    extension = make("ours", ["ours.cpp"], include_dirs=["own"], libraries=["own"])
    assert (extension.include_dirs[0], extension.libraries[0]) == ("own", "own")
    for folders, names in (
        (extension.include_dirs, ["torch/extension.h", "torch_npu/csrc/core/npu/NPUStream.h"]),
        (extension.library_dirs, [f"lib{name}.so" for name in extension.libraries[1:]]),
    ):
        assert [name for name in names if not any(Path(folder, name).exists() for folder in folders)] == []


@in_new_process()
def test_the_versions_for_a_bug_report(npu: Any) -> None:
    report = importlib.import_module("torch_npu.utils.collect_env").get_pretty_env_info()
    assert str(wheel_version()) in report and torch.__version__ in report
    assert npu.utils.get_cann_version() in report
    assert npu.get_soc_version() > 0
