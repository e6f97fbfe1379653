"""A captured graph replays with new inputs as if its function had been called: under reduce-overhead and by hand."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import Case, Checker, Compare, Target, graph_capture
from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.levels import standard
from npu_suites.helpers.training import check_training, loss_of

pytestmark = pytest.mark.graphs

SHAPE = (64, 64)


def mul_sub(x: Tensor, y: Tensor) -> Tensor:
    return x * y - x


def pair(shape: tuple[int, ...] = SHAPE) -> tuple[Tensor, Tensor]:
    return torch.randn(shape), torch.randn(shape)


@pytest.fixture
def overhead(npu_target: Target, npu_backend: str) -> dict[str, Any]:
    return graph_capture.reduce_overhead(npu_target, npu_backend)


@pytest.fixture
def capturing(npu_target: Target, npu_backend: str) -> None:
    graph_capture.require_capturing_backend(npu_target, npu_backend)


# reduce-overhead


def test_new_inputs_give_new_results(npu_compare: Compare, overhead: dict[str, Any]) -> None:
    """Through warm-up, capture and replay. This holds on a target that captures nothing, too."""
    compare = npu_compare.using(**overhead)
    for _ in range(graph_capture.CALLS_UNTIL_STEADY + 2):
        compare(mul_sub, *pair())


@pytest.mark.usefixtures("capturing")
def test_captures_once_and_then_replays(npu_target: Target, npu_compare: Compare, overhead: dict[str, Any]) -> None:
    compare = npu_compare.using(**overhead)
    with graph_capture.graph_events(npu_target) as beginning:
        for _ in range(graph_capture.CALLS_UNTIL_STEADY):
            compare(mul_sub, *pair())
    with graph_capture.graph_events(npu_target) as steady:
        for _ in range(3):
            compare(mul_sub, *pair())
    assert graph_capture.CAPTURE in beginning
    assert steady == [graph_capture.REPLAY] * 3


@standard
@pytest.mark.usefixtures("capturing")
def test_each_shape_keeps_its_graph(npu_target: Target, npu_compare: Compare, overhead: dict[str, Any]) -> None:
    compare, shapes = npu_compare.using(dynamic=True, **overhead), [(5, 33), (9, 17)]
    for shape in shapes * graph_capture.CALLS_UNTIL_STEADY:
        compare(mul_sub, *pair(shape))
    with graph_capture.graph_events(npu_target) as steady:
        for shape in shapes * 2:
            compare(mul_sub, *pair(shape))
    assert steady == [graph_capture.REPLAY] * 4


@standard
def test_a_changing_scalar_is_not_captured(npu_compare: Compare, overhead: dict[str, Any]) -> None:
    compare = npu_compare.using(dynamic=True, **overhead)
    for scalar in (3, 3, 3, 7, 7, 7, 3):
        compare(torch.mul, torch.randn(SHAPE), scalar)


@standard
def test_an_input_that_is_written_to(npu_compare: Compare, overhead: dict[str, Any]) -> None:
    """The caller's tensor changes, and not just the graph's copy of it."""

    def accumulate(total: Tensor, x: Tensor) -> Tensor:
        return total.add_(x) * 2

    compare = npu_compare.using(**overhead)
    for _ in range(graph_capture.CALLS_UNTIL_STEADY + 2):
        compare(accumulate, *pair())


@standard
def test_one_graph_feeds_another(npu_compare: Compare, overhead: dict[str, Any]) -> None:
    """The graphs share a memory pool, and the second must not overwrite an output of the first that is still alive."""
    graph_break = torch.compiler.disable(lambda: None)

    def chain(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        middle = x * y - x
        graph_break()
        return middle, (middle + y).square()

    compare = npu_compare.using(**{**overhead, "fullgraph": False})
    for _ in range(graph_capture.CALLS_UNTIL_STEADY + 2):
        compare(chain, *pair())


@standard
@pytest.mark.usefixtures("capturing")
def test_training_steps(
    npu_target: Target, npu_checker: Checker, npu_compile: Compile, overhead: dict[str, Any]
) -> None:
    """Replayed forward and backward passes see the weights that the optimizer has changed."""
    with graph_capture.graph_events(npu_target) as events:
        check_training(npu_checker, "perceptron", "sgd", steps=4, compiled_loss=npu_compile(loss_of, **overhead))
    assert events[-4:] == [graph_capture.REPLAY] * 4


# Capture by hand


def check_replays(checker: Checker, replay: Callable[..., Tensor], reference: Callable[..., Tensor]) -> None:
    __tracebackhide__ = True
    checker.check([Case(f"replay {number}", replay, pair(), reference=reference) for number in (1, 2, 3)])


@pytest.fixture
def example(npu_target: Target, npu_device: torch.device) -> list[Tensor]:
    graph_capture.graph_class(npu_target)
    return [tensor.to(npu_device) for tensor in pair()]


def test_replay(npu_target: Target, npu_checker: Checker, example: list[Tensor]) -> None:
    def layer(x: Tensor, weight: Tensor) -> Tensor:
        return (x @ weight.t().contiguous()).softmax(-1) + torch.zeros_like(x)

    check_replays(npu_checker, graph_capture.Replayer(npu_target, layer, *example), layer)


def test_replay_with_a_side_stream(npu_target: Target, npu_checker: Checker, example: list[Tensor]) -> None:
    """Work on a stream that is forked and joined with wait_stream is part of the graph."""
    device = npu_target.module
    side = device.Stream()

    def forked(x: Tensor, y: Tensor) -> Tensor:
        main, total = device.current_stream(), x + y
        side.wait_stream(main)
        with device.stream(side):
            product = total * y
        difference = total - x
        main.wait_stream(side)
        return product + difference

    check_replays(
        npu_checker, graph_capture.Replayer(npu_target, forked, *example), lambda x, y: (x + y) * y + ((x + y) - x)
    )


@standard
def test_work_is_done_by_replay_and_not_by_capture(npu_target: Target, npu_device: torch.device) -> None:
    graph, count = graph_capture.graph_class(npu_target)(), torch.zeros(4, device=npu_device).add_(1)
    with npu_target.module.graph(graph):
        count.add_(1)
    assert count.tolist() == [1] * 4
    for _ in range(3):
        graph.replay()
    assert count.tolist() == [4] * 4


@standard
def test_a_graph_keeps_its_memory(npu_target: Target, npu_checker: Checker, example: list[Tensor]) -> None:
    """Its intermediate results were freed during capture, yet that memory is neither released nor handed out."""
    replay = graph_capture.Replayer(npu_target, mul_sub, *example)
    npu_target.empty_cache()
    bystanders = [torch.ones_like(example[0]) for _ in range(8)]
    check_replays(npu_checker, replay, mul_sub)
    assert all(bystander.cpu().eq(1).all() for bystander in bystanders)


@standard
def test_graphs_that_share_a_pool(npu_target: Target, npu_checker: Checker, example: list[Tensor]) -> None:
    first = graph_capture.Replayer(npu_target, mul_sub, *example)
    second = graph_capture.Replayer(npu_target, torch.add, *example, pool=first.graph.pool())
    check_replays(npu_checker, lambda x, y: second(first(x, y), y), lambda x, y: mul_sub(x, y) + y)
