"""Sizes at which launch grids and 32-bit indices overflow. Every test waits for its memory, or skips.

The smoke level runs the same bodies at modest sizes. Inputs are small integers, so sums are exact, and a result is
checked at marked places where a reference would double the memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.nn import functional

from npu_conformance.errors import CheckFailed
from npu_reports.outcomes import Outcome

pytestmark = pytest.mark.large

SLACK = 64 << 20  # bytes, for small tensors and the allocator's rounding


def gated(*values: object, name: str, level: str, card: float, host: float) -> Any:
    """`card` and `host` are in bytes. Give the test no other level mark: of two, only one would count."""
    gate = pytest.mark.large_tensor(card + SLACK, host=host + SLACK)
    return pytest.param(*values, id=name, marks=[gate, pytest.mark.npu_level(level)])


def require(what: str, found: object, expected: object) -> None:
    __tracebackhide__ = True
    found = found.tolist() if isinstance(found, torch.Tensor) else found
    if found != expected:
        raise CheckFailed(Outcome.WRONG_EAGER, f"{what} is {found}, not {expected}")


# Adaptive pooling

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
    for channel in range(expected.size(1)):  # one at a time, to spare the host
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


# More elements than a 32-bit index can count

ROW = 1024
BEYOND = 2**31 + 2 * ROW


def counts(card: float, host: float = 0) -> pytest.MarkDecorator:
    """The arguments are bytes for each element."""
    sizes = [("modest", "smoke", 2**20 + 2 * ROW), ("past_int32", "full", BEYOND)]
    cases = [gated(count, name=name, level=level, card=card * count, host=host * count) for name, level, count in sizes]
    return pytest.mark.parametrize("count", cases)


def marks_in(count: int) -> dict[int, int]:
    """Places and values: at the start, on both sides of the power of two, and at the end."""
    edge = count - 2 * ROW
    return {1: 1, edge - 1: 2, edge: 3, edge + ROW + 1: 9, count - 1: 4}


def marked(count: int, device: torch.device, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    """Zeros but for the marks. Each is copied from the host, so that no indexing kernel has a part in it."""
    tensor = torch.zeros(count, dtype=dtype, device=device)
    for place, value in marks_in(count).items():
        tensor[place : place + 1].copy_(torch.tensor([value], dtype=dtype))
    return tensor


def require_marks(what: str, tensor: torch.Tensor, change: Callable[[int], int] = int) -> None:
    """The marks are in place, and so are the zeros before them."""
    __tracebackhide__ = True
    marks = marks_in(len(tensor))
    for place in sorted({*marks, *(place - 1 for place in marks)}):
        require(f"element {place} of {what}", tensor[place : place + 1].cpu(), [change(marks.get(place, 0))])


@counts(card=2.5)
def test_indexing(npu_device: torch.device, count: int) -> None:
    tensor, marks = marked(count, npu_device), marks_in(count)
    places, values = torch.tensor(list(marks), device=npu_device), list(marks.values())
    require("tensor[places]", tensor[places], values)
    require("index_select", tensor.index_select(0, places), values)
    require("gather", tensor.gather(0, places), values)
    require("rows[row, column]", tensor.view(-1, ROW)[places // ROW, places % ROW], values)
    require("a slice with a long step", tensor[1 :: count - 2].contiguous(), [values[0], values[-1]])


@counts(card=2.5)
def test_assigning_by_index(npu_device: torch.device, count: int) -> None:
    tensor, marks = torch.zeros(count, dtype=torch.float16, device=npu_device), marks_in(count)
    tensor[torch.tensor(list(marks), device=npu_device)] = torch.tensor(list(marks.values())).to(tensor)
    require_marks("the tensor", tensor)


@counts(card=3)
def test_reducing(npu_device: torch.device, count: int) -> None:
    tensor, marks = marked(count, npu_device), marks_in(count)
    require("sum", tensor.sum(), sum(marks.values()))
    require("amax", tensor.amax(), max(marks.values()))
    require("argmax", tensor.argmax(), max(marks, key=marks.__getitem__))
    last_rows = [sum(value for place, value in marks.items() if place // ROW == count // ROW - back) for back in (2, 1)]
    require("the sums of the last rows", tensor.view(-1, ROW).sum(1)[-2:], last_rows)


@counts(card=4.5)
def test_elementwise(npu_device: torch.device, count: int) -> None:
    require_marks("the sum", marked(count, npu_device) + 1, lambda value: value + 1)


@counts(card=3.5)
def test_casting(npu_device: torch.device, count: int) -> None:
    require_marks("the cast", marked(count, npu_device, torch.int8).half())


@counts(card=1.5, host=2.5)
@pytest.mark.parametrize("format", ["zip", "legacy"])
def test_saving(npu_device: torch.device, tmp_path: Path, count: int, format: str) -> None:
    path = tmp_path / "large.pt"
    try:
        torch.save(marked(count, npu_device, torch.int8), path, _use_new_zipfile_serialization=format == "zip")
        loaded = torch.load(path)
    finally:
        path.unlink(missing_ok=True)  # pytest keeps its last temporary folders
    assert (loaded.shape, loaded.device) == ((count,), npu_device)
    require_marks("the loaded tensor", loaded)


@pytest.mark.large_tensor(SLACK)
@pytest.mark.parametrize(
    ("shape", "strides"), [((0, BEYOND), (BEYOND, 1)), ((1, 2), (BEYOND, 1))], ids=["side", "stride"]
)
def test_saving_a_side_or_a_stride_past_int32(
    npu_device: torch.device, tmp_path: Path, shape: tuple[int, ...], strides: tuple[int, ...]
) -> None:
    """A checkpoint's description of a tensor can overflow though the tensor takes no memory."""
    torch.save(torch.empty_strided(shape, strides, device=npu_device), tmp_path / "saved.pt")
    loaded = torch.load(tmp_path / "saved.pt")
    assert (loaded.shape, loaded.stride(), loaded.device) == (shape, strides, npu_device)
