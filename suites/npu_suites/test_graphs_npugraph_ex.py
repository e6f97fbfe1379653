"""The `npugraph_ex` backend, which captures an inference graph with no generated kernels, and its API."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest
import torch
from functorch.compile import aot_module_simplified  # type: ignore[import-untyped]
from torch import Tensor, nn

from npu_conformance import Outcome, Target, forget_compiled_code, graph_capture, recording
from npu_suites.helpers.graphs import LOOPS, check_loop
from npu_suites.helpers.graphs.exact import Numbers, require_equal
from npu_suites.helpers.levels import standard

# Its first use changes the decompositions of the whole process, and so what later tests would compile.
pytestmark = [pytest.mark.graphs, standard, pytest.mark.npu_fresh_process]

# None has a graph break: Dynamo keeps the code after a break permanently, and its graph would count as a leak.
INFERENCE = [
    *("one_layer", "static_batch_sizes", "dynamic_batch_sizes", "inputs_of_several_dtypes", "inputs_that_are_views"),
    *("input_at_a_changing_offset", "outputs_that_share_storage", "outputs_that_are_not_new", "branches"),
    *("copy_of_the_output_is_the_next_input", "two_calls_in_one_step", "cache_in_a_buffer"),
    *("cache_that_is_an_argument", "weights_written_in_place"),
]


@pytest.fixture(autouse=True)
def api(npu_target: Target) -> Iterator[Any]:
    graph_capture.torch_npu_name(npu_target, "dynamo.npugraph_ex")
    yield graph_capture.torch_npu_name(npu_target, "npu:npugraph_ex")
    forget_compiled_code()


def replays_in_last_call(target: Target, device: torch.device, compiled: Any, plain: Any) -> int:
    __tracebackhide__ = True
    numbers = Numbers(device)
    for number in range(4):
        x = numbers()
        with graph_capture.graph_events(target) as events, torch.no_grad():
            require_equal(compiled(x), plain(x), f"call {number}", Outcome.WRONG_COMPILED)
    return events.count(graph_capture.REPLAY)


@pytest.mark.parametrize("loop", INFERENCE)
def test_loop(npu_target: Target, npu_device: torch.device, loop: str) -> None:
    """As documented, a call overwrites the last outputs unless they are cloned, and a new cache is captured again."""
    options = {"clone_output": loop == "two_calls_in_one_step"}
    steps = dataclasses.replace(LOOPS[loop], marks_steps=False, recaptures=loop == "cache_that_is_an_argument")
    check_loop(npu_target, npu_device, partial(torch.compile, backend="npugraph_ex", options=options), steps)


@pytest.mark.parametrize("eager", [None, False, True], ids=["no_options", "captured", "forced_eager"])
@pytest.mark.parametrize("route", ["backend", "compile_fx"])
def test_options(npu_target: Target, npu_device: torch.device, api: Any, route: str, eager: bool | None) -> None:
    """`compile_fx` is for a backend of the user's own, which traces to ATen operators first."""
    options = {} if eager is None else {"options": {"force_eager": eager}}

    def own_backend(module: torch.fx.GraphModule, inputs: list[Tensor]) -> Any:
        return aot_module_simplified(module, inputs, fw_compiler=partial(api.compile_fx, **options))

    layer = Numbers(npu_device).linear()
    arguments: dict[str, Any] = (
        {"backend": "npugraph_ex", **options} if route == "backend" else {"backend": own_backend}
    )
    assert replays_in_last_call(npu_target, npu_device, torch.compile(layer, **arguments), layer) == (0 if eager else 1)


def test_an_unknown_option_is_refused(npu_device: torch.device) -> None:
    with pytest.raises(Exception, match="force_eagre"):
        torch.compile(lambda x: x + 1, backend="npugraph_ex", options={"force_eagre": True})(Numbers(npu_device)())


def test_a_users_replacement(npu_target: Target, npu_device: torch.device, api: Any) -> None:
    """The replacement differs on purpose, to show where it was applied. No other program has this pattern."""

    def search(x: Tensor, factor: float) -> Tensor:
        return x.neg().abs().neg() * factor

    def replace(x: Tensor, factor: float) -> Tensor:
        return x * factor

    def for_four_rows(match: Any) -> bool:
        return len(match.kwargs["x"].meta["val"]) == 4

    example = [torch.empty(4, 8, device="meta")]
    options = {"extra_check": for_four_rows, "scalar_workaround": {"factor": 7.0}, "skip_duplicates": True}
    for _ in range(2):
        api.register_replacement(search, replace, example, **options)
    compiled = torch.compile(lambda x: (search(x, 3.0), search(x[:2], 3.0)), backend="npugraph_ex")
    assert replays_in_last_call(npu_target, npu_device, compiled, lambda x: (x * 3, x[:2] * -3))


class Cached(nn.Module):
    def __init__(self, numbers: Numbers) -> None:
        super().__init__()
        self.layer = numbers.linear()

    def decode(self, x: Tensor) -> Tensor:
        return self.layer(x) * x


@pytest.mark.parametrize("eager", [False, True], ids=["captured", "forced_eager"])
def test_cache_compile(npu_target: Target, npu_device: torch.device, api: Any, tmp_path: Path, eager: bool) -> None:
    """A second model with other weights uses the first one's cache, and Dynamo traces nothing."""
    numbers, graphs = Numbers(npu_device), []
    for model in (Cached(numbers), Cached(numbers)):
        compiled = api.inference.cache_compile(model.decode, cache_dir=str(tmp_path), options={"force_eager": eager})
        with recording() as record:
            assert replays_in_last_call(npu_target, npu_device, compiled, model.decode) == (0 if eager else 1)
        graphs.append(record.graphs)
        forget_compiled_code()
    assert graphs == [1, 0]
    [cache] = tmp_path.rglob("compiled_module")
    api.inference.readable_cache(str(cache), print_output=False, file=str(tmp_path / "readable.py"))
    assert "decode" in (tmp_path / "readable.py").read_text()


@pytest.mark.parametrize("stream", ["current", "given"])
def test_limit_core_num(npu_target: Target, api: Any, stream: str) -> None:
    npu = npu_target.module
    limited, other = npu.Stream(), npu.Stream()
    before = npu.get_stream_limit(limited)
    keywords = {"stream": limited} if stream == "given" else {}
    with npu.stream(other if keywords else limited), api.scope.limit_core_num(2, 4, **keywords):
        inside = npu.get_stream_limit(limited), npu.get_stream_limit(other)
    assert inside == ({"cube_core_num": 2, "vector_core_num": 4}, before)
    assert npu.get_stream_limit(limited) == before


def test_deterministic_scope(npu_target: Target) -> None:
    deterministic = graph_capture.torch_npu_name(npu_target, "npu:npugraph_ex.scope.deterministic")
    before = torch.are_deterministic_algorithms_enabled()
    with deterministic(0 if before else 1):
        assert torch.are_deterministic_algorithms_enabled() != before
    assert torch.are_deterministic_algorithms_enabled() == before


def test_scopes_in_compiled_code(npu_target: Target, npu_device: torch.device, api: Any) -> None:
    deterministic = graph_capture.torch_npu_name(npu_target, "npu:npugraph_ex.scope.deterministic")
    stream, limit_core_num = npu_target.module.current_stream(), api.scope.limit_core_num

    def function(x: Tensor) -> Tensor:
        with limit_core_num(2, 4):
            x = x * x
        with deterministic(1):
            return x + x

    def state() -> Any:
        return npu_target.module.get_stream_limit(stream), torch.are_deterministic_algorithms_enabled()

    before, compiled = state(), torch.compile(function, backend="npugraph_ex", fullgraph=True)
    assert replays_in_last_call(npu_target, npu_device, compiled, lambda x: 2 * x * x)
    assert state() == before
