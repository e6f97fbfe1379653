"""`enable_shape_handling` pads or splits the inputs of compiled code, and that changes no result."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import CheckFailed, Compare, Outcome, Target, features, require_inductor
from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.graphs.exact import Numbers, require_equal
from npu_suites.helpers.levels import standard

# A fresh process, because the option patches Dynamo permanently.
pytestmark = [pytest.mark.compile, standard, pytest.mark.npu_fresh_process]

BATCH = {"type": "BATCHSIZE", "gears": [4, 8]}
ROWS = (3, 8, 13)  # padded, as it is, and split


@pytest.fixture(autouse=True)
def _needs_the_option(npu_target: Target, npu_backend: str) -> None:
    features.require(npu_target, features.SHAPE_HANDLING)
    require_inductor(npu_target, npu_backend)


def arguments(*rules: dict[str, Any]) -> dict[str, Any]:
    """With fullgraph, torch_npu ignores the option. It also writes to the rules."""
    options = {"enable_shape_handling": True, "shape_handling_configs": [dict(rule) for rule in rules]}
    return {"dynamic": False, "options": options}


def nested(batch: dict[str, Tensor], *, scale: float, shift: Tensor) -> dict[str, Any]:
    return {"rows": (batch["x"] * scale + shift, [batch["x"].sum(1)]), "scale": scale}


def test_each_form_of_rule(npu_compare: Compare) -> None:
    forms: list[tuple[list[dict[str, Any]], Callable[..., Any], Callable[[int], list[Tensor]]]] = [
        (
            [{"type": "BATCHSIZE", "min_size": 4, "max_size": 8, "policy": "TIMES", "dimensions": 0, "indices": [0]}],
            lambda x, weight: x * weight,
            lambda rows: [torch.randn(rows, 6), torch.randn(6)],
        ),
        (
            [BATCH, {"type": "SEQLEN", "gears": [16], "dimensions": [1], "value": -1e9}],
            lambda x: (x * 2).amax(1),
            lambda rows: [torch.randn(rows, rows) - 9],
        ),
        (
            [{"type": "SEQLEN", "gears": [16], "dimensions": [1, 0], "indices": [0, 1]}],
            lambda x, y: x @ y + 1,
            lambda length: [torch.randn(5, length), torch.randn(length, 7)],
        ),
    ]
    for rules, function, make in forms:
        compare = npu_compare.using(**arguments(*rules))
        for size in ROWS:
            compare(function, *make(size))


def test_nested_arguments_and_results(npu_compare: Compare) -> None:
    compare = npu_compare.using(**arguments(BATCH))
    for rows in ROWS:
        compare(nested, {"x": torch.randn(rows, 6)}, scale=2.0, shift=torch.randn(rows, 1))


@pytest.mark.parametrize("rows", [3, 13], ids=["padded", "split"])
def test_gradients(npu_compile: Compile, npu_device: torch.device, rows: int) -> None:
    """The loss has a second term, so a gradient that is lost raises no error."""
    x, weight = Numbers()(rows, 6), torch.ones(6, device=npu_device, requires_grad=True)
    compiled = npu_compile(lambda x: x * weight, **arguments(BATCH))
    (compiled(x.to(npu_device)).sum() + weight.sum()).backward()
    require_equal(weight.grad, x.sum(0) + 1, "the gradient", Outcome.WRONG_COMPILED)


def test_a_bad_rule_is_refused_by_name(npu_compile: Compile) -> None:
    wrong: dict[str, Any] = {"type": "ROWS", "gears": [2.5], "indices": 0, "max_size": "8", "value": "0", "policy": "X"}
    for name, value in wrong.items():
        with pytest.raises(CheckFailed, match=f"ValueError: .*{name}"):
            npu_compile(torch.neg, **arguments({**BATCH, name: value}))
    for rules, words in (([{}], "type"), ([BATCH] * 2, "same type"), ([BATCH] * 3, "two")):
        with pytest.raises(CheckFailed, match=f"ValueError: .*{words}"):
            npu_compile(torch.neg, **arguments(*rules))
