"""Compiled graphs in a loop that serves or trains a model, while the outputs of earlier calls are still alive."""

import dataclasses
import gc
from collections.abc import Iterator
from functools import partial
from typing import Any

import pytest
import torch

from npu_conformance import Outcome, Target, forget_compiled_code, graph_capture, require_inductor
from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.graphs import LOOPS, check_loop
from npu_suites.helpers.graphs.exact import Numbers, on_host, require_equal
from npu_suites.helpers.graphs.serving import mul_sub
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.graphs, standard]

# A setting of Inductor, and a loop that it affects.
SETTINGS: dict[str, tuple[dict[str, Any], str]] = {
    "no_trees": ({"triton.cudagraph_trees": False}, "inputs_that_are_views"),
    "no_trees_with_weights": ({"triton.cudagraph_trees": False}, "weights_written_in_place"),
    "no_trees_or_size_checks": ({"triton.cudagraph_trees": False, "size_asserts": False}, "weights_written_in_place"),
    "no_partition": ({"graph_partition": False}, "branches"),
    "no_partition_with_the_cpu": ({"graph_partition": False}, "part_on_the_cpu"),
    "no_warm_up": ({"triton.skip_cudagraph_warmup": True}, "one_layer"),
    "checks_at_each_replay": ({"triton.fast_path_cudagraph_asserts": True}, "branches"),
    "checks_with_old_outputs": ({"triton.fast_path_cudagraph_asserts": True}, "outputs_that_are_not_new"),
    "synchronous": ({"triton.force_cudagraph_sync": True}, "one_layer"),
    "history": ({"triton.cudagraph_trees_history_recording": True}, "one_layer"),
}


@pytest.fixture
def reduce_overhead(npu_target: Target, npu_backend: str, npu_compile: Compile) -> Compile:
    graph_capture.graph_class(npu_target)
    require_inductor(npu_target, npu_backend)
    return partial(npu_compile, mode="reduce-overhead")


@pytest.fixture
def npugraphs(npu_target: Target) -> Iterator[Compile]:
    """This backend generates no kernels, so it is tested in every run."""
    graph_capture.torch_npu_name(npu_target, "utils._graph_tree:npugraphs")
    yield partial(torch.compile, backend="npugraphs")
    forget_compiled_code()


@pytest.mark.parametrize("loop", LOOPS)
def test_reduce_overhead(npu_target: Target, npu_device: torch.device, reduce_overhead: Compile, loop: str) -> None:
    check_loop(npu_target, npu_device, reduce_overhead, LOOPS[loop])


@pytest.mark.parametrize("loop", LOOPS)
def test_npugraphs(npu_target: Target, npu_device: torch.device, npugraphs: Compile, loop: str) -> None:
    check_loop(npu_target, npu_device, npugraphs, LOOPS[loop])


@pytest.mark.parametrize("setting", SETTINGS)
def test_setting(npu_target: Target, npu_device: torch.device, reduce_overhead: Compile, setting: str) -> None:
    settings, loop = SETTINGS[setting]
    with graph_capture.inductor_settings(settings):
        check_loop(npu_target, npu_device, reduce_overhead, LOOPS[loop])


@pytest.mark.parametrize("context", ["inference_mode", "side_stream"])
def test_context(npu_target: Target, npu_device: torch.device, reduce_overhead: Compile, context: str) -> None:
    module = npu_target.module
    with torch.inference_mode() if context == "inference_mode" else module.stream(module.Stream()):
        check_loop(npu_target, npu_device, reduce_overhead, LOOPS["branches"])


@pytest.mark.npu_cards(2)
def test_card_that_is_not_current(
    npu_target: Target, npu_devices: list[torch.device], reduce_overhead: Compile
) -> None:
    check_loop(npu_target, npu_devices[1], reduce_overhead, LOOPS["one_layer"])
    assert npu_target.module.current_device() == npu_devices[0].index


@pytest.mark.parametrize("loop", ["part_on_the_cpu", "operator_marked_as_unsafe"])
def test_partition_captures_the_rest(
    npu_target: Target, npu_device: torch.device, reduce_overhead: Compile, loop: str
) -> None:
    graph_capture.torch_npu_name(npu_target, "npu._aclgraph_update_plan")  # released after partitions
    with graph_capture.inductor_settings({"graph_partition": True}):
        check_loop(npu_target, npu_device, reduce_overhead, dataclasses.replace(LOOPS[loop], replays=True))


def test_only_the_listed_sizes_are_captured(
    npu_target: Target, npu_device: torch.device, reduce_overhead: Compile
) -> None:
    numbers = Numbers(npu_device)
    with graph_capture.inductor_settings({"triton.cudagraph_capture_sizes": (4,)}):
        model, captured = reduce_overhead(mul_sub, dynamic=True), []
        for size in (4, 6) * graph_capture.CALLS_UNTIL_STEADY:
            model(numbers(size), numbers(size))
        for size in (4, 6):
            with graph_capture.graph_events(npu_target) as events:
                model(numbers(size), numbers(size))
            captured += [size] if events else []
    assert captured == [4]


@pytest.mark.parametrize("part", ["output", "view"])
@pytest.mark.parametrize("earlier_calls", [0, 1], ids=["warm_up", "capture"])
def test_an_overwritten_output_raises(
    npu_device: torch.device, reduce_overhead: Compile, earlier_calls: int, part: str
) -> None:
    """The next call takes its memory. PyTorch documents an error, where the other call's numbers would be silent."""
    numbers, model = Numbers(npu_device), reduce_overhead(mul_sub)
    for _ in range(earlier_calls):
        model(numbers(), numbers())
    output = model(numbers(), numbers())
    kept = output if part == "output" else output[1:]
    model(numbers(), numbers())
    with pytest.raises(RuntimeError, match="overwritten by a subsequent run"):
        on_host(kept + 1)


@pytest.mark.parametrize("mark", ["own_name", "pytorch_name"])
def test_a_marked_step_ends_a_pending_backward_pass(
    npu_target: Target, npu_device: torch.device, reduce_overhead: Compile, mark: str
) -> None:
    """Libraries such as transformers call PyTorch's function on any device."""
    begin_step = torch.compiler.cudagraph_mark_step_begin
    if mark == "own_name":
        begin_step = partial(graph_capture.begin_step, npu_target)
    numbers = Numbers(npu_device)
    model, outputs = reduce_overhead(numbers.linear()), []
    for _ in range(graph_capture.CALLS_UNTIL_STEADY + 1):
        begin_step()
        with graph_capture.graph_events(npu_target) as events:
            outputs.append(model(numbers()))
    assert events == [graph_capture.REPLAY]


def test_pending_backward_passes_are_reported(npu_device: torch.device, reduce_overhead: Compile) -> None:
    """Nothing is replayed then. The outputs stay valid, and a warning names the remedy."""
    numbers = Numbers(npu_device)
    layer, inputs = numbers.linear(), [numbers() for _ in range(4)]
    model = reduce_overhead(layer)
    with pytest.warns(UserWarning, match="graph_mark_step_begin"):
        outputs = [model(x) for x in inputs]
    require_equal(outputs, [layer(x) for x in inputs], "an output", Outcome.WRONG_COMPILED)


def test_each_replay_draws_new_numbers(npu_device: torch.device, reduce_overhead: Compile) -> None:
    model, zeros = reduce_overhead(lambda x: x + torch.rand_like(x)), torch.zeros(64, device=npu_device)
    draws = [tuple(model(zeros).tolist()) for _ in range(graph_capture.CALLS_UNTIL_STEADY + 3)]
    assert len(set(draws)) == len(draws)


# Memory


def test_memory_does_not_grow(npu_target: Target, npu_device: torch.device, reduce_overhead: Compile) -> None:
    module, numbers, used = npu_target.module, Numbers(npu_device), []
    step = LOOPS["branches"].set_up(reduce_overhead, numbers)
    with torch.no_grad():
        for number in range(30):
            graph_capture.begin_step(npu_target)
            step(number)
            used.append((module.memory_allocated(), module.memory_reserved()))
    assert used[-3:] == used[12:15]


def test_sizes_share_one_pool(npu_target: Target, npu_device: torch.device, reduce_overhead: Compile) -> None:
    """Only one graph runs at a time, so the graphs of smaller inputs fit into the memory of the largest."""
    model, x = reduce_overhead(lambda x: x + x, dynamic=True), torch.ones(2**22, device=npu_device)
    reserved = []
    for size in range(len(x), len(x) - 6 * 64, -64):
        for _ in range(graph_capture.CALLS_UNTIL_STEADY + 1):
            model(x[:size])
        reserved.append(npu_target.module.memory_reserved())
    assert reserved[-1] - reserved[0] < x.nbytes


def test_reset_frees_the_graphs(npu_target: Target, npu_device: torch.device, reduce_overhead: Compile) -> None:
    def reserved() -> int:
        gc.collect()
        npu_target.empty_cache()
        return int(npu_target.module.memory_reserved())

    x = torch.ones(2**23, device=npu_device)
    before, model = reserved(), reduce_overhead(lambda x: x + x)
    for _ in range(graph_capture.CALLS_UNTIL_STEADY + 1):
        model(x)
    assert reserved() >= before + x.nbytes
    torch.compiler.reset()
    assert reserved() < before + x.nbytes
