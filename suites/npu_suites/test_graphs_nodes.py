"""Super kernels and conditional nodes in a captured graph."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from npu_conformance import Target, forget_compiled_code, graph_capture
from npu_suites.helpers.graphs.exact import Numbers, require_equal
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.graphs, standard]

# Super kernels

OPTIONS = {
    "optimize_options": {
        **dict.fromkeys(["preload_code", "split_mode"], 1),
        **dict.fromkeys(["stream_fusion", "constant_codegen", "auto_op_parallel"], 0),
        **{f"dcci_{when}": ["Add"] for when in ("before_kernel_start", "after_kernel_end", "disable_on_kernel")},
        "aggressive_opt_strategies": {f"{kind}_breaker_bypass": 0 for kind in ("event", "value", "task")},
        "opt_extend": "",
    },
    "debug_options": {
        **dict.fromkeys(["debug_sync_all", "debug_op_exec_trace", "debug_cross_core_sync_check"], 0),
        "debug_extend": "",
    },
}
BAD_OPTIONS: dict[str, dict[str, Any]] = {
    "no_dict": {"optimize_options": ["split_mode"]},
    "unknown": {"optimize_options": {"split": 1}},
    "in_the_other_group": {"debug_options": {"split_mode": 1}},
    "wrong_type": {"debug_options": {"debug_sync_all": "1"}},
    "wrong_type_in_a_list": {"optimize_options": {"dcci_disable_on_kernel": [1]}},
    "unknown_strategy": {"optimize_options": {"aggressive_opt_strategies": {"split_mode": 1}}},
    "wrong_type_of_a_strategy": {"optimize_options": {"aggressive_opt_strategies": {"task_breaker_bypass": "1"}}},
}


@pytest.fixture
def scoped(npu_target: Target) -> Callable[..., Tensor]:
    begin, end = (graph_capture.torch_npu_name(npu_target, f"npu:super_kernel_scope_{x}") for x in ("begin", "end"))
    try:
        ctypes.CDLL("libascendsk.so")
    except OSError:
        pytest.skip("this CANN has no libascendsk.so, which builds super kernels")

    def function(x: Tensor, name: str | None = "block") -> Tensor:
        begin(name)
        result = x * x + x
        end(name)
        return result

    return function


@pytest.mark.parametrize("options", [{}, OPTIONS], ids=["default", "every_option"])
def test_super_kernel(npu_target: Target, npu_device: torch.device, scoped: Any, options: dict[str, Any]) -> None:
    numbers = Numbers(npu_device)
    replay = graph_capture.Replayer(npu_target, lambda x: scoped(scoped(x), None), numbers())
    replay.graph.super_kernel_optimize(**options)
    x = numbers()
    once = x * x + x
    require_equal(replay(x), once * once + once, "the replay")


@pytest.mark.usefixtures("scoped")
@pytest.mark.parametrize("mistake", BAD_OPTIONS)
def test_a_bad_option_of_a_super_kernel(npu_target: Target, npu_device: torch.device, mistake: str) -> None:
    graph, [group] = graph_capture.Replayer(npu_target, torch.neg, Numbers(npu_device)()).graph, BAD_OPTIONS[mistake]
    with pytest.raises(RuntimeError, match=group):
        graph.super_kernel_optimize(**BAD_OPTIONS[mistake])


@pytest.mark.usefixtures("scoped")
@pytest.mark.parametrize("side", ["begin", "end"])
def test_a_scope_needs_a_name_or_none(npu_target: Target, side: str) -> None:
    with pytest.raises(RuntimeError, match="scope_name"):
        getattr(npu_target.module, f"super_kernel_scope_{side}")(" ")


def test_tracing_keeps_a_scope(npu_device: torch.device, scoped: Any) -> None:
    traced = make_fx(lambda x: scoped(x), tracing_mode="fake")(Numbers(npu_device)()).graph
    traced.eliminate_dead_code()
    first, *_, last = (str(node.target) for node in traced.nodes if node.op == "call_function")
    assert (first, last) == ("npu.super_kernel_scope_begin.default", "npu.super_kernel_scope_end.default")


# Conditional nodes


def choice(x: Tensor, outer: Tensor, inner: Tensor) -> Any:
    def nested(x: Tensor) -> Any:
        return torch.cond(inner, lambda x: x + 1, lambda x: x + 2, (x,)), x * 3

    return torch.cond(outer, nested, lambda x: (x * x, x * 4), (x,))


@pytest.fixture
def control_flow(npu_target: Target) -> Iterator[Any]:
    yield graph_capture.torch_npu_name(npu_target, "npu._npugraph_conditional_nodes")
    forget_compiled_code()


def test_a_replay_takes_the_branch_of_its_inputs(
    npu_target: Target, npu_device: torch.device, control_flow: Any
) -> None:
    numbers, graph = Numbers(npu_device), npu_target.module.NPUGraph()
    x, outer, inner = numbers(), *(torch.tensor(True, device=npu_device) for _ in range(2))
    # Each branch takes the next stream of a pool of 32, which must not be the one that captures.
    capture = npu_target.module.graph(graph, stream=npu_target.module.Stream())
    with capture, control_flow.NPUGraphCaptureControlFlowOpDispatchMode():
        outputs = choice(x, outer, inner)
    for first, second in itertools.product([False, True], repeat=2):
        x.copy_(numbers()), outer.fill_(first), inner.fill_(second)
        graph.replay()
        expected = (x + (1 if second else 2), x * 3) if first else (x * x, x * 4)
        require_equal(outputs, expected, f"the replay with conditions {first} and {second}")


@pytest.mark.parametrize("holds", [True, False])
def test_the_warm_up_of_a_condition(npu_device: torch.device, control_flow: Any, holds: bool) -> None:
    x, condition = Numbers(npu_device)(), torch.tensor(holds, device=npu_device)
    with control_flow.ControlFlowOpWarmupDispatchMode():
        outputs = choice(x, condition, condition)
    require_equal(outputs, (x + 1, x * 3) if holds else (x * x, x * 4), "the result")


def test_a_condition_on_the_cpu_is_refused(npu_target: Target, npu_device: torch.device, control_flow: Any) -> None:
    x, condition = Numbers(npu_device)(), torch.tensor(True)
    mode = control_flow.NPUGraphCaptureControlFlowOpDispatchMode()
    with pytest.raises(ValueError, match="npu device"), npu_target.module.graph(npu_target.module.NPUGraph()), mode:
        choice(x, condition, condition)
