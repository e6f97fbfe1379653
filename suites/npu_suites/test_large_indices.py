"""More elements than a 32-bit index can count.

The smoke level runs the same bodies at modest sizes. Inputs are small integers, so sums are exact, and a result is
checked at marked places where a reference would double the memory.
"""

from collections.abc import Callable
from pathlib import Path

import pytest
import torch

from npu_suites.helpers.large_sizes import SLACK, gated, require

pytestmark = pytest.mark.large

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
    """All zeros except the marks. Each is copied from the host, so that no indexing kernel has a part in it."""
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
