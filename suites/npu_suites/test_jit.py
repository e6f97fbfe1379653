"""TorchScript forms the same autodiff subgraphs on the device as on the CPU, and computes the right values there."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import Case, Checker, require_same_values, torchscript
from npu_conformance.dtypes import FLOATS
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.jit, pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")]


def chain(x: Tensor, y: Tensor) -> Tensor:
    return torch.tanh(x * y) * x


def side_by_side(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return torch.sigmoid(x) * x, torch.tanh(y) * y


def split_by_an_operator(x: Tensor, y: Tensor) -> Tensor:
    """TorchScript has no formula for the gradient of `flip`."""
    return torch.sigmoid(torch.flip(torch.tanh(x * y), [0])) + y


def split_by_a_factory(x: Tensor, y: Tensor) -> Tensor:
    product = torch.tanh(x * y)
    ones = torch.ones([product.size(0), 1], dtype=x.dtype, device=x.device)
    return torch.sigmoid(product + ones)


def split_by_a_write(x: Tensor, y: Tensor) -> Tensor:
    product = x * y * x
    product.add_(1)
    return torch.tanh(torch.sigmoid(product))


def in_a_branch(x: Tensor, y: Tensor) -> Tensor:
    if x.size(0) > 1:
        return torch.tanh(x * y)
    return y


def gated_cell(x: Tensor, y: Tensor) -> Tensor:
    gate, update = torch.mm(x, y.t()).chunk(2, 1)
    return torch.sigmoid(gate) * torch.tanh(update)


def broadcasting(x: Tensor, y: Tensor) -> Tensor:
    return torch.sigmoid(x * y[0]) + y[:, :1]


SUBGRAPHS: dict[Callable[..., Any], list[list[str]]] = {
    chain: [["mul", "tanh"]],
    side_by_side: [["mul", "sigmoid"], ["mul", "tanh"]],
    split_by_an_operator: [["add", "sigmoid"], ["mul", "tanh"]],
    split_by_a_factory: [["add", "sigmoid"], ["mul", "tanh"]],
    split_by_a_write: [["mul"], ["sigmoid", "tanh"]],
    in_a_branch: [["mul", "tanh"]],
}


def each(*functions: Callable[..., Any]) -> pytest.MarkDecorator:
    """The first is in the smoke level."""
    marked = [pytest.param(one, id=one.__name__, marks=standard if at else ()) for at, one in enumerate(functions)]
    return pytest.mark.parametrize("function", marked)


def operands(dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu") -> tuple[Tensor, ...]:
    """Small, because TorchScript's gradient of tanh is 1 - y * y, which cancels where tanh saturates."""
    return tuple((torch.rand(4, 6) - 0.5).to(device, dtype).requires_grad_() for _ in range(2))


@pytest.fixture
def no_inlining() -> Iterator[None]:
    with torchscript.autodiff_subgraphs_kept():
        yield


def check_every_plan(checker: Checker, function: Callable[..., Any], dtype: torch.dtype) -> None:
    """The profiling calls and the optimised ones, forward and backward."""
    scripted = torchscript.script(function)
    calls = range(1, 2 * torchscript.CALLS_UNTIL_OPTIMISED)
    checker.check(
        [Case(f"call {n}", scripted, operands(dtype), reference=function, outputs_on_device=True) for n in calls]
    )


@pytest.mark.parametrize("function", SUBGRAPHS, ids=lambda function: function.__name__)
def test_autodiff_subgraphs(npu_device: torch.device, no_inlining: None, function: Callable[..., Any]) -> None:
    """Differentiable operators merge with those that feed them, and never across one that is not differentiable."""
    found = torchscript.autodiff_subgraphs(torchscript.script(function), *operands(device=npu_device))
    assert found == SUBGRAPHS[function]


def test_no_subgraph_without_gradients(npu_device: torch.device, no_inlining: None) -> None:
    constants = [operand.detach() for operand in operands(device=npu_device)]
    assert torchscript.autodiff_subgraphs(torchscript.script(chain), *constants) == []


@each(*SUBGRAPHS, gated_cell, broadcasting)
@pytest.mark.npu_dtypes(*FLOATS)
def test_symbolic_gradients(
    npu_checker: Checker, npu_dtype: torch.dtype, no_inlining: None, function: Callable[..., Any]
) -> None:
    """With inlining off, gradients come from TorchScript's own formulas."""
    check_every_plan(npu_checker, function, npu_dtype)


@standard
@pytest.mark.parametrize("function", [*SUBGRAPHS, gated_cell, broadcasting], ids=lambda function: function.__name__)
@pytest.mark.npu_dtypes(*FLOATS)
def test_default_executor(npu_checker: Checker, npu_dtype: torch.dtype, function: Callable[..., Any]) -> None:
    check_every_plan(npu_checker, function, npu_dtype)


def factories(x: Tensor) -> dict[str, Tensor]:
    return {
        "zeros": torch.zeros([2, 3], device=x.device),
        "ones": torch.ones(x.size(), device=x.device),
        "full": torch.full([2], 1.5, device=x.device),
        "arange": torch.arange(3, device=x.device),
        "eye": torch.eye(2, device=x.device),
        "tensor": torch.tensor([1.0, 2.0], device=x.device),
        "zeros_like": torch.zeros_like(x),
        "new_ones": x.new_ones([2]),
        "to": torch.ones([2]).to(x.device),
    }


def check_factories(devices: list[torch.device]) -> None:
    """One scripted function serves each device in turn, which shows a device that was stored in its plan."""
    scripted, expected = torchscript.script(factories), factories(torch.ones(2))
    for device in devices:
        for _ in range(torchscript.CALLS_UNTIL_OPTIMISED):
            made = scripted(torch.ones(2, device=device))
            assert {name: tensor.device for name, tensor in made.items()} == dict.fromkeys(expected, device)
            for name, tensor in made.items():
                require_same_values(tensor, expected[name], name)


def test_factories_follow_their_input(npu_device: torch.device, no_inlining: None) -> None:
    check_factories([npu_device, torch.device("cpu"), npu_device])


@standard
@pytest.mark.npu_cards(2)
def test_factories_follow_their_input_to_another_card(npu_devices: list[torch.device], no_inlining: None) -> None:
    check_factories(npu_devices)


@standard
@pytest.mark.parametrize("map_location", ["none", "cpu", "card"])
def test_saved_module(npu_device: torch.device, map_location: str) -> None:
    """A scripted module comes back from `torch.jit.save` with its weights where they belong, and runs there."""
    module = torch.nn.Sequential(torch.nn.Linear(6, 3), torch.nn.Tanh()).requires_grad_(False)
    x = torch.randn(4, 6)
    expected, weight = module(x), module.state_dict()["0.weight"].clone()
    buffer = io.BytesIO()
    torch.jit.save(torchscript.script(module.to("cpu" if map_location == "card" else npu_device)), buffer)
    location = {"none": None, "cpu": torch.device("cpu"), "card": npu_device}[map_location]
    loaded = torch.jit.load(io.BytesIO(buffer.getvalue()), location)
    assert {parameter.device for parameter in loaded.parameters()} == {location or npu_device}
    require_same_values(loaded.state_dict()["0.weight"], weight, "the weight")
    # Loosely: a card may multiply in a shorter format, and the ops suite judges that.
    torch.testing.assert_close(loaded(x.to(location or npu_device)).cpu(), expected, rtol=0, atol=1e-2)
