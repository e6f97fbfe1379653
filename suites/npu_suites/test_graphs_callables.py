"""`make_graphed_callables` returns functions and modules that train as the originals do."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor, nn

from npu_conformance import CPU, Target, graph_capture, map_leaves
from npu_suites.helpers.graphs.exact import WIDTH, Numbers, on_host, require_equal
from npu_suites.helpers.levels import standard

pytestmark = pytest.mark.graphs

Graphed = Callable[..., Any]


def trainable(numbers: Numbers) -> Tensor:
    return numbers().requires_grad_()


def partly_frozen(numbers: Numbers) -> nn.Module:
    return nn.Sequential(numbers.linear().requires_grad_(False), numbers.linear())


def tied(numbers: Numbers) -> nn.Module:
    return nn.Sequential(layer := numbers.linear(), layer)


class Attention(nn.Module):
    def __init__(self, numbers: Numbers) -> None:
        super().__init__()
        self.projection = numbers.linear()
        self.register_buffer("shift", numbers())

    def forward(self, x: Tensor) -> Tensor:
        return (self.projection(x) + self.shift) @ x.t()


# How to make the callable, and how to make its arguments.
FORMS: dict[str, tuple[Callable[[Numbers], Any], Callable[[Numbers], tuple[Any, ...]]]] = {
    "function": (lambda n: torch.mul, lambda n: (trainable(n), trainable(n))),
    "module": (Numbers.linear, lambda n: (trainable(n),)),
    "module_with_a_buffer": (Attention, lambda n: (trainable(n),)),
    "input_without_gradient": (Numbers.linear, lambda n: (n(),)),
    "gradient_of_the_last_input": (lambda n: torch.mul, lambda n: (n(), trainable(n))),
    "frozen_parameters": (partly_frozen, lambda n: (n(),)),
    "tied_parameters": (tied, lambda n: (n(),)),
    "more_outputs_than_inputs": (lambda n: lambda x: (x * x, x + x, x.sum(0)), lambda n: (trainable(n),)),
    "output_without_gradient": (lambda n: lambda x: (x > 2, x * x, x.detach() + x.detach()), lambda n: (trainable(n),)),
    "no_gradients": (lambda n: torch.mul, lambda n: (n(), n())),
    "nested": (
        lambda n: lambda pair, named: {"product": pair[0] * named["x"], "sums": [pair[0] + pair[1]]},
        lambda n: ([trainable(n), trainable(n)], {"x": trainable(n)}),
    ),
}


@pytest.fixture
def graphed(npu_target: Target) -> Graphed:
    graph_capture.graph_class(npu_target)
    return npu_target.module.make_graphed_callables


def tensors_in(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_leaves(found.append, tree)
    return found


def step(function: Any, arguments: tuple[Any, ...], numbers: Numbers) -> Any:
    """The outputs, and the gradients of the arguments and the parameters."""
    outputs = function(*arguments)
    values = on_host(outputs)
    differentiable = [output for output in tensors_in(outputs) if output.is_floating_point()]
    parameters = list(function.parameters()) if isinstance(function, nn.Module) else []
    weights = [numbers(*output.shape) for output in differentiable]
    leaves = [leaf for leaf in (*tensors_in(arguments), *parameters) if leaf.requires_grad]
    if not leaves:
        return values
    losses = [(output * weight).sum() for output, weight in zip(differentiable, weights, strict=True)]
    losses = [loss for loss in losses if loss.requires_grad]
    return values, on_host(torch.autograd.grad(losses, leaves, allow_unused=True))


def check_steps(target: Target, device: torch.device, function: Any, plain: Any, arguments: Any, replays: int) -> None:
    __tracebackhide__ = True
    on_device, on_cpu = Numbers(device), Numbers(CPU)
    arguments(on_device), arguments(on_cpu)  # so that no step has the values of the sample
    for number in (1, 2, 3):
        with graph_capture.graph_events(target) as events:
            actual = step(function, arguments(on_device), on_device)
        require_equal(actual, step(plain, arguments(on_cpu), on_cpu), f"step {number}")
        assert events == [graph_capture.REPLAY] * replays


@pytest.mark.parametrize("form", [pytest.param(form, marks=() if form == "module" else standard) for form in FORMS])
def test_form(npu_target: Target, npu_device: torch.device, graphed: Graphed, form: str) -> None:
    make, arguments = FORMS[form]
    function = graphed(make(Numbers(npu_device)), arguments(Numbers(npu_device)))
    check_steps(npu_target, npu_device, function, make(Numbers()), arguments, 1 if form == "no_gradients" else 2)


@standard
@pytest.mark.parametrize("pool", ["own", "given"])
def test_several_callables(npu_target: Target, npu_device: torch.device, graphed: Graphed, pool: str) -> None:
    """They share a pool, so no backward pass may overwrite what an earlier forward pass has saved."""

    def layers(numbers: Numbers) -> tuple[nn.Module, ...]:
        return numbers.linear(), partly_frozen(numbers), Attention(numbers)

    numbers, handle = Numbers(npu_device), npu_target.module.graph_pool_handle() if pool == "given" else None
    made = graphed(layers(numbers), tuple((trainable(numbers),) for _ in range(3)), pool=handle)
    assert isinstance(made, tuple)
    model, plain = nn.Sequential(*made), nn.Sequential(*layers(Numbers()))
    check_steps(npu_target, npu_device, model, plain, lambda n: (trainable(n),), 6)
    if handle:
        assert tuple(handle) in {tuple(each["segment_pool_id"]) for each in npu_target.module.memory_snapshot()}


@standard
@pytest.mark.parametrize("calls", [1, 3, 11])
def test_number_of_warm_up_calls(npu_device: torch.device, graphed: Graphed, calls: int) -> None:
    seen = []

    def square(x: Tensor) -> Tensor:
        seen.append(x)
        return x * x

    graphed(square, (trainable(Numbers(npu_device)),), num_warmup_iters=calls)
    assert len(seen) == calls + 1


@standard
def test_unused_input(npu_target: Target, npu_device: torch.device, graphed: Graphed) -> None:
    def function(unused: Tensor, x: Tensor) -> Tensor:
        return x * x

    arguments = FORMS["function"][1]
    with pytest.raises(RuntimeError, match="not have been used"):
        graphed(function, arguments(Numbers(npu_device)))
    allowed = graphed(function, arguments(Numbers(npu_device)), allow_unused_input=True)
    check_steps(npu_target, npu_device, allowed, function, arguments, 2)


@standard
def test_an_optimizer_changes_the_graphs_weights(npu_device: torch.device, graphed: Graphed) -> None:
    def train(device: torch.device, wrap: Graphed) -> Any:
        numbers = Numbers(device)
        model, outputs = wrap(numbers.linear(), (numbers(),)), []
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for _ in range(3):
            optimizer.zero_grad()
            outputs.append(on_host(output := model(numbers())))
            output.sum().backward()
            optimizer.step()
        return outputs, model.state_dict()

    require_equal(train(npu_device, graphed), train(CPU, lambda model, sample: model), "training")


class ScaledInTraining(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * (2 if self.training else 3)


@standard
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_the_other_mode_runs_the_original(
    npu_target: Target, npu_device: torch.device, graphed: Graphed, training: bool
) -> None:
    arguments = FORMS["module"][1]
    module = graphed(ScaledInTraining().train(training), arguments(Numbers(npu_device)))
    for mode in (training, not training, training):
        plain = ScaledInTraining().train(mode)
        check_steps(npu_target, npu_device, module.train(mode), plain, arguments, 2 if mode == training else 0)


@standard
@pytest.mark.parametrize("hook", ["forward_hook", "forward_pre_hook", "full_backward_hook"])
def test_hooks_only_afterwards(npu_device: torch.device, graphed: Graphed, hook: str) -> None:
    numbers, calls = Numbers(npu_device), []
    layer = numbers.linear()
    register = getattr(layer, f"register_{hook}")
    with register(lambda *arguments: None), pytest.raises(RuntimeError, match="hooks"):
        graphed(layer, (trainable(numbers),))
    assert graphed(layer, (trainable(numbers),)) is layer
    register(lambda *arguments: calls.append(hook))
    layer(trainable(numbers)).sum().backward()
    assert calls == [hook]


@standard
def test_a_trainable_buffer_is_refused(npu_device: torch.device, graphed: Graphed) -> None:
    numbers = Numbers(npu_device)
    layer = numbers.linear()
    layer.register_buffer("extra", trainable(numbers))
    with pytest.raises((RuntimeError, AssertionError), match="buffers"):
        graphed(layer, (numbers(),))


@standard
def test_an_argument_that_is_no_tensor_is_refused(npu_device: torch.device, graphed: Graphed) -> None:
    with pytest.raises((RuntimeError, AssertionError), match="only Tensors"):
        graphed(torch.mul, (Numbers(npu_device)(), 2))


@standard
def test_autocast_only_without_its_cache(npu_target: Target, npu_device: torch.device, graphed: Graphed) -> None:
    """A cached cast of a weight would stay in the graph after the weight has changed."""
    numbers = Numbers(npu_device)
    layer = numbers.linear()
    with torch.autocast(npu_device.type, torch.float16), pytest.raises(RuntimeError, match="cache_enabled=False"):
        graphed(layer, (numbers(),))
    with torch.autocast(npu_device.type, torch.float16, cache_enabled=False):
        graphed(layer, (numbers(),))
    layer.weight.detach().copy_(numbers(WIDTH, WIDTH))
    x = numbers()
    require_equal(layer(x), (x @ layer.weight.t() + layer.bias).half(), "the output")


@standard
@pytest.mark.parametrize("layout", ["BNSD", "BSND"])
def test_fused_attention(npu_target: Target, npu_device: torch.device, graphed: Graphed, layout: str) -> None:
    """torch_npu treats attention specially in a capture. Equal keys make each output the exact mean of the values."""

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (x if layout == "BNSD" else x.transpose(1, 2) for x in (query, key, value))
        return nn.functional.scaled_dot_product_attention(query, key, value)

    def arguments(numbers: Numbers) -> tuple[Tensor, ...]:
        query, value = (numbers(1, 16, 16, 64, dtype=torch.float16) for _ in range(2))
        return query, torch.zeros_like(query), value.requires_grad_()

    check_steps(npu_target, npu_device, graphed(attend, arguments(Numbers(npu_device))), attend, arguments, 2)
