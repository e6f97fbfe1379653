"""Compiled code reads state before it writes, where the source does: buffers, and custom operators that write."""

from functools import partial
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from npu_conformance import Compare
from npu_suites.helpers.compiled_training.steps import CheckSteps
from npu_suites.helpers.compiled_training.steps import check_steps as check_steps
from npu_suites.helpers.compiled_training.writers import CUSTOM, PLAIN
from npu_suites.helpers.compiling import Compile, by_name
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.compile, standard]

ROWS, WIDTH, STEPS = 4, 12, 3


class State(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH))
        self.mean: Tensor = nn.Buffer(torch.randn(WIDTH))
        self.previous: Tensor = nn.Buffer(torch.randn(WIDTH))
        self.queue = nn.Buffer(torch.randn(2 * ROWS, WIDTH))
        self.position = nn.Buffer(torch.zeros((), dtype=torch.int64))


def moving_average(state: State, x: Tensor) -> Tensor:
    output = (x - state.mean) * state.weight
    state.mean.lerp_(x.detach().mean(0), 0.25)
    return output + state.mean


def old_value_in_the_gradient(state: State, x: Tensor) -> Tensor:
    """The backward pass needs the buffer as it was before the write."""
    output = x * state.weight * state.mean.clone()
    state.mean.mul_(-2)
    return output


def old_value_in_a_cheap_activation(state: State, x: Tensor) -> Tensor:
    """The compiler may want to compute the sum again in the backward pass, when the buffer has changed."""
    output = x * state.weight * (state.mean + 1)
    state.mean.add_(x.detach()[0])
    return output


def one_buffer_into_another(state: State, x: Tensor) -> Tensor:
    output = x * state.weight + state.previous
    state.previous.copy_(state.mean)
    state.mean.copy_(x.detach().sum(0))
    return output


def replaced_attribute(state: State, x: Tensor) -> Tensor:
    state.previous, state.mean = state.mean, state.mean * 0.5 + x.detach()[1]
    return x * state.weight * state.previous


def ring_buffer(state: State, x: Tensor) -> Tensor:
    output = (x * state.weight) @ state.queue.clone().t()
    state.queue.index_copy_(0, state.position + torch.arange(ROWS, device=x.device), x.detach())
    state.position.add_(ROWS).remainder_(2 * ROWS)
    return output


def shared_batch_norm(state: State, x: Tensor) -> Tensor:
    """Both calls update the same statistics."""
    first, second = (F.batch_norm(each, state.mean, state.previous, state.weight, training=True) for each in (x, x * x))
    return first + second


UPDATES = by_name(
    *(moving_average, old_value_in_the_gradient, old_value_in_a_cheap_activation, one_buffer_into_another),
    *(replaced_attribute, ring_buffer, shared_batch_norm),
)


@pytest.mark.parametrize("mode", ["training", "no_grad"])
@pytest.mark.parametrize("update", UPDATES)
def test_buffer_is_read_and_then_updated(check_steps: CheckSteps, update: str, mode: str) -> None:
    def steps(compile: Compile, state: State, batches: list[Tensor]) -> Any:
        forward, results = compile(UPDATES[update], fullgraph=True), []
        for x in batches:
            with torch.set_grad_enabled(mode == "training"):
                output = forward(state, x)
            if output.requires_grad:
                output.backward(output.detach())
            results.append(output.detach())
        return results

    check_steps(steps, State(), [torch.randn(ROWS, WIDTH) for _ in range(STEPS)])


def test_switching_between_training_and_evaluation(check_steps: CheckSteps) -> None:
    """Evaluation uses the newest statistics, and changes none."""

    def steps(compile: Compile, layer: nn.Module, batches: list[Tensor]) -> Any:
        forward = compile(lambda x: layer(x).tanh(), fullgraph=True)
        with torch.no_grad():
            return [layer.train(number % 2 == 0) and forward(x) for number, x in enumerate(batches)]

    check_steps(steps, nn.BatchNorm1d(WIDTH), [torch.randn(ROWS, WIDTH) for _ in range(4)])


# Custom operators. Each program gets either these or the plain functions.


def input_between_reads(operators: Any, x: Tensor, y: Tensor) -> Any:
    before = x * y
    operators.accumulate(x, y)
    return before, x * y


def copy_of_an_input(operators: Any, x: Tensor, y: Tensor) -> Any:
    """The input must stay as it is."""
    copies = x.clone(), x * 1
    for each in copies:
        operators.accumulate(each, y)
    return copies


def equal_intermediates(operators: Any, x: Tensor, y: Tensor) -> Any:
    """Two tensors that start equal must not become one."""
    first, second = torch.zeros_like(x), torch.zeros_like(x)
    operators.accumulate(first, x)
    operators.accumulate(second, y)
    operators.accumulate(second, first)
    return first - 1, second + 1


def slice_of_an_intermediate(operators: Any, x: Tensor, y: Tensor) -> Any:
    total = x + y
    operators.accumulate(total[1:, 2::3], y[:-1, :4])
    return total * 2


def transposed_input(operators: Any, x: Tensor, y: Tensor) -> Any:
    operators.accumulate(x.t(), y.t() + 1)
    return x + 1


def two_views_of_one_input(operators: Any, x: Tensor, y: Tensor) -> Any:
    operators.exchange(x[0], x[2])
    return x - y


def list_and_optional(operators: Any, x: Tensor, y: Tensor) -> Any:
    product = x * y
    operators.shift_each([x, product], None, 0.5)
    operators.shift_each([product], y, 2.0)
    return product + x


def result_and_write(operators: Any, x: Tensor, y: Tensor) -> Any:
    """The calls look equal, and the result of one is not used."""
    first = operators.drain(x)
    operators.drain(x)
    return first - operators.drain(x), x + y


WRITES = by_name(
    *(input_between_reads, copy_of_an_input, equal_intermediates, slice_of_an_intermediate, transposed_input),
    *(two_views_of_one_input, list_and_optional, result_and_write),
)


@pytest.mark.parametrize("program", WRITES)
def test_custom_operator_that_writes(npu_compare: Compare, program: str) -> None:
    compare = npu_compare.using(reference=partial(WRITES[program], PLAIN), fullgraph=True)

    def with_custom_operators(x: Tensor, y: Tensor) -> Any:
        return WRITES[program](CUSTOM, x, y)

    with torch.no_grad():
        compare(with_custom_operators, torch.randn(ROWS, WIDTH), torch.randn(ROWS, WIDTH))
