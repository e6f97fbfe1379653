"""The strategies. Each shrinks towards a small, contiguous float32 tensor of ordinary values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from npu_conformance import dtypes as names
from npu_conformance.strategies import recipes
from npu_conformance.strategies.recipes import Container, Dense, Layout, Module, Recipe, Values

DTYPES: tuple[torch.dtype, ...] = tuple(getattr(torch, name) for name in names.ALL)
FLOATS: tuple[torch.dtype, ...] = tuple(getattr(torch, name) for name in names.FLOATS)
KINDS = ("ordinary", "extreme", "nonfinite")
_SIDES = (1, 2, 3, 4, 5)
_PAST_A_TILE = 17  # Ascend's private formats pad to 16


def values(dtypes: Sequence[torch.dtype] = DTYPES, kinds: Sequence[str] = KINDS) -> SearchStrategy[Values]:
    return st.builds(Values, st.sampled_from(dtypes), st.sampled_from(kinds), st.integers(0, 255))


_ANY_VALUES, _FLOAT_VALUES = values(), values(FLOATS)


@st.composite
def shapes(draw: st.DrawFn, min_dims: int = 0, max_dims: int = 5, empty: bool = True) -> tuple[int, ...]:
    """Small shapes. Some have one longer side, and if `empty`, some have a side of 0."""
    shape = [draw(st.sampled_from(_SIDES)) for _ in range(draw(st.integers(min_dims, max_dims)))]
    unusual = draw(st.sampled_from((None, None, None, None, _PAST_A_TILE, 0 if empty else None)))
    if shape and unusual is not None:
        shape[draw(st.integers(0, len(shape) - 1))] = unusual
    return tuple(shape)


@st.composite
def layouts(draw: st.DrawFn, shape: tuple[int, ...] | None = None, overlapping: bool = True) -> Layout:
    """Permuted, sliced and offset layouts. If `overlapping`, also expanded ones and sliding windows."""
    shape = draw(shapes()) if shape is None else shape
    strides, extent = [0] * len(shape), 1
    for axis in draw(st.permutations(range(len(shape))[::-1])):
        how = draw(
            st.sampled_from(("dense", "dense", "stepped", "padded", *(("expanded", "window") if overlapping else ())))
        )
        strides[axis] = {"dense": extent, "stepped": 2 * extent, "padded": extent + 1, "expanded": 0, "window": 1}[how]
        extent += strides[axis] * (max(shape[axis], 1) - 1)
    return Layout(shape, tuple(strides), draw(st.sampled_from((0, 0, 1, 3, 16))))


_ANY_SHAPES, _ANY_LAYOUTS = shapes(), layouts()


@st.composite
def tensors(
    draw: st.DrawFn, values: SearchStrategy[Values] = _ANY_VALUES, shapes: SearchStrategy[tuple[int, ...]] = _ANY_SHAPES
) -> Dense:
    """Tensors that fill their storage: contiguous or permuted."""
    shape = draw(shapes)
    order = tuple(draw(st.permutations(range(len(shape)))))
    return Dense(shape, draw(values), None if list(order) == sorted(order) else order)


_ANY_TENSORS = tensors()


def views(
    values: SearchStrategy[Values] = _ANY_VALUES, layouts: SearchStrategy[Layout] = _ANY_LAYOUTS
) -> SearchStrategy[recipes.View]:
    return st.builds(recipes.View, layouts, values, st.sampled_from((0, 1, 5)))


def shared_views(values: SearchStrategy[Values] = _ANY_VALUES) -> SearchStrategy[recipes.SharedViews]:
    return st.builds(recipes.SharedViews, st.lists(layouts(), min_size=2, max_size=3).map(tuple), values)


def remade_tensors(
    values: SearchStrategy[Values] = _ANY_VALUES, ways: Sequence[str] = tuple(recipes.REMAKES)
) -> SearchStrategy[recipes.Remade]:
    """Tensors that were resized, reinterpreted or allocated with gaps."""
    return st.builds(recipes.Remade, st.sampled_from(ways), shapes(empty=False), values)


def parameters(values: SearchStrategy[Values] = _FLOAT_VALUES) -> SearchStrategy[recipes.Trainable]:
    """Parameters, frozen or not, and plain leaves that require their gradient."""
    data = tensors(values) | views(values)
    return st.builds(recipes.Trainable, data, st.just(True), st.booleans()) | st.builds(
        recipes.Trainable, data, st.just(False)
    )


def modules(values: SearchStrategy[Values] = _FLOAT_VALUES, tied: bool = True) -> SearchStrategy[Module]:
    """Small networks with parameters and buffers. If `tied`, some have two layers with one weight."""
    layers = st.lists(st.sampled_from(tuple(recipes.LAYERS)), min_size=1, max_size=3).map(tuple)
    return st.builds(Module, layers, st.integers(1, 4), values, st.booleans() if tied else st.just(False))


def state_dicts(values: SearchStrategy[Values] = _FLOAT_VALUES, tied: bool = True) -> SearchStrategy[recipes.StateDict]:
    return st.builds(recipes.StateDict, modules(values, tied))


def optimizer_states(dtypes: Sequence[torch.dtype] = FLOATS) -> SearchStrategy[recipes.OptimizerState]:
    trained = modules(values(dtypes, kinds=("ordinary",)))
    return st.builds(recipes.OptimizerState, st.sampled_from(tuple(recipes.OPTIMIZERS)), trained)


def containers(leaves: SearchStrategy[Recipe] = _ANY_TENSORS) -> SearchStrategy[Recipe]:
    """Lists, tuples and dicts, two deep, of `leaves` and plain values."""
    items = leaves | st.sampled_from((None, 1, 0.5, "text")).map(recipes.Plain)
    return _holding(items | _holding(items, recipes.CONTAINERS, 0), recipes.CONTAINERS, 1)


def records(leaves: SearchStrategy[Recipe] = _ANY_TENSORS) -> SearchStrategy[Recipe]:
    """Named tuples and dataclasses of `leaves`."""
    return _holding(leaves, recipes.RECORDS, 1)


def checkpoints(
    values: SearchStrategy[Values] = _ANY_VALUES, floats: SearchStrategy[Values] = _FLOAT_VALUES, objects: bool = True
) -> SearchStrategy[Recipe]:
    """Containers of all the other kinds. Without `objects`, only of those that `weights_only` loads."""
    leaves: list[SearchStrategy[Recipe]] = [tensors(values), views(values), shared_views(values), parameters(floats)]
    leaves += [state_dicts(floats), tensors(values).map(recipes.Repeated)]
    leaves += [modules(floats), records(tensors(values))] if objects else []
    return containers(st.one_of(leaves))


def _holding(items: SearchStrategy[Recipe], kinds: Iterable[str], fewest: int) -> SearchStrategy[Recipe]:
    return st.builds(Container, st.sampled_from(tuple(kinds)), st.lists(items, min_size=fewest, max_size=3).map(tuple))
