"""Capture by hand: the graph class, its context manager and pools. `torch.cuda` documents all of this."""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import Target, graph_capture
from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.graphs.exact import Numbers, require_equal
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.graphs, standard]

LARGE = 2**23


@pytest.fixture
def graph(npu_target: Target) -> Iterator[Any]:
    made = graph_capture.graph_class(npu_target)()
    yield made
    made.reset()


def check_square(graph: Any, x: Tensor, square: Tensor) -> None:
    __tracebackhide__ = True
    numbers = Numbers()
    for replay in (1, 2):
        x.copy_(new := numbers(*x.shape) + replay)
        graph.replay()
        require_equal(square, new * new, f"replay {replay}")


# The context manager


@pytest.mark.parametrize("mode", ["global", "thread_local", "relaxed"])
def test_error_mode(npu_target: Target, npu_device: torch.device, graph: Any, mode: str) -> None:
    x = Numbers(npu_device)()
    with npu_target.module.graph(graph, capture_error_mode=mode):
        square = x * x
    check_square(graph, x, square)


def test_unknown_error_mode(npu_target: Target, graph: Any) -> None:
    module = npu_target.module
    with module.stream(module.Stream()), pytest.raises(RuntimeError, match="capture error mode"):
        graph.capture_begin(capture_error_mode="strict")


def test_the_context_passes_its_error_mode_on(npu_target: Target, graph: Any) -> None:
    module = npu_target.module
    context = module.graph(graph, capture_error_mode="strict")
    with module.stream(module.current_stream()), pytest.raises(RuntimeError, match="capture error mode"):
        context.__enter__()


@pytest.mark.parametrize("stream", ["given", "default"])
def test_the_capturing_stream(npu_target: Target, npu_device: torch.device, graph: Any, stream: str) -> None:
    module, x = npu_target.module, Numbers(npu_device)()
    outer, given, unrelated = module.current_stream(), module.Stream(), module.Stream()
    with module.graph(graph, stream=given if stream == "given" else None):
        square, inner, capturing = x * x, module.current_stream(), [module.is_current_stream_capturing()]
        with module.stream(unrelated if unrelated != inner else outer):
            capturing.append(module.is_current_stream_capturing())
    with module.stream(inner):
        capturing.append(module.is_current_stream_capturing())
    assert capturing == [True, False, False]
    assert inner == given if stream == "given" else inner != outer
    assert module.current_stream() == outer
    check_square(graph, x, square)


def test_an_error_in_the_block_ends_the_capture(npu_target: Target, npu_device: torch.device, graph: Any) -> None:
    module, x = npu_target.module, Numbers(npu_device)()
    outer, second = module.current_stream(), type(graph)()
    with pytest.raises(KeyError, match="the user's"), module.graph(graph):
        x.add_(1)
        raise KeyError("the user's")
    assert module.current_stream() == outer
    with module.graph(second):
        square = x * x
    check_square(second, x, square)


@pytest.mark.npu_cards(2)
def test_capture_on_a_second_card(npu_target: Target, npu_devices: list[torch.device], graph: Any) -> None:
    module, x = npu_target.module, Numbers(npu_devices[1])()
    with module.device(npu_devices[1]), module.graph(graph, stream=module.Stream()):
        square = x * x
    check_square(graph, x, square)
    assert module.current_device() == npu_devices[0].index


# The methods


def test_begin_and_end(npu_target: Target, npu_device: torch.device, graph: Any) -> None:
    module, x = npu_target.module, Numbers(npu_device)()
    module.synchronize()
    with module.stream(module.Stream()):
        graph.capture_begin()
        square = x * x
        graph.capture_end()
    check_square(graph, x, square)


def test_the_default_stream_cannot_capture(npu_target: Target, graph: Any) -> None:
    module = npu_target.module
    with module.stream(module.default_stream()), pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()


@pytest.mark.parametrize("method", ["replay", "pool"])
def test_a_method_that_needs_a_capture(graph: Any, method: str) -> None:
    with pytest.raises(RuntimeError, match="capture"):
        getattr(graph, method)()


def test_a_graph_captures_again_only_after_a_reset(npu_target: Target, npu_device: torch.device, graph: Any) -> None:
    module, x = npu_target.module, Numbers(npu_device)()
    with module.graph(graph):
        x.add_(1)
    with module.stream(module.Stream()), pytest.raises(RuntimeError, match="already owns"):
        graph.capture_begin()
    graph.reset()
    with pytest.raises(RuntimeError, match="capture"):
        graph.replay()
    with module.graph(graph):
        square = x * x
    check_square(graph, x, square)


# Memory


def reserved(target: Target) -> int:
    gc.collect()
    target.empty_cache()
    return int(target.module.memory_reserved())


@pytest.mark.parametrize("pool", ["handle", "of_a_graph", "none"])
def test_only_a_shared_pool_is_reused(npu_target: Target, npu_device: torch.device, graph: Any, pool: str) -> None:
    module, x, second = npu_target.module, torch.ones(LARGE, device=npu_device), type(graph)()
    handle = module.graph_pool_handle() if pool == "handle" else None
    with module.graph(graph, pool=handle):
        x.copy_(x + x)
    before = reserved(npu_target)
    with module.graph(second, pool=graph.pool() if pool == "of_a_graph" else handle):
        x.copy_(x * x)
    assert (second.pool() == graph.pool()) == (pool != "none")
    assert (reserved(npu_target) - before < x.nbytes) == (pool != "none")
    graph.replay()
    second.replay()
    assert x[-2:].tolist() == [4, 4]


@pytest.mark.usefixtures("graph")
def test_each_pool_handle_is_new(npu_target: Target) -> None:
    assert npu_target.module.graph_pool_handle() != npu_target.module.graph_pool_handle()


@pytest.mark.parametrize("end", ["reset", "del"])
def test_a_graph_gives_its_memory_back(npu_target: Target, npu_device: torch.device, end: str) -> None:
    graphs, x = [graph_capture.graph_class(npu_target)()], torch.ones(LARGE, device=npu_device)
    before = reserved(npu_target)
    with npu_target.module.graph(graphs[0]):
        x.copy_(x + x)
    assert reserved(npu_target) >= before + x.nbytes
    if end == "reset":
        graphs[0].reset()
    else:
        graphs.clear()
    assert reserved(npu_target) < before + x.nbytes


def test_capture_first_frees_the_cache(npu_target: Target, npu_device: torch.device, graph: Any) -> None:
    """A graph's pool cannot use cached blocks, and they cannot be freed during the capture."""
    x = Numbers(npu_device)()
    before = reserved(npu_target)
    size = torch.empty(LARGE, device=npu_device).nbytes
    with npu_target.module.graph(graph):
        x.add_(1)
    assert npu_target.module.memory_reserved() < before + size


# What can be captured


def test_copies_from_and_to_pinned_memory(npu_target: Target, npu_device: torch.device, graph: Any) -> None:
    numbers = Numbers()
    source, result = numbers().pin_memory(), numbers().pin_memory()
    with npu_target.module.graph(graph):
        x = source.to(npu_device, non_blocking=True)
        result.copy_(x * x, non_blocking=True)
    for replay in (1, 2):
        source.copy_(numbers())
        graph.replay()
        npu_target.module.synchronize()
        require_equal(result, source * source, f"replay {replay}")


def test_a_whole_training_step(npu_target: Target, npu_device: torch.device, graph: Any) -> None:
    def trainer(numbers: Numbers) -> Callable[[Tensor], Tensor]:
        layer = numbers.linear()
        optimizer = torch.optim.SGD(layer.parameters(), lr=1)

        def step(x: Tensor) -> Tensor:
            optimizer.zero_grad()
            layer(x).sum().backward()
            optimizer.step()
            return layer.weight.detach()

        return step

    numbers, plain = Numbers(), trainer(Numbers())
    example = numbers()
    replay = graph_capture.Replayer(npu_target, trainer(Numbers(npu_device)), (example * 0).to(npu_device))
    for number in (1, 2, 3):  # the warm-up had inputs of zero, which leave the weight as it is
        x = numbers()
        require_equal(replay(x), plain(x), f"the weight after step {number}")


@pytest.mark.usefixtures("graph")
def test_a_compiled_function(npu_target: Target, npu_device: torch.device, npu_compile: Compile) -> None:
    numbers = Numbers(npu_device)
    replay = graph_capture.Replayer(npu_target, npu_compile(lambda x: x * x + x), numbers())
    for number in (1, 2):
        x = numbers()
        require_equal(replay(x), x * x + x, f"replay {number}")


# Random numbers

DRAWS: dict[str, Callable[[Tensor], Tensor]] = {
    "rand": torch.rand_like,
    "randn": torch.randn_like,
    "dropout": lambda x: torch.nn.functional.dropout(x, 0.5),
}


@pytest.fixture
def _random_graphs(npu_target: Target, graph: Any) -> None:
    if not hasattr(graph, "register_generator_state"):
        graph_capture.torch_npu_name(npu_target, "npu:NPUGraph.register_generator_state")


@pytest.mark.usefixtures("_random_graphs")
@pytest.mark.parametrize("draw", DRAWS)
def test_replays_draw_new_numbers_that_follow_the_seed(npu_target: Target, npu_device: torch.device, draw: str) -> None:
    replay = graph_capture.Replayer(npu_target, DRAWS[draw], ones := torch.ones(256, device=npu_device))

    def draws() -> list[tuple[float, ...]]:
        torch.manual_seed(5)
        return [tuple(replay(ones).tolist()) for _ in range(3)]

    first = draws()
    assert len(set(first)) == 3
    assert draws() == first


@pytest.mark.usefixtures("_random_graphs")
@pytest.mark.filterwarnings("ignore:.*register_generator_state")
@pytest.mark.parametrize("which", ["default", "own"])
def test_a_replay_advances_the_generator(npu_target: Target, npu_device: torch.device, graph: Any, which: str) -> None:
    """By as much as the eager call does. Otherwise a later draw would repeat its numbers."""
    x, generator = torch.empty(256, device=npu_device), torch.Generator(npu_device)
    if which == "own":
        graph.register_generator_state(generator)
    else:
        generator = npu_target.module.default_generators[npu_device.index]
    start = generator.get_offset()
    x.uniform_(generator=generator)
    advance = generator.get_offset() - start
    with npu_target.module.graph(graph):
        x.uniform_(generator=generator)
    for _ in range(2):
        graph.replay()
    assert generator.get_offset() - start == 3 * advance > 0
