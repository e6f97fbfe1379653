"""torch_npu's switches that change what is compiled: shape handling, the deterministic level, compatible kernels."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from npu_conformance import Compare, Target, call_fresh, features, recording, require_inductor
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.compile, standard]

GELU_FORMULAS = ("none", "tanh")


def dot_rows(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1)


@pytest.mark.npu_fresh_process  # it patches Dynamo permanently
@pytest.mark.parametrize(
    ("rule", "shapes", "gears_used"),
    [
        pytest.param(None, [(3, 35), (4, 35), (5, 35), (7, 35), (8, 35)], 2, id="default"),
        pytest.param({"type": "BATCHSIZE", "gears": [4, 16]}, [(2, 35), (5, 35), (9, 35), (35, 35)], 2, id="batch"),
        pytest.param({"type": "SEQLEN", "gears": [32, 64]}, [(3, 7), (3, 32), (3, 33), (3, 50)], 2, id="sequence"),
    ],
)
def test_shape_handling(
    npu_target: Target,
    npu_backend: str,
    npu_compare: Compare,
    rule: dict[str, Any] | None,
    shapes: list[tuple[int, int]],
    gears_used: int,
) -> None:
    """Each gear compiles once. A batch is padded or split, and put together again. A sequence only gains zeros."""
    features.require(npu_target, features.SHAPE_HANDLING)
    require_inductor(npu_target, npu_backend)
    options = {"enable_shape_handling": True, "shape_handling_configs": [dict(rule)] if rule else []}
    compare = npu_compare.using(dynamic=False, options=options)  # with fullgraph, torch_npu ignores the option
    with recording() as record:
        for shape in shapes:
            compare(dot_rows, torch.randn(shape), torch.randn(shape))
    assert record.graphs == gears_used


@pytest.mark.npu_fresh_process  # torch_npu asks not to mix its levels with torch.use_deterministic_algorithms
@pytest.mark.filterwarnings("ignore:.*set_deterministic_level")
def test_changing_the_deterministic_level(npu_target: Target, npu_backend: str, npu_compare: Compare) -> None:
    """Results stay right. ascendc generates other code for each level, so it must compile once for each."""
    features.require(npu_target, features.DETERMINISTIC_LEVELS)
    compiles = []
    for level in (0, 1, 2, 1, 0):
        npu_target.module.set_deterministic_level(level)
        with recording() as record:
            npu_compare(dot_rows, torch.randn(9, 515), torch.randn(9, 515))
        compiles.append(record.graphs)
    if npu_backend == "ascendc" and features.has(npu_target, features.DETERMINISTIC_GUARD):
        assert compiles == [1, 1, 1, 0, 0]


def nearest_formulas(gelu: Callable[..., Tensor], approximate: str, device: str) -> dict[str, str]:
    """Which formula the values follow, and which the gradients. They lie up to 5e-4 apart."""

    def run(function: Callable[..., Tensor], x: Tensor, formula: str) -> dict[str, Tensor]:
        y = function(x.requires_grad_(), approximate=formula)
        (slope,) = torch.autograd.grad(y, x, torch.ones_like(y))
        return {"values": y.detach().cpu().double(), "gradients": slope.cpu().double()}

    points = torch.linspace(-4, 4, 257)
    exact = {formula: run(F.gelu, points.double(), formula) for formula in GELU_FORMULAS}
    return {
        part: min(exact, key=lambda formula: (seen - exact[formula][part]).norm().item())
        for part, seen in run(gelu, points.to(device), approximate).items()
    }


def gelu_formulas(device: str, arguments: dict[str, Any]) -> dict[str, Any]:
    def gelu(x: Tensor, approximate: str) -> Tensor:
        return F.gelu(x, approximate=approximate)

    with recording() as record:
        sides = {
            side: {approximate: nearest_formulas(function, approximate, device) for approximate in GELU_FORMULAS}
            for side, function in (("eager", gelu), ("compiled", torch.compile(gelu, **arguments)))
        }
    return {**sides, "graphs": record.graphs}


@pytest.mark.parametrize("compatible", [None, "0", "1"], ids=["as_set", "native", "compatible"])
def test_gelu_keeps_its_formula(
    npu_target: Target, npu_device: torch.device, npu_backend: str, compatible: str | None
) -> None:
    """Whichever formula eager gelu and its backward use, compiled code uses the same."""
    if npu_backend == "none":
        pytest.skip("--npu-backend=none runs eager checks only")
    if npu_target.name == "emulator" and compatible != "1":
        pytest.skip("the emulator cannot tell which formula CANN's own gelu kernel uses")
    given = str(npu_device), npu_target.compile_arguments(npu_backend, {"fullgraph": True})
    if compatible is None:
        torch.compiler.reset()
        seen = gelu_formulas(*given)
    else:
        features.require(npu_target, features.COMPATIBLE_KERNELS)
        seen = call_fresh(npu_target, gelu_formulas, *given, environment={"TORCH_NPU_USE_COMPATIBLE_IMPL": compatible})
    assert seen["graphs"] == len(GELU_FORMULAS)
    assert seen["compiled"] == seen["eager"]
