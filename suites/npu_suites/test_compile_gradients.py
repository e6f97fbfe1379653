"""Compiled code follows the user's rules for gradients: `autograd.Function`, `torch.func`, checkpoints and hooks."""

from functools import partial
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, func
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from npu_conformance import Compare, recomputing_activations
from npu_suites.helpers.compiled_training.functions import InPlace, Reversed, SharedGradient, Surrogate, ThreeOutputs
from npu_suites.helpers.compiled_training.steps import CheckSteps
from npu_suites.helpers.compiled_training.steps import check_steps as check_steps
from npu_suites.helpers.compiling import Compile, by_name
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.compile, standard]


def operands(requires_grad: bool = True) -> tuple[Tensor, Tensor]:
    return torch.randn(5, 12, requires_grad=requires_grad), torch.randn(12, requires_grad=requires_grad)


# Rules that the user wrote


def returns_a_view(x: Tensor, weight: Tensor) -> Tensor:
    return Reversed.apply(x * weight, 0.5) * Reversed.apply(x, 3.0)


def saves_its_output(x: Tensor, weight: Tensor) -> Tensor:
    return Surrogate.apply(Surrogate.apply(x) * weight)


def some_outputs_and_inputs(x: Tensor, weight: Tensor) -> Tensor:
    first, _, statistic = ThreeOutputs.apply(x, weight)
    return first * statistic + ThreeOutputs.apply(x.detach(), weight)[1]


def one_gradient_for_two_inputs(x: Tensor, weight: Tensor) -> Tensor:
    return SharedGradient.apply(x, weight) + x


def writes_in_place(x: Tensor, weight: Tensor) -> Tensor:
    product = x * weight
    InPlace.apply(product)
    return product + x


def hook_on_an_intermediate(x: Tensor, weight: Tensor) -> Tensor:
    product = x * weight
    product.register_hook(lambda gradient: gradient * 3 + 1)
    return product.tanh() + x


def parts_without_gradient(x: Tensor, weight: Tensor) -> Tensor:
    with torch.no_grad():
        scale = x * weight
    return x * scale + (weight * x - x).detach() + weight


RULES = by_name(
    *(returns_a_view, saves_its_output, some_outputs_and_inputs, one_gradient_for_two_inputs, writes_in_place),
    *(hook_on_an_intermediate, parts_without_gradient),
)


@pytest.mark.parametrize("program", RULES)
def test_custom_gradient(npu_compare: Compare, program: str) -> None:
    """Dynamo may run a part eagerly, but must not replace a rule with the derivative of the forward pass."""
    npu_compare(RULES[program], *operands())


# torch.func


def energy(x: Tensor, weight: Tensor) -> Tensor:
    return (x * weight).tanh().sum()


def surrogate_energy(x: Tensor, weight: Tensor) -> Tensor:
    return (Surrogate.apply(x) * weight).sum()


def gradient_and_value(x: Tensor, weight: Tensor) -> Any:
    return func.grad_and_value(energy, argnums=(0, 1))(x, weight)


def gradient_of_each_sample(x: Tensor, weight: Tensor) -> Any:
    return func.vmap(func.grad(energy, argnums=1), in_dims=(0, None))(x, weight)


def mapped_over_columns(x: Tensor, weight: Tensor) -> Any:
    return func.vmap(lambda column, factor: column * factor - column.sum(), in_dims=(1, 0), out_dims=1)(x, weight)


def forward_mode(x: Tensor, weight: Tensor) -> Any:
    return func.jvp(lambda v: (v * weight).sigmoid(), (x,), (x + 1,))


def jacobian(x: Tensor, weight: Tensor) -> Any:
    return func.jacrev(lambda v: (x * v).tanh().sum(-1))(weight)


def second_derivative(x: Tensor, weight: Tensor) -> Any:
    return func.grad(lambda v: (func.grad(energy)(x, v) * x).sum())(weight)


def grad_of_a_function(x: Tensor, weight: Tensor) -> Any:
    return func.grad(surrogate_energy)(x, weight)


def vjp_of_a_function(x: Tensor, weight: Tensor) -> Any:
    output, pull_back, *_ = func.vjp(Surrogate.apply, x * weight)
    return output, pull_back(x)


TRANSFORMS = by_name(
    *(gradient_and_value, gradient_of_each_sample, mapped_over_columns, forward_mode, jacobian, second_derivative),
    *(grad_of_a_function, vjp_of_a_function),
)


@pytest.mark.parametrize("program", TRANSFORMS)
def test_function_transform(npu_compare: Compare, program: str) -> None:
    npu_compare(TRANSFORMS[program], *operands(requires_grad=False))


# Activation checkpoints


def block(x: Tensor, weight: Tensor) -> Tensor:
    hidden = F.silu(x * weight)
    return (hidden @ x.t()).tanh() @ hidden


def nested(x: Tensor, weight: Tensor) -> Tensor:
    return checkpoint(lambda v: checkpoint(block, v, weight, use_reentrant=False) * v, x, use_reentrant=False)


def reentrant(x: Tensor, weight: Tensor) -> Tensor:
    return checkpoint(block, x, weight, use_reentrant=True) * x


_SAVING_PRODUCTS = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])


def selective(x: Tensor, weight: Tensor) -> Tensor:
    return checkpoint(block, x, weight, use_reentrant=False, context_fn=_SAVING_PRODUCTS) * x


def around_a_function(x: Tensor, weight: Tensor) -> Tensor:
    return checkpoint(saves_its_output, x, weight, use_reentrant=False) * x


CHECKPOINTS = by_name(nested, reentrant, selective, around_a_function)


def backward_once(program: Any, compile: Compile, x: Tensor, weight: Tensor) -> Tensor:
    """With `backward`, because a reentrant checkpoint refuses `autograd.grad`."""
    output = compile(program)(x, weight)
    output.backward(x.detach())
    return output.detach()


@pytest.mark.parametrize("program", CHECKPOINTS)
def test_checkpoint(check_steps: CheckSteps, program: str) -> None:
    plain = {
        "nested": lambda x, weight: block(x, weight) * x,
        "around_a_function": lambda x, weight: saves_its_output(x, weight) * x,
    }
    reference = partial(backward_once, plain.get(program, plain["nested"]))
    check_steps(partial(backward_once, CHECKPOINTS[program]), *operands(), reference=reference)


def test_recomputing_every_activation(npu_compare: Compare) -> None:
    with recomputing_activations():
        npu_compare.using(fullgraph=True)(block, *operands())


# Uses of one compiled backward pass


def gate(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    opened = (x * weight).sigmoid()
    return opened * x, opened.sum(0)


def two_forward_passes_first(compile: Compile, x: Tensor, weight: Tensor) -> Any:
    compiled = compile(gate, fullgraph=True)
    outputs = [compiled(x * scale, weight)[0] for scale in (1, -2)]
    return [torch.autograd.grad(output, (x, weight), x.detach()) for output in outputs]


def retained_graph(compile: Compile, x: Tensor, weight: Tensor) -> Any:
    """Each pass gives only one of the outputs a gradient."""
    outputs = compile(gate, fullgraph=True)(x, weight)
    return [torch.autograd.grad(output.sum(), (x, weight), retain_graph=True) for output in outputs]


def layouts_of_the_gradient(compile: Compile, x: Tensor, weight: Tensor) -> Any:
    compiled, values = compile(gate, fullgraph=True), x.detach()
    incoming = (values, values.t().contiguous().t(), values[0].expand_as(x), values.repeat(1, 2)[:, 1::2])
    found = [torch.autograd.grad(compiled(x, weight)[0], (x, weight), each) for each in incoming]
    return [(for_x.contiguous(), for_weight) for for_x, for_weight in found], values + 0  # no layout is promised


def weight_frozen_for_a_step(compile: Compile, x: Tensor, weight: Tensor) -> Any:
    compiled, x, weight = compile(gate, fullgraph=True), x.detach().requires_grad_(), weight.detach()
    for is_trained in (True, False, True):
        compiled(x, weight.requires_grad_(is_trained))[0].sum().backward()
    return x.grad, weight.grad


USES = by_name(two_forward_passes_first, retained_graph, layouts_of_the_gradient, weight_frozen_for_a_step)


@pytest.mark.parametrize("use", USES)
def test_backward_passes(check_steps: CheckSteps, use: str) -> None:
    def steps(compile: Compile, x: Tensor, weight: Tensor) -> Any:
        return USES[use](compile, x.detach().requires_grad_(), weight.detach().requires_grad_())

    check_steps(steps, *operands(requires_grad=False))
