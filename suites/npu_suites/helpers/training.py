"""Small networks, and a check of whole training steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from npu_conformance import Case, Checker

Batch = tuple[Tensor, Tensor]
MakeOptimizer = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]

_CLASSES, _WIDTH, _TOKENS = 11, 32, 7
OPTIMIZERS: dict[str, MakeOptimizer] = {
    "sgd": partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01),
    # With the usual eps, a gradient that is zero but for rounding moves its weight by a whole step, either way.
    "adamw": partial(torch.optim.AdamW, lr=0.01, eps=1e-2),
}


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(_CLASSES, _WIDTH)
        self.positions = nn.Parameter(torch.randn(_TOKENS, _WIDTH))
        self.layer = nn.TransformerEncoderLayer(
            _WIDTH, 2, 2 * _WIDTH, dropout=0.0, activation=F.silu, batch_first=True, norm_first=True
        )
        self.head = nn.Linear(_WIDTH, _CLASSES)
        self.future = nn.Buffer(torch.ones(_TOKENS, _TOKENS, dtype=torch.bool).triu(1))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layer(self.embedding(tokens) + self.positions, self.future)).flatten(0, 1)


def perceptron() -> tuple[nn.Module, Batch]:
    network = nn.Sequential(nn.Linear(19, _WIDTH), nn.Tanh(), nn.Linear(_WIDTH, _CLASSES))
    return network, (torch.randn(6, 19), torch.randint(_CLASSES, (6,)))


def transformer() -> tuple[nn.Module, Batch]:
    return Transformer(), (torch.randint(_CLASSES, (3, _TOKENS)), torch.randint(_CLASSES, (3 * _TOKENS,)))


def convolutional() -> tuple[nn.Module, Batch]:
    # Smooth throughout: at a kink such as ReLU's, one rounding error turns into a different gradient.
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.SiLU(),
        nn.AvgPool2d(2),
        nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=2),
        nn.Tanh(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, _CLASSES),
    )
    return network, (torch.randn(4, 3, 12, 12), torch.randint(_CLASSES, (4,)))


NETWORKS = {make.__name__: make for make in (perceptron, transformer, convolutional)}


def loss_of(network: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(network(inputs), labels)


def train(
    network: nn.Module, batch: Batch, *, optimizer: str, steps: int, loss_of: Callable[..., Tensor] = loss_of
) -> dict[str, Any]:
    """Each step's loss, and the last step's gradients."""
    stepper, losses = OPTIMIZERS[optimizer](network.parameters()), []
    for _ in range(steps):
        stepper.zero_grad()
        loss = loss_of(network, *batch)
        loss.backward()
        stepper.step()
        losses.append(loss.detach().clone())
    gradients = {name: weight.grad.clone() for name, weight in network.named_parameters() if weight.grad is not None}
    return {"losses": losses, "gradients": gradients}


def check_training(
    checker: Checker, network: str, optimizer: str, steps: int = 2, compiled_loss: Callable[..., Tensor] | None = None
) -> None:
    """Compare the losses, the gradients, and the weights and buffers that training leaves."""
    __tracebackhide__ = True
    eager = partial(train, optimizer=optimizer, steps=steps)
    case = Case(f"{steps} steps of {optimizer}", eager, NETWORKS[network](), outputs_on_device=True)
    checker.check_call(case, compiled_loss and partial(eager, loss_of=compiled_loss), None)
