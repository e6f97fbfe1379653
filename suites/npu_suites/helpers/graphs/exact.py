"""Sums and products of small whole numbers are exact on every device, so a replay needs no tolerance."""

from typing import Any

import torch
from torch import Tensor, nn

from npu_conformance import CPU, CheckFailed, Outcome, map_leaves

WIDTH = 8


class Numbers:
    """Makes tensors of whole numbers from 1 to 5. Two instances give the same sequence, on any two devices."""

    def __init__(self, device: torch.device = CPU) -> None:
        self.device = device
        self._generator = torch.Generator().manual_seed(torch.initial_seed())

    def __call__(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randint(1, 6, shape or (4, WIDTH), generator=self._generator).to(dtype).to(self.device)

    def linear(self) -> nn.Linear:
        layer = nn.Linear(WIDTH, WIDTH)
        layer.weight, layer.bias = nn.Parameter(self(WIDTH, WIDTH) - 3), nn.Parameter(self(WIDTH))
        return layer


def on_host(tree: Any) -> Any:
    """A copy of the values as they are now."""
    return map_leaves(lambda leaf: leaf.detach().to(CPU, copy=True) if isinstance(leaf, Tensor) else leaf, tree)


def require_equal(actual: Any, expected: Any, what: str, outcome: Outcome = Outcome.WRONG_EAGER) -> None:
    """The structure, dtypes, shapes and values of two trees of tensors."""
    __tracebackhide__ = True
    try:
        torch.testing.assert_close(on_host(actual), on_host(expected), rtol=0, atol=0)
    except (AssertionError, TypeError) as error:
        raise CheckFailed(outcome, f"{what} is wrong", filter(None, str(error).splitlines())) from None
