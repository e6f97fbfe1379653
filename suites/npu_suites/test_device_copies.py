"""Copies, casts and moves are exact for every layout and direction, and write nowhere else."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pytest
import torch
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from npu_conformance import (
    CPU,
    Case,
    Checker,
    Search,
    Target,
    dtypes,
    formats,
    lazy_tensors,
    require_same,
    require_same_values,
    round_trip,
    snapshot,
    storage_identity,
    strategies,
    whole_storage,
)
from npu_conformance.strategies import Dense, Layout, Values, View
from npu_suites.helpers import properties
from npu_suites.helpers.levels import standard
from npu_suites.helpers.properties import UsableValues, private_formats_allowed

pytestmark = [pytest.mark.device, pytest.mark.filterwarnings("ignore:Casting complex values to real")]

DIRECTIONS = ("to_card", "to_host", "on_card")
ORDINARY = ("ordinary",)
CONTIGUOUS, TRANSPOSED, SLICED = Layout((2, 3), (3, 1)), Layout((2, 3), (1, 2)), Layout((2, 3), (8, 2), 1)
LAYOUTS = {"contiguous": CONTIGUOUS, "transposed": TRANSPOSED, "sliced": SLICED}
MODES = [pytest.param(False, id="blocking"), pytest.param(True, id="non_blocking", marks=standard)]
Ends = tuple[torch.device, torch.device]  # from, to


search, usable = properties.search, properties.usable  # fixtures


@pytest.fixture(params=DIRECTIONS)
def ends(request: pytest.FixtureRequest, npu_device: torch.device) -> Ends:
    return CPU if request.param == "to_card" else npu_device, CPU if request.param == "to_host" else npu_device


@dataclass(frozen=True)
class Copy:
    source: View
    destination: View
    non_blocking: bool = False
    lazy: tuple[str, str] = ("plain", "plain")

    def run(self, ends: Ends, target: Target) -> dict[str, torch.Tensor]:
        """Both storages afterwards, gaps included."""
        source = lazy_tensors.VIEWS[self.lazy[0]](self.source.build(ends[0]))
        destination = lazy_tensors.VIEWS[self.lazy[1]](self.destination.build(ends[1]))
        destination.copy_(source, non_blocking=self.non_blocking)
        for device in set(ends) - {CPU}:
            target.synchronize(device)
        return {
            "destination's storage": round_trip.read(whole_storage(destination)),
            "source's": round_trip.read(whole_storage(source)),
        }


def check_copy(target: Target, ends: Ends, copy: Copy) -> None:
    require_same(snapshot(copy.run(ends, target)), snapshot(copy.run((CPU, CPU), target)), "after copy_")


@st.composite
def copies(
    draw: st.DrawFn,
    values: SearchStrategy[Values],
    to_dtypes: list[torch.dtype] | None = None,
    non_blocking: bool = False,
) -> Copy:
    """The source may be broadcast. The destination has its dtype, unless `to_dtypes` are given."""
    shape, from_values = draw(strategies.shapes()), draw(values)
    broadcast = tuple(1 if side > 1 and draw(st.integers(0, 7)) == 7 else side for side in shape)
    source = View(draw(strategies.layouts(broadcast[draw(st.sampled_from((0, 0, 0, 1))) :])), from_values)
    old_values = Values(draw(st.sampled_from(to_dtypes or [from_values.dtype])), seed=from_values.seed + 1)
    return Copy(source, View(draw(strategies.layouts(shape, overlapping=False)), old_values, slack=1), non_blocking)


@pytest.mark.parametrize("non_blocking", MODES)
def test_copy(search: Search, usable: UsableValues, npu_target: Target, ends: Ends, non_blocking: bool) -> None:
    """`copy_` keeps every bit, and leaves the source and the gaps in the destination alone."""
    dtype = usable.dtypes()[0]
    telling = Copy(View(SLICED, Values(dtype)), View(TRANSPOSED, Values(dtype, seed=1)), non_blocking)
    strategy = copies(usable.values(), non_blocking=non_blocking)
    search.for_all(strategy, partial(check_copy, npu_target, ends), always=[telling])


@pytest.mark.parametrize("non_blocking", MODES)
def test_casting_copy(search: Search, usable: UsableValues, npu_target: Target, ends: Ends, non_blocking: bool) -> None:
    """A copy between dtypes and layouts rounds as the CPU does."""
    strategy = copies(usable.values(kinds=ORDINARY), usable.dtypes(), non_blocking)
    search.for_all(strategy, partial(check_copy, npu_target, ends))


@standard
@pytest.mark.npu_dtypes(*dtypes.ALL)
@pytest.mark.parametrize("to", dtypes.ALL, ids="to_{}".format)
def test_cast(npu_target: Target, npu_device: torch.device, npu_dtype: torch.dtype, to: str) -> None:
    """Every pair of dtypes converts exactly, for values that both can hold."""
    to_dtype = getattr(torch, to)
    if limit := npu_target.dtype_limit(npu_dtype) or npu_target.dtype_limit(to_dtype):
        pytest.skip(limit)
    values = Values(npu_dtype).make(1024)
    values[:2] = 0
    if npu_dtype.is_signed and to_dtype != torch.uint8:
        values[1::2] *= -1
    for layout in (Layout((1024,), (1,)), Layout((31, 16), (1, 62), 3)):
        cast = layout.over(values.to(npu_device)).to(to_dtype)
        assert cast.device == npu_device
        require_same_values(cast, layout.over(values).to(to_dtype), f"the cast of {layout}")


@standard
@pytest.mark.npu_cards(2)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("direction", ["from_current", "to_current"])
def test_copy_between_cards(npu_target: Target, npu_devices: list[torch.device], direction: str, layout: str) -> None:
    first, second = npu_devices if direction == "from_current" else reversed(npu_devices)
    check_copy(npu_target, (first, second), Copy(View(LAYOUTS[layout]), View(LAYOUTS[layout], Values(seed=1))))
    assert npu_target.module.current_device() == npu_devices[0].index


def lazy_copies() -> Iterator[Any]:
    for direction, layouts, view in itertools.product(DIRECTIONS, ("contiguous", "strided"), ("neg", "conj")):
        is_smoke = (direction, layouts, view) == ("on_card", "strided", "neg")
        for lazy in ((view, "plain"), ("plain", view), (view, view)):
            name = f"{direction}-{layouts}-{'_into_'.join(lazy)}"
            yield pytest.param(direction, layouts, lazy, id=name, marks=() if is_smoke else standard)


@pytest.mark.parametrize(("ends", "layouts", "lazy"), list(lazy_copies()), indirect=["ends"])
def test_copy_of_lazy_views(
    usable: UsableValues, npu_target: Target, ends: Ends, layouts: str, lazy: tuple[str, str]
) -> None:
    """A lazily negated or conjugated view is read and written with its sign, on either side of `copy_`."""
    source, destination = (CONTIGUOUS, CONTIGUOUS) if layouts == "contiguous" else (TRANSPOSED, SLICED)
    for dtype in usable.dtypes((torch.complex64,) if "conj" in lazy else (torch.float32, torch.int64)):
        copy = Copy(View(source, Values(dtype)), View(destination, Values(dtype, seed=1)), lazy=lazy)
        check_copy(npu_target, ends, copy)


READERS: dict[str, Callable[[torch.Tensor], Any]] = {
    "clone": torch.clone,
    "cpu": lambda view: view.cpu(),
    "resolve": lambda view: view.resolve_conj().resolve_neg(),
    "contiguous": lambda view: view.t().contiguous(),
    "item": lambda view: view[1, 1].item(),
    "add": lambda view: view + view,
    "cat": lambda view: torch.cat([view, view]),
    "add_in_place": lambda view: view.add_(1),
}


@standard
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("view", ["neg", "conj"])
def test_use_of_lazy_views(npu_checker: Checker, view: str, reader: str) -> None:
    """Whatever reads such a view sees its sign."""
    tensor = Dense((2, 3), Values(torch.complex64 if view == "conj" else torch.float32)).build(CPU)
    npu_checker.check([Case(f"{reader} of a {view} view", READERS[reader], (lazy_tensors.VIEWS[view](tensor),))])


def test_copy_of_zeros_without_storage(ends: Ends) -> None:
    destination = View(SLICED).build(ends[1])
    destination.copy_(lazy_tensors.zeros_without_storage(SLICED.shape, destination.dtype, ends[0]))
    expected = whole_storage(View(SLICED).build(CPU).zero_())
    require_same_values(whole_storage(destination), expected, "the destination's storage")


def test_move(search: Search, usable: UsableValues, ends: Ends) -> None:
    """`to` gives a new tensor with the values, and the strides, that it gives on the CPU."""

    def check(recipe: Dense | View) -> None:
        moved = recipe.build(ends[0]).to(ends[1], copy=True)
        expected = snapshot(recipe.build(CPU).to(CPU, copy=True))
        expected["it"]["device"] = str(ends[1])
        require_same(snapshot(moved), expected, "after to()")

    strategy = strategies.tensors(usable.values()) | strategies.views(usable.values())
    search.for_all(strategy, check, always=[Dense((2, 3, 4), Values(usable.dtypes()[0]), order=(2, 0, 1))])


KEEP_STRIDES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "clone": torch.clone,
    "cast": lambda tensor: tensor.half(),
    "empty_like": torch.empty_like,
}


@standard
@pytest.mark.parametrize("operation", KEEP_STRIDES)
def test_permuted_tensor_keeps_its_strides(npu_device: torch.device, operation: str) -> None:
    """The default memory format is `preserve_format`."""
    tensor = Dense((2, 3, 4), order=(2, 0, 1)).build(npu_device)
    assert round_trip.significant_strides(KEEP_STRIDES[operation](tensor)) == tensor.stride()


TO_ITSELF: dict[str, Callable[..., torch.Tensor]] = {
    "dtype": lambda tensor, **copy: tensor.to(tensor.dtype, **copy),
    "device": lambda tensor, **copy: tensor.to(tensor.device, **copy),
    "both": lambda tensor, **copy: tensor.to(tensor.device, tensor.dtype, **copy),
    "tensor": lambda tensor, **copy: tensor.to(tensor, **copy),
    "keywords": lambda tensor, **copy: tensor.to(dtype=tensor.dtype, **copy),
}


@pytest.mark.parametrize("form", TO_ITSELF)
def test_to_copies_exactly_when_asked(npu_device: torch.device, form: str) -> None:
    tensor = Dense((2, 3)).build(npu_device)
    assert TO_ITSELF[form](tensor) is tensor
    copy = TO_ITSELF[form](tensor, copy=True)
    assert storage_identity(copy) != storage_identity(tensor)
    require_same(snapshot(copy), snapshot(tensor), "the copy")


INDEXING: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "rows": lambda tensor, index: tensor[index],
    "pairs": lambda tensor, index: tensor[index, index],
    "mask": lambda tensor, index: tensor[index > 0],
    "index_select": lambda tensor, index: tensor.index_select(1, index),
    "assignment": lambda tensor, index: tensor.index_put((index,), tensor.clone()),
}


@standard
@pytest.mark.npu_dtypes(*dtypes.ALL)
@pytest.mark.parametrize("indexing", INDEXING)
def test_indexing(npu_checker: Checker, npu_dtype: torch.dtype, indexing: str) -> None:
    """Indexing only moves elements, so it works for every dtype that the card can hold, complex ones too."""
    arguments = Dense((3, 4), Values(npu_dtype)).build(CPU), torch.tensor([2, 0, 1])
    npu_checker.check([Case(indexing, INDEXING[indexing], arguments, outputs_on_device=True)])


OF_A_MATRIX: dict[str, tuple[tuple[int, int], Callable[[torch.Tensor], torch.Tensor]]] = {
    "whole": ((17, 3), lambda matrix: matrix),
    "transposed": ((17, 3), torch.t),
    "row_as_column": ((1, 17), torch.t),  # a view that is still contiguous
    "later_rows": ((19, 3), lambda matrix: matrix[2:]),
}


@standard
@pytest.mark.parametrize("source", OF_A_MATRIX)
def test_cast_to_a_private_format(npu_device: torch.device, source: str) -> None:
    """The tiles of FRACTAL_NZ are made from a tensor's own elements, not from those of its storage."""
    shape, view = OF_A_MATRIX[source]
    matrix = Dense(shape, Values(torch.float16))
    with private_formats_allowed():
        cast = formats.cast(view(matrix.build(npu_device)), "FRACTAL_NZ")
        assert formats.format_of(cast) == "FRACTAL_NZ"
        require_same_values(cast, view(matrix.build(CPU)), "the cast")
