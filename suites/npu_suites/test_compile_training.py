"""The parts of a training step around the network: the optimizer, random masks and autocast."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, optim
from torch.utils.checkpoint import checkpoint

from npu_conformance import CheckFailed, Outcome, recomputing_activations
from npu_suites.helpers.compiled_training.steps import CheckSteps
from npu_suites.helpers.compiled_training.steps import check_steps as check_steps
from npu_suites.helpers.compiling import Compile, by_name
from npu_suites.helpers.levels import full, standard

pytestmark = [pytest.mark.compile, standard]

STEPS = 4  # a number is compiled in at the first step and made symbolic at the second, so it can be stale at the third


def require(holds: Any, problem: str) -> None:
    __tracebackhide__ = True
    if not holds:
        raise CheckFailed(Outcome.WRONG_COMPILED, problem)


# Optimizers

# A compiled step computes 1 - beta**step in float32. For the usual beta of 0.999, that loses three digits.
_ADAM: dict[str, Any] = {"eps": 1e-2, "betas": (0.5, 0.75)}
OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "SGD": partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1, foreach=False),
    "AdamW": partial(optim.AdamW, **_ADAM),
    "Adam": partial(optim.Adam, **_ADAM, amsgrad=True, maximize=True, foreach=False),
    "RMSprop": partial(optim.RMSprop, eps=1e-2, momentum=0.5, foreach=True),
    "Adagrad": partial(optim.Adagrad, eps=1e-2, lr_decay=0.5),
    "NAdam": partial(optim.NAdam, **_ADAM),
    "Adamax": partial(optim.Adamax, **_ADAM),
}


@pytest.mark.parametrize(
    "optimizer", [pytest.param(name, marks=() if name in ("SGD", "AdamW", "Adam") else full) for name in OPTIMIZERS]
)
def test_optimizer_step(check_steps: CheckSteps, optimizer: str) -> None:
    """The rate is a tensor that a schedule changes, as PyTorch advises for a compiled step."""

    def steps(compile: Compile, weights: list[Tensor], gradients: list[list[Tensor]]) -> None:
        stepper = OPTIMIZERS[optimizer](weights, lr=torch.tensor(0.25))
        step = compile(lambda: stepper.step())
        for of_this_step in gradients:
            for weight, gradient in zip(weights, of_this_step, strict=True):
                weight.grad = gradient.clone()
            step()
            stepper.param_groups[0]["lr"].mul_(0.5)
        stepper.zero_grad()

    weights, *gradients = ([torch.randn(5, 12), torch.randn(12)] for _ in range(STEPS + 1))
    check_steps(steps, weights, gradients)


def as_operand(weight: Tensor, gradient: Tensor, rate: float) -> None:
    weight.mul_(1 - rate).sub_(gradient / rate**0.5)


def as_alpha(weight: Tensor, gradient: Tensor, rate: float) -> None:
    weight.mul_(rate).add_(gradient, alpha=-rate)


def as_value(weight: Tensor, gradient: Tensor, rate: float) -> None:
    weight.addcmul_(gradient, gradient * rate, value=rate)


def as_value_and_divisor(weight: Tensor, gradient: Tensor, rate: float) -> None:
    weight.addcdiv_(gradient, gradient.abs() / rate**0.5 + 1, value=-rate)


def as_bound_and_weight(weight: Tensor, gradient: Tensor, rate: float) -> None:
    weight.lerp_((gradient * rate).clamp(max=rate), rate)


RULES = by_name(as_operand, as_alpha, as_value, as_value_and_divisor, as_bound_and_weight)


@pytest.mark.parametrize("source", ["argument", "item"])
@pytest.mark.parametrize("rule", RULES)
def test_rate_that_changes_at_each_step(check_steps: CheckSteps, rule: str, source: str) -> None:
    """The rate is a Python number, or comes from a count on the host. Operators take it in several ways."""

    def update(weight: Tensor, gradient: Tensor, count: Any) -> None:
        RULES[rule](weight, gradient, 1 / (1 + (count.item() if source == "item" else count)))

    def steps(compile: Compile, weight: Tensor, gradient: Tensor) -> None:
        step = compile(update)
        for count in range(1, STEPS + 1):
            step(weight, gradient, torch.tensor(float(count)) if source == "item" else float(count))

    check_steps(steps, torch.randn(5, 12), torch.randn(5, 12))


# Random masks. Each program multiplies its input by noise, so the gradient at an input of ones equals the output.

NOISES: dict[str, Callable[[Tensor], Tensor]] = {
    "dropout": lambda x: F.dropout(x, 0.5),
    "dropout again": lambda x: F.dropout(x, 0.5),
    "dropout in place": lambda x: F.dropout(x * 1, 0.75, inplace=True),
    "dropout of channels": lambda x: F.dropout1d(x, 0.5),
    "dropped samples": lambda x: x * x.new_empty(x.shape[0], 1, 1).bernoulli_(0.5),
    "threshold": lambda x: x * (torch.rand_like(x) < 0.5),
    "normal noise": lambda x: x * torch.randn_like(x),
}


def noisy(inputs: list[Tensor]) -> list[Tensor]:
    return [noise(x) for noise, x in zip(NOISES.values(), inputs, strict=True)]


def checkpointed(inputs: list[Tensor]) -> list[Tensor]:
    return [checkpoint(noise, x, use_reentrant=False) for noise, x in zip(NOISES.values(), inputs, strict=True)]


def ones(device: torch.device) -> list[Tensor]:
    return [torch.ones(64, 3, 8).to(device).requires_grad_() for _ in NOISES]


def equal_names(first: list[Tensor], second: Any) -> list[str]:
    return [name for name, a, b in zip(NOISES, first, second, strict=True) if torch.equal(a.cpu(), b.cpu())]


@pytest.mark.parametrize("activations", ["saved", "checkpointed", "recomputed"])
def test_backward_pass_has_the_noise_of_its_forward_pass(
    npu_compile: Compile, npu_device: torch.device, activations: str
) -> None:
    """Also when another forward pass has drawn its own noise in between."""
    compiled = npu_compile(checkpointed if activations == "checkpointed" else noisy, fullgraph=True)
    inputs = ones(npu_device)
    with recomputing_activations(activations == "recomputed"):
        for outputs in [compiled(inputs), compiled(inputs)]:
            gradients = torch.autograd.grad(outputs, inputs, [torch.ones_like(each) for each in outputs])
            wrong = sorted(NOISES.keys() - equal_names(outputs, gradients))
            require(not wrong, f"the backward pass used other noise than the forward pass for {wrong}")


def test_backward_pass_has_the_mask_of_a_transposed_input(npu_compile: Compile, npu_device: torch.device) -> None:
    x = ones(npu_device)[0]
    output = npu_compile(lambda x: F.dropout(x.transpose(0, 2), 0.5).transpose(0, 2), fullgraph=True)(x)
    [gradient] = torch.autograd.grad(output, x, torch.ones_like(output))
    require(torch.equal(output.cpu(), gradient.cpu()), "the backward pass used another mask than the forward pass")


@pytest.mark.parametrize("mode", ["training", "no_grad"])
def test_noise_is_new_unless_the_seed_is_set_again(npu_compile: Compile, npu_device: torch.device, mode: str) -> None:
    compiled, inputs = npu_compile(noisy, fullgraph=True), ones(npu_device)
    with torch.set_grad_enabled(mode == "training"):
        compiled(inputs)  # tuning a kernel may draw numbers
        torch.manual_seed(1)
        first, second = compiled(inputs), compiled(inputs)
        torch.manual_seed(1)
        again = compiled(inputs)
    require(not torch.equal(first[0].cpu(), first[1].cpu()), "two calls of dropout in one graph have the same mask")
    require(not equal_names(first, second), f"two calls drew the same noise for {equal_names(first, second)}")
    changed = sorted(NOISES.keys() - equal_names(first, again))
    require(not changed, f"the same seed gave other noise for {changed}")


# Autocast. All operands are small integers, so every result is exact, except where FINE is rounded to 16 bits.

FINE = 4097.0


def narrow_product(x: Tensor, weight: Tensor) -> Tensor:
    return (x @ weight).float() * 2


def checkpointed_product(x: Tensor, weight: Tensor) -> Tensor:
    return checkpoint(lambda v: (v @ weight) @ weight, x, use_reentrant=False).float()


def product_in_float32(x: Tensor, weight: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return (x * FINE) @ weight


def layer_in_float32_after_a_narrow_one(x: Tensor, weight: Tensor) -> Tensor:
    hidden = (x.detach() @ weight.detach()).float() + x
    with torch.autocast(x.device.type, enabled=False):
        return F.linear(hidden, weight * FINE)


MIXED = by_name(narrow_product, checkpointed_product, product_in_float32, layer_in_float32_after_a_narrow_one)


@pytest.mark.npu_dtypes("bfloat16")
@pytest.mark.parametrize("block", ["around", "inside"])
@pytest.mark.parametrize("program", MIXED)
def test_backward_pass_outside_autocast(
    npu_compile: Compile, npu_device: torch.device, npu_dtype: torch.dtype, program: str, block: str
) -> None:
    """Each backward operator runs in the dtype of its forward operator, as in eager mode."""
    operands = [torch.randint(-1, 2, shape).float() for shape in ((5, 6), (6, 6))]

    def under_autocast(function: Callable[..., Tensor], *args: Tensor) -> Tensor:
        with torch.autocast(npu_device.type, npu_dtype):
            return function(*args)

    def results(forward: Callable[..., Tensor]) -> dict[str, Tensor]:
        x, weight = (each.to(npu_device, copy=True).requires_grad_() for each in operands)
        output = forward(x, weight)
        for_x, for_weight = torch.autograd.grad(output, (x, weight), x.detach() + 1)
        return {"the output": output.detach(), "the gradient of x": for_x, "the gradient of weight": for_weight}

    eager = partial(under_autocast, MIXED[program])
    if block == "around":
        compiled = partial(under_autocast, npu_compile(MIXED[program], fullgraph=True))
    else:
        compiled = npu_compile(lambda x, weight: eager(x, weight), fullgraph=True)
    expected = results(eager)
    for name, actual in results(compiled).items():
        require(actual.dtype == expected[name].dtype, f"{name} is {actual.dtype}, not {expected[name].dtype}")
        error = (actual.cpu() - expected[name].cpu()).abs().max()
        require(error == 0, f"{name} differs from eager mode's by up to {error}; an exact match is required")
