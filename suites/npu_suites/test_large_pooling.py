"""Adaptive pooling at sizes where a launch grid overflows. The smoke level has the narrow ones."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pytest
import torch
from torch.nn import functional

from npu_conformance import CheckFailed, Outcome
from npu_suites.helpers.large_sizes import gated, require

pytestmark = pytest.mark.large

TALL = 2**17 + 1  # two rows to a block still make more than 65,535 blocks
WIDTHS = {"narrow": 2, "wide": 32}  # the number of channels too
RELATIVE_ERROR = 2**-13  # Ascend's published bound for float32. No absolute one: a gradient here may be 1e-5


@dataclass(frozen=True)
class Pooling:
    channels: int
    source: tuple[int, int]
    result: tuple[int, int]

    @property
    def nbytes(self) -> int:
        return 4 * self.channels * max(math.prod(self.source), math.prod(self.result))


def poolings() -> Iterator[Any]:
    """A tall result makes the forward launch large, and a tall source the backward one."""
    for kind, (width, side), strides in itertools.product(("avg", "max"), WIDTHS.items(), ("contiguous", "nhwc")):
        level = "full" if width == "wide" else "smoke" if (kind, strides) == ("avg", "nhwc") else "standard"
        tall = {"result": Pooling(side, (16, 16), (TALL, side)), "source": Pooling(side, (TALL, side), (8, 2))}
        for which, pooling in tall.items():
            name, needs = f"{kind}-{width}_tall_{which}-{strides}", 8 * pooling.nbytes
            yield gated(kind, pooling, strides, name=name, level=level, card=needs, host=needs)


def require_close(what: str, found: torch.Tensor, expected: torch.Tensor) -> None:
    __tracebackhide__ = True
    require(f"the shape of {what}", found.shape, expected.shape)
    for channel in range(expected.size(1)):  # one at a time, to use less host memory
        got, wanted = found[0, channel].cpu(), expected[0, channel]
        if len(wrong := (~torch.isclose(got, wanted, rtol=RELATIVE_ERROR, atol=0)).nonzero()):
            at = tuple(wrong[0].tolist())
            summary = f"{what} is {got[at]}, not {wanted[at]}, at {(0, channel, *at)}"
            raise CheckFailed(Outcome.WRONG_EAGER, summary, [f"{len(wrong)} elements of that channel are wrong"])


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(("kind", "pooling", "strides"), list(poolings()))
def test_adaptive_pooling(npu_device: torch.device, kind: str, pooling: Pooling, strides: str, direction: str) -> None:
    """NHWC strides are made by `permute`, because torch_npu rejects the name `channels_last`."""
    pool: Callable[..., torch.Tensor] = getattr(functional, f"adaptive_{kind}_pool2d")

    def laid_out(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
        if strides == "contiguous":
            return tensor.to(device).detach()
        return tensor.permute(0, 2, 3, 1).contiguous().to(device).permute(0, 3, 1, 2).detach()

    x = torch.empty(1, pooling.channels, *pooling.source).random_(1, 10)
    if kind == "max":  # no ties, so that only one place for each gradient is right
        order = torch.randperm(math.prod(pooling.source)).view(pooling.source)
        x.copy_(order).add_(torch.arange(pooling.channels).view(-1, 1, 1))
    on_card = laid_out(x, npu_device).requires_grad_()
    found, expected = pool(on_card, pooling.result), pool(x.requires_grad_(), pooling.result)
    if direction == "forward":
        require_close("the output", found.detach(), expected.detach())
        return
    weights = torch.empty(expected.shape).random_(1, 10)
    [gradient] = torch.autograd.grad(found, on_card, laid_out(weights, npu_device))
    require_close("the gradient", gradient, torch.autograd.grad(expected, x, weights)[0])
