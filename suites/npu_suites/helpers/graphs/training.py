"""Loops with a backward pass."""

from typing import Any

import torch
from torch import Tensor, nn

from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.graphs.exact import WIDTH, Numbers
from npu_suites.helpers.graphs.loops import PERIOD, Step, loop
from npu_suites.helpers.graphs.serving import graph_break


def _gradients(output: Tensor, numbers: Numbers, *leaves: Tensor) -> Any:
    return output, torch.autograd.grad(output, leaves, numbers(*output.shape))


@loop(trains=True)
def training(compile: Compile, numbers: Numbers) -> Step:
    layer = numbers.linear()
    model = compile(lambda x: layer(x) * x)
    return lambda number: _gradients(model(numbers()), numbers, *layer.parameters())


@loop(trains=True)
def training_across_a_graph_break(compile: Compile, numbers: Numbers) -> Step:
    layers = nn.ModuleList([numbers.linear(), numbers.linear()])

    @compile
    def model(x: Tensor) -> Tensor:
        hidden = layers[0](x)
        graph_break()
        return layers[1](hidden)

    return lambda number: _gradients(model(numbers()), numbers, *layers.parameters())


@loop(trains=True)
def training_with_dynamic_batch_sizes(compile: Compile, numbers: Numbers) -> Step:
    layer = numbers.linear()
    model = compile(layer, dynamic=True)
    return lambda number: _gradients(model(numbers((2, 7, 3)[number % PERIOD], WIDTH)), numbers, *layer.parameters())


@loop(trains=True)
def two_forward_passes_before_the_backward_pass(compile: Compile, numbers: Numbers) -> Step:
    """The second call must not overwrite what the first has saved, although no step is marked."""
    layer = numbers.linear()
    model = compile(lambda x: layer(x) * x)
    return lambda number: _gradients(model(numbers()) + model(numbers()), numbers, *layer.parameters())


@loop(trains=True, marks_steps=True)
def gradients_that_accumulate(compile: Compile, numbers: Numbers) -> Step:
    layer = numbers.linear()
    model = compile(layer)
    for parameter in layer.parameters():  # otherwise the first gradient itself is kept, in the graph's memory
        parameter.grad = torch.zeros_like(parameter)

    def step(number: int) -> Any:
        model(numbers()).backward(numbers())
        return [parameter.grad for parameter in layer.parameters()]

    return step


@loop(trains=True)
def evaluation_between_training_steps(compile: Compile, numbers: Numbers) -> Step:
    layer = numbers.linear()
    model = compile(layer)

    def step(number: int) -> Any:
        if number % PERIOD:
            return _gradients(model(numbers()), numbers, *layer.parameters())
        with torch.no_grad():
            return model(numbers())

    return step


@loop(trains=True, marks_steps=True)
def backward_pass_that_never_comes(compile: Compile, numbers: Numbers) -> Step:
    model = compile(numbers.linear())
    return lambda number: model(numbers())


@loop(trains=True)
def hook_on_the_output_of_one_step(compile: Compile, numbers: Numbers) -> Step:
    """A replay may return the same tensor object as the one before it, but not that tensor's hooks."""
    layer = numbers.linear()
    model = compile(layer)

    def step(number: int) -> Any:
        output = model(numbers())
        if number % PERIOD == 0:
            output.register_hook(lambda gradient: gradient * 2)
        return _gradients(output, numbers, *layer.parameters())

    return step


class _SquareWithBackwardOnTheCpu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return (2 * gradient.cpu()).to(gradient.device) * ctx.saved_tensors[0]


@loop(trains=True)
def backward_pass_on_the_cpu(compile: Compile, numbers: Numbers) -> Step:
    model = compile(lambda x: _SquareWithBackwardOnTheCpu.apply(x))

    def step(number: int) -> Any:
        x = numbers().requires_grad_()
        return _gradients(model(x), numbers, x)

    return step
