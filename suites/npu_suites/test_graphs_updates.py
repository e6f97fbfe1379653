"""A graph keeps the host arguments that it captured, such as sequence lengths, until an update replaces them."""

import gc
import os
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import Outcome, Target, features, graph_capture, require_inductor
from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.graphs.attention import FORMS, Attention
from npu_suites.helpers.graphs.exact import Numbers, on_host, require_equal
from npu_suites.helpers.levels import full, standard

pytestmark = [pytest.mark.graphs, standard]

Capture = Callable[[Callable[[], Any]], tuple[Any, Any]]


@pytest.fixture
def capture(npu_target: Target) -> Capture:
    """Captures a function so that the graph can be updated, and returns the graph and the outputs."""
    graph_capture.torch_npu_name(npu_target, "npu:NPUGraph.update")

    def captured(function: Callable[[], Any]) -> tuple[Any, Any]:
        graph = npu_target.module.NPUGraph()
        with npu_target.module.graph(graph, auto_dispatch_capture=True):
            return graph, function()

    return captured


def attention(target: Target, device: torch.device, form: str = "v1") -> Attention:
    made = FORMS[form]
    features.require(target, features.operator(made.operator))
    graph_capture.torch_npu_name(target, made.needs)
    return Attention(made, Numbers(device))


def replay(target: Target, graph: Any, updates: list[dict[str, Any]]) -> None:
    target.module.synchronize()
    graph.update(cpu_update_input=updates)
    graph.replay()
    target.module.synchronize()


# auto_dispatch_capture


# The backward operator returns None for the gradients that it was not asked for, so no list of outputs fits it.
OVERLOADS = [
    (form, each) for form in FORMS for each in ("default", "out") if (form, each) != ("training_backward", "out")
]


@pytest.mark.parametrize(("form", "overload"), OVERLOADS)
def test_new_lengths(npu_target: Target, npu_device: torch.device, capture: Capture, form: str, overload: str) -> None:
    call = attention(npu_target, npu_device, form)
    first, *later = call.form.lengths
    out = {"out": [torch.empty_like(each) for each in call(first)]} if overload == "out" else {}
    graph, outputs = capture(lambda: call(first, **out))
    for lengths in [*later, first]:
        call.renew()
        replay(npu_target, graph, [call.host_arguments(lengths)])
        require_equal(outputs[call.form.result], call.expected(lengths), f"the replay with lengths {lengths}")


@pytest.mark.parametrize("form", FORMS)
def test_outputs_are_like_the_eager_ones(
    npu_target: Target, npu_device: torch.device, capture: Capture, form: str
) -> None:
    """In a capture, torch_npu allocates the outputs by other code than the operator's own."""
    call = attention(npu_target, npu_device, form)
    lengths = call.form.lengths[0]
    eager, (_, captured) = call(lengths), capture(lambda: call(lengths))
    assert len(captured) == len(eager)
    described = [
        [(each.shape, each.dtype) for each in outputs[: call.form.documented]] for outputs in (captured, eager)
    ]
    assert described[0] == described[1]


@pytest.mark.parametrize("updates", ["one_for_all", "one_for_each", "one_left_as_it_is"])
def test_several_operators(npu_target: Target, npu_device: torch.device, capture: Capture, updates: str) -> None:
    calls = [attention(npu_target, npu_device, form) for form in ("v1", "v1_heads_first")]
    first, second, third = calls[0].form.lengths
    graph, outputs = capture(lambda: [call(first)[0] + 1 for call in calls])
    of = calls[0].host_arguments
    given, in_effect = {
        "one_for_all": ([of(second)], [second, second]),
        "one_for_each": ([of(second), of(third)], [second, third]),
        "one_left_as_it_is": ([{}, of(third)], [first, third]),
    }[updates]
    replay(npu_target, graph, given)
    require_equal(outputs, [call.expected(each) + 1 for call, each in zip(calls, in_effect, strict=True)], "the replay")


def test_graphs_are_updated_separately(npu_target: Target, npu_device: torch.device, capture: Capture) -> None:
    call = attention(npu_target, npu_device)
    first, *later = call.form.lengths
    graphs = [capture(lambda: call(first)[0]) for _ in later]
    for (graph, _), lengths in zip(graphs, later, strict=True):
        replay(npu_target, graph, [call.host_arguments(lengths)])
    require_equal([output for _, output in graphs], list(map(call.expected, later)), "the replays")


def test_update_after_the_replay_has_started(npu_target: Target, npu_device: torch.device, capture: Capture) -> None:
    """The graph waits for it, so that the host can prepare it meanwhile."""
    if os.environ.get("ASCEND_LAUNCH_BLOCKING") == "1":
        pytest.skip("with ASCEND_LAUNCH_BLOCKING=1, replay returns only after the update")
    call = attention(npu_target, npu_device)
    first, *later = call.form.lengths
    graph, outputs = capture(lambda: call(first))
    for lengths in later:
        graph.replay()
        graph.update([call.host_arguments(lengths)])
        require_equal(outputs[0], call.expected(lengths), f"the replay with lengths {lengths}")


def test_the_graph_has_its_own_copy_of_the_lengths(
    npu_target: Target, npu_device: torch.device, capture: Capture
) -> None:
    call = attention(npu_target, npu_device, "training")
    first, second, _ = call.form.lengths
    given = call.host_arguments(first)
    graph, outputs = capture(lambda: call(first, **given))
    for name, lengths in call.host_arguments(second).items():
        given[name].copy_(lengths)
    replay(npu_target, graph, [{}])
    require_equal(outputs[0], call.expected(first), "the replay")


def test_the_graph_keeps_no_tensor_alive(npu_target: Target, npu_device: torch.device, capture: Capture) -> None:
    """Otherwise the layers of a model could not reuse each other's memory."""
    call = attention(npu_target, npu_device)
    lengths = call.form.lengths[0]
    call(lengths)
    gc.collect()
    before = npu_target.module.memory_allocated()
    mask = {"atten_mask": torch.zeros(2, 1, 2, 16, dtype=torch.bool, device=npu_device)}
    graph, outputs = capture(lambda: call(lengths, **mask))  # noqa: RUF059
    del outputs
    mask.clear()
    gc.collect()
    assert npu_target.module.memory_allocated() == before


def test_a_wrong_number_of_updates_is_refused(npu_target: Target, npu_device: torch.device, capture: Capture) -> None:
    call = attention(npu_target, npu_device)
    lengths = call.form.lengths[0]
    graph, _ = capture(lambda: [call(lengths) for _ in range(3)])
    for count in (0, 2, 4):
        with pytest.raises(RuntimeError, match="cpu_update_input"):
            graph.update([call.host_arguments(lengths)] * count)


@pytest.mark.usefixtures("capture")
def test_a_plain_capture_keeps_its_lengths(npu_target: Target, npu_device: torch.device) -> None:
    call, graph = attention(npu_target, npu_device), npu_target.module.NPUGraph()
    first, second, _ = call.form.lengths
    with npu_target.module.graph(graph):
        outputs = call(first)
    with pytest.raises(RuntimeError, match="auto_dispatch_capture"):
        graph.update([call.host_arguments(second)])
    graph.replay()
    require_equal(outputs[0], call.expected(first), "the replay")


def test_attention_without_lengths_needs_no_update(
    npu_target: Target, npu_device: torch.device, capture: Capture
) -> None:
    """The training operator in the layout BNSD, which scaled_dot_product_attention uses, forwards and backwards."""
    value = Numbers(npu_device)(1, 2, 16, 64, dtype=torch.float16).requires_grad_()
    zeros = torch.zeros_like(value)

    def attend() -> Any:
        output = torch.nn.functional.scaled_dot_product_attention(zeros, zeros, value)
        return output, torch.autograd.grad(output, value, value.detach())[0]

    graph, outputs = capture(attend)
    graph.update([])  # raises if an operator waits for an update
    graph.replay()
    require_equal(outputs, [on_host(value).mean(2, keepdim=True).expand_as(value)] * 2, "the replay")


def test_packed_attention_with_dropout_is_refused(
    npu_target: Target, npu_device: torch.device, capture: Capture
) -> None:
    """The size of its mask depends on the lengths, so an update could not be right."""
    call = attention(npu_target, npu_device, "training")
    with pytest.raises(RuntimeError, match="dropout"):
        capture(lambda: call(call.form.lengths[0], keep_prob=0.5))


def test_a_compiled_function_in_the_capture(
    npu_target: Target, npu_device: torch.device, capture: Capture, npu_compile: Compile
) -> None:
    call = attention(npu_target, npu_device)
    first, second, _ = call.form.lengths
    compiled = npu_compile(lambda: call(first)[0] + 1, fullgraph=True)
    compiled()
    graph, output = capture(compiled)
    replay(npu_target, graph, [call.host_arguments(second)])
    require_equal(output, call.expected(second) + 1, "the replay", Outcome.WRONG_COMPILED)


# Task groups, as vllm-ascend uses them


def test_task_group(npu_target: Target, npu_device: torch.device) -> None:
    graph_capture.torch_npu_name(npu_target, "npu:graph_task_group_begin")
    npu, call = npu_target.module, attention(npu_target, npu_device)
    first, *later = call.form.lengths
    out = [torch.empty_like(each) for each in call(first)]
    graph, updated, updating = npu.NPUGraph(), npu.ExternalEvent(), npu.Stream()
    with npu.graph(graph):
        stream = npu.current_stream()
        updated.wait(stream)
        updated.reset(stream)
        npu.graph_task_group_begin(stream)
        call(first, out=out)
        handle = npu.graph_task_group_end(stream)
        result = out[0] + 1
    for lengths in later:
        npu.synchronize()
        with npu.stream(updating):
            npu.graph_task_update_begin(updating, handle)
            call(lengths, out=out)
            npu.graph_task_update_end(updating)
            updated.record(updating)
        graph.replay()
        require_equal(result, call.expected(lengths) + 1, f"the replay with lengths {lengths}")


# A handler for a user's operator


@torch.library.custom_op("npu_suites::scaled_sum", mutates_args=["out"])
def scaled_sum(x: Tensor, factor: float, out: Tensor) -> None:
    torch.add(x, x, alpha=factor, out=out)


@pytest.mark.parametrize("style", ["declared", "overridden"])
def test_a_users_handler(npu_target: Target, npu_device: torch.device, capture: Capture, style: str) -> None:
    npu, name, hooks = npu_target.module, "scaled_sum.default", []
    needed = "get_update_specs" if style == "declared" else "update_args"
    graph_capture.torch_npu_name(npu_target, f"npu:NpuGraphOpHandler.{needed}")

    class Handler(npu.NpuGraphOpHandler):  # type: ignore[name-defined]
        UPDATE_SPECS = {name: [("arg", 1, "by")]}  # noqa: RUF012

    class Overriding(Handler):
        @classmethod
        def update_args(cls, record: Any, given: dict[str, Any]) -> None:
            hooks.append(dict(given))
            record.args[1] = given["by"]

    handler = Handler if style == "declared" else Overriding
    assert npu.register_npu_graph_handler(name if style == "declared" else [name])(handler) is handler
    x, out = (Numbers(npu_device)() for _ in range(2))
    graph, _ = capture(lambda: scaled_sum(x, 2, out))
    for factor in (3, 5):
        replay(npu_target, graph, [{"by": factor}])
        require_equal(out, x * (1 + factor), f"the replay with factor {factor}")
    assert hooks == ([] if style == "declared" else [{"by": 3}, {"by": 5}])


# reduce-overhead updates its graphs itself


@pytest.mark.parametrize(
    ("form", "wrapper"),
    [
        pytest.param(form, wrapper, marks=full if wrapper == "cpp_wrapper" and form != "v2" else ())  # slow to build
        for form in ("v1", "v2", "v2_packed", "training", "training_backward")
        for wrapper in ("partitioned", "whole", "cpp_wrapper")
    ],
)
def test_compiled(
    npu_target: Target, npu_device: torch.device, npu_backend: str, npu_compile: Compile, form: str, wrapper: str
) -> None:
    """Two calls, one with constant lengths. Each must get its own."""
    features.require(npu_target, features.GRAPH_UPDATES)
    require_inductor(npu_target, npu_backend)
    call = attention(npu_target, npu_device, form)
    first, result = call.form.lengths[0], call.form.result
    settings = {"graph_partition": wrapper == "partitioned", "cpp_wrapper": wrapper == "cpp_wrapper"}

    def attend(constant: dict[str, Any], given: dict[str, Any]) -> Any:
        return call(None, **constant)[result], call(None, **given)[result]

    with graph_capture.inductor_settings(settings), torch.no_grad():
        compiled = npu_compile(attend, mode="reduce-overhead", fullgraph=True)
        for lengths in call.form.lengths * (graph_capture.CALLS_UNTIL_STEADY + 1):
            call.renew()
            outputs = compiled(call.host_arguments(first), call.host_arguments(lengths))
            expected = call.expected(first), call.expected(lengths)
            require_equal(outputs, expected, f"the call with lengths {lengths}", Outcome.WRONG_COMPILED)
