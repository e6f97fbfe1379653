"""What a training step calls after the backward pass: optimizers, gradient clipping and loss scaling."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
from torch import Tensor, nn

from npu_conformance import Case, Checker, Target
from npu_conformance.operators import OptimizerForm, all_optimizers
from npu_suites.helpers.cards import accelerator_module
from npu_suites.helpers.levels import parametrize_with_dtype, standard
from pytest_npu import npu_settings

pytestmark = [pytest.mark.ops, standard]

_SHAPES = ((5, 7), (1031,), (), (2, 3, 4))
_SCALE, _GROWTH_INTERVAL, _RATE = 1024.0, 2, 0.125
# For each step, which gradient holds which value in its last element.
_OVERFLOWS = (None, (1, math.inf), None, None, (0, math.nan), (3, -math.inf), None)
each_form = pytest.mark.parametrize("foreach", [False, True], ids=["single", "foreach"])


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "optimizer" in metafunc.fixturenames:
        parameters = [
            pytest.param(
                each,
                getattr(torch, dtype),
                id=f"{each.name}-{each.form}-{dtype}",
                marks=pytest.mark.npu_operator(f"optim.{each.name}"),
            )
            for each in all_optimizers()
            # In float16 the usual epsilons are zero. L-BFGS stops by tolerances that are meant for float32.
            for dtype in ("float32", "bfloat16")[: 1 if each.name == "LBFGS" else 2]
            if dtype in (npu_settings(metafunc.config).dtypes or (dtype,))
        ]
        parametrize_with_dtype(metafunc, "optimizer", parameters)


def test_optimizer(npu_checker: Checker, optimizer: OptimizerForm, npu_dtype: torch.dtype) -> None:
    """The weights and the optimizer's state are right after several steps, for each set of options in optim_db."""
    npu_checker.check(optimizer.cases(npu_dtype))


def normal(dtype: torch.dtype) -> list[Tensor]:
    return [torch.randn(shape).to(dtype) for shape in _SHAPES]


def clipping(clip: Callable[..., Any], gradients: list[Tensor], *args: float, foreach: bool) -> Any:
    """Changes the gradients in place."""
    weights = [torch.zeros_like(each) for each in gradients]
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient
    return clip(weights, *args, foreach=foreach)


@each_form
@pytest.mark.npu_operator("clip_grad_norm_")
def test_clip_grad_norm(npu_checker: Checker, foreach: bool, npu_dtype: torch.dtype) -> None:
    """For limits that do and do not clip, and for an overflow, which the returned norm must show."""
    clip = partial(clipping, nn.utils.clip_grad_norm_, foreach=foreach)
    overflowed = normal(npu_dtype)
    overflowed[1][-1] = math.inf
    kinds = {
        "one dtype": normal(npu_dtype),
        "one tensor": normal(npu_dtype)[:1],
        "two dtypes": [*normal(npu_dtype), *normal(torch.float32)],
        "an overflow": overflowed,
    }
    npu_checker.check(
        [
            Case(f"{kind}, max_norm={limit}, norm_type={order}", clip, (gradients, limit, order))
            for kind, gradients in kinds.items()
            for limit, order in ((1.0, 2.0), (1e4, 2.0), (0.5, 1.0), (0.5, math.inf))
        ]
    )


@each_form
@pytest.mark.npu_operator("clip_grad_value_")
def test_clip_grad_value(npu_checker: Checker, foreach: bool, npu_dtype: torch.dtype) -> None:
    clip = partial(clipping, nn.utils.clip_grad_value_, foreach=foreach)
    npu_checker.check([Case(f"clip_value={limit}", clip, (normal(npu_dtype), limit)) for limit in (0.5, 1, 0)])


def scaled_steps(make_scaler: Any, options: dict[str, bool], weights: list[Tensor], steps: list[list[Tensor]]) -> Any:
    scaler = make_scaler(init_scale=_SCALE, growth_interval=_GROWTH_INTERVAL)
    trained = [each.clone().requires_grad_() for each in weights]
    optimizer, scales = torch.optim.SGD(trained, _RATE, **options), []
    for gradients in steps:
        optimizer.zero_grad()
        scaler.scale(sum((each * gradient).sum() for each, gradient in zip(trained, gradients, strict=True))).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return {"weights": [each.detach() for each in trained], "scales": scales}


def scaled_steps_by_definition(weights: list[Tensor], steps: list[list[Tensor]]) -> Any:
    scales, good_steps = [_SCALE], 0
    for gradients in steps:
        is_finite = all(each.isfinite().all() for each in gradients)
        if is_finite:
            weights = [each - _RATE * gradient for each, gradient in zip(weights, gradients, strict=True)]
        good_steps = good_steps + 1 if is_finite else 0
        scales.append(scales[-1] * (0.5 if not is_finite else 1 if good_steps % _GROWTH_INTERVAL else 2))
    return {"weights": weights, "scales": scales[1:]}


@pytest.mark.npu_operator("GradScaler")
@pytest.mark.parametrize("form", ["foreach", "fused"])
@pytest.mark.parametrize("module", ["torch.amp", "device.amp"])
def test_grad_scaler(
    npu_checker: Checker, npu_target: Target, npu_device: torch.device, module: str, form: str
) -> None:
    """A step with an infinity or a NaN is left out and halves the scale. Good steps are unscaled, and double it."""
    make_scaler: Any = partial(torch.amp.GradScaler, npu_device.type)
    if module == "device.amp":
        make_scaler = getattr(getattr(accelerator_module(npu_target), "amp", None), "GradScaler", None)
    if make_scaler is None:
        pytest.skip(f"torch.{npu_device.type} has no GradScaler of its own")
    steps = [normal(torch.float32) for _ in _OVERFLOWS]
    for gradients, overflow in zip(steps, _OVERFLOWS, strict=True):
        if overflow:
            gradients[overflow[0]].view(-1)[-1] = overflow[1]
    run = partial(scaled_steps, make_scaler, {form: True})
    arguments = normal(torch.float32), steps
    npu_checker.check([Case(f"{len(steps)} steps", run, arguments, reference=scaled_steps_by_definition)])
