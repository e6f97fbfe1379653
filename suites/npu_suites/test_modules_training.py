"""Modules over their life: moved to the device, trained, and called with other weights."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
from torch import Tensor, nn

from npu_conformance import Case, Checker
from npu_conformance.dtypes import FLOATS
from npu_suites.helpers.levels import names, standard
from npu_suites.helpers.training import NETWORKS, OPTIMIZERS, check_training, loss_of

pytestmark = pytest.mark.modules

# The recurrent ones keep a second list of their weights, which can go stale.
LAYERS: dict[str, Callable[[], nn.Module]] = {
    "LSTM": partial(nn.LSTM, 16, 16),
    "LSTM_deep_bidirectional": partial(nn.LSTM, 16, 16, num_layers=2, bidirectional=True),
    "GRU": partial(nn.GRU, 16, 16),
    "RNN": partial(nn.RNN, 16, 16),
    "Linear": partial(nn.Linear, 16, 16),
    "Conv1d": partial(nn.Conv1d, 3, 4, 3),
}


@pytest.mark.parametrize("optimizer", names(OPTIMIZERS, smoke={"adamw"}))
@pytest.mark.parametrize("network", ["transformer", "convolutional"])
def test_training(npu_checker: Checker, network: str, optimizer: str) -> None:
    """Forward, backward and the optimizer's step. The second step uses the optimizer's state."""
    check_training(npu_checker, network, optimizer)


@standard
@pytest.mark.parametrize("network", ["transformer", "convolutional"])
@pytest.mark.npu_dtypes(*FLOATS)
def test_forward_and_backward(npu_checker: Checker, network: str, npu_dtype: torch.dtype) -> None:
    module, (inputs, labels) = NETWORKS[network]()
    inputs = inputs.to(npu_dtype) if inputs.is_floating_point() else inputs
    npu_checker.check([Case(network, loss_of, (module.to(npu_dtype), inputs, labels))])


@pytest.mark.parametrize("layer", names(LAYERS, smoke={"LSTM"}))
@pytest.mark.npu_dtypes("float32", "float16")  # the fused layers of some chips compute in float16 alone
def test_lent_weights_are_given_back(npu_checker: Checker, layer: str, npu_dtype: torch.dtype) -> None:
    """functional_call uses the weights that it is given, and the next ordinary call the module's own."""

    def lend(module: nn.Module, lender: nn.Module, x: Tensor) -> dict[str, Any]:
        lent = {name: weight.clone() for name, weight in lender.named_parameters()}  # no longer Parameters
        return {"before": module(x), "lent": torch.func.functional_call(module, lent, (x,)), "after": module(x)}

    def never_lend(module: nn.Module, lender: nn.Module, x: Tensor) -> dict[str, Any]:
        return {"before": module(x), "lent": lender(x), "after": module(x)}

    arguments = tuple(each.to(npu_dtype) for each in (LAYERS[layer](), LAYERS[layer](), torch.randn(5, 3, 16)))
    npu_checker.check([Case(layer, lend, arguments, reference=never_lend)])


@standard
@pytest.mark.parametrize("assign", [False, True], ids=["copied", "assigned"])
@pytest.mark.parametrize("layer", LAYERS)
def test_loaded_weights_take_effect(npu_checker: Checker, layer: str, assign: bool) -> None:
    """After a module has run, and so has had the chance to keep something of its old weights."""

    def load(module: nn.Module, source: nn.Module, x: Tensor) -> Any:
        module = copy.deepcopy(module)
        module(x)
        module.load_state_dict(source.state_dict(), assign=assign)
        return module(x)

    arguments = LAYERS[layer](), LAYERS[layer](), torch.randn(5, 3, 16)
    with torch.no_grad():
        npu_checker.check([Case(layer, load, arguments, reference=lambda module, source, x: source(x))])


@standard
@pytest.mark.parametrize("layer", LAYERS)
def test_moving_to_the_device(npu_checker: Checker, layer: str) -> None:
    """torch_npu replaces Module.to, to convert weights to its own formats."""
    module = LAYERS[layer]().requires_grad_(False)

    def moved(x: Tensor) -> Any:
        return copy.deepcopy(module).to(x.device, x.dtype)(x)

    npu_checker.check([Case(layer, moved, (torch.randn(5, 3, 16),), outputs_on_device=True)])
