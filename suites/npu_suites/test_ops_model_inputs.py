"""Operators are right on inputs as models make them: masks, padding, ignored labels and repeated indices."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from npu_conformance import Case, Checker
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.ops, standard]

Cases = Callable[[torch.dtype], Iterator[Case]]
INPUTS: list[Any] = []
_ATTENTION = "nn.functional.scaled_dot_product_attention"
_BATCH, _HEADS, _QUERIES, _KEYS, _CLASSES = 2, 4, 9, 13, 11


def inputs_of(operator: str, variant: str) -> Callable[[Cases], Cases]:
    def register(cases: Cases) -> Cases:
        INPUTS.append(pytest.param(cases, id=f"{operator}-{variant}", marks=pytest.mark.npu_operator(operator)))
        return cases

    return register


def call(name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Case:
    return Case(name, function, args, kwargs, outputs_on_device=True)


def normal(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape).to(dtype).requires_grad_()


# Attention. In these masks, True means that a key is seen.


def attention(
    name: str, dtype: torch.dtype, queries: int = _QUERIES, key_heads: int = _HEADS, size: int = 16, **options: Any
) -> Case:
    """Heads are split off the last axis, so the tensors are transposed views."""
    lengths = (queries, _HEADS), (_KEYS, key_heads), (_KEYS, key_heads)
    tensors = [torch.randn(_BATCH, *each, size).to(dtype).transpose(1, 2).requires_grad_() for each in lengths]
    return call(name, F.scaled_dot_product_attention, *tensors, **options)


def padding(left: bool = False) -> Tensor:
    seen = torch.arange(_KEYS) < torch.tensor([_KEYS, 5])[:, None]
    return (seen.flip(1) if left else seen)[:, None, None]


def causal() -> Tensor:
    return torch.ones(_QUERIES, _KEYS, dtype=torch.bool).tril(_KEYS - _QUERIES)


def masks() -> dict[str, Tensor]:
    each_head = (torch.rand(_BATCH, _HEADS, _QUERIES, _KEYS) < 0.7).index_fill(-1, torch.tensor(0), True)
    return {
        "causal, 2-d": causal(),
        "causal, 3-d": causal()[None],
        "causal, 4-d": causal()[None, None],
        "padding": padding(),
        "padding, expanded": padding().expand(-1, 1, _QUERIES, -1),
        "padding and causal": padding() & causal(),
        "for each head, 3-d": each_head[0],
        "for each head, 4-d": each_head,
        "for each head, shared by the batch": each_head[:1],
    }


def additive(seen: Tensor, dtype: torch.dtype, hidden: float = -math.inf) -> Tensor:
    return torch.zeros(seen.shape, dtype=dtype).masked_fill(~seen, hidden)


@inputs_of(_ATTENTION, "boolean_masks")
def _(dtype: torch.dtype) -> Iterator[Case]:
    return (attention(name, dtype, attn_mask=mask) for name, mask in masks().items())


@inputs_of(_ATTENTION, "additive_masks")
def _(dtype: torch.dtype) -> Iterator[Case]:
    for name, mask in masks().items():
        yield attention(f"{name}, -inf", dtype, attn_mask=additive(mask, dtype))
    seen = padding() & causal()
    yield attention("the lowest number", dtype, attn_mask=additive(seen, dtype, torch.finfo(dtype).min))
    yield attention("in float32", dtype, attn_mask=additive(seen, torch.float32))
    yield attention("a trained bias", dtype, attn_mask=normal(dtype, 1, _HEADS, _QUERIES, _KEYS))


@inputs_of(_ATTENTION, "fully_masked_rows")
def _(dtype: torch.dtype) -> Iterator[Case]:
    """Padding on the left leaves the first queries with no key. PyTorch gives zeros for them."""
    seen = padding(left=True) & causal()
    yield attention("boolean", dtype, attn_mask=seen)
    yield attention("-inf", dtype, attn_mask=additive(seen, dtype))


@inputs_of(_ATTENTION, "causal")
def _(dtype: torch.dtype) -> Iterator[Case]:
    for queries in (1, _QUERIES, _KEYS, _KEYS + 4):
        yield attention(f"{queries} queries", dtype, queries, is_causal=True)
    for size, scale in ((64, None), (80, 0.05), (7, 1.0)):
        yield attention(f"heads of {size}, scale={scale}", dtype, size=size, is_causal=True, scale=scale)


@inputs_of(_ATTENTION, "grouped_heads")
def _(dtype: torch.dtype) -> Iterator[Case]:
    for heads in (1, 2):
        grouped = partial(attention, dtype=dtype, key_heads=heads, enable_gqa=True)
        yield grouped(f"{heads} key heads")
        yield grouped(f"{heads} key heads, causal", is_causal=True)
        yield grouped(f"{heads} key heads, one query, padding", queries=1, attn_mask=padding())
    yield attention("one key head that broadcasts", dtype, key_heads=1)


def masked_scores(function: Callable[..., Tensor], dtype: torch.dtype) -> Iterator[Case]:
    seen = (padding() & causal()).expand(-1, _HEADS, -1, -1)
    for hidden in (-math.inf, -1e4):
        scores = torch.randn(seen.shape).to(dtype).masked_fill(~seen, hidden).requires_grad_()
        yield call(f"masked with {hidden}", function, scores, -1)


inputs_of("softmax", "masked")(partial(masked_scores, torch.softmax))
inputs_of("logsumexp", "masked")(partial(masked_scores, torch.logsumexp))


@inputs_of("masked_fill", "masks")
def _(dtype: torch.dtype) -> Iterator[Case]:
    for name, mask in masks().items():
        scores = normal(dtype, _BATCH, _HEADS, _QUERIES, _KEYS)
        yield call(name, torch.masked_fill, scores, ~mask, torch.finfo(dtype).min)


# Losses


def ignored_labels(loss: Callable[..., Tensor], dtype: torch.dtype, **options: float) -> Iterator[Case]:
    for ignored, share, shape in ((-100, 0.4, (37,)), (0, 0.4, (37,)), (-1, 0.4, (3, 5)), (-100, 1, (7,))):
        labels = torch.randint(_CLASSES, shape).masked_fill(torch.rand(shape) < share, ignored)
        if share < 1:
            labels.view(-1)[:2] = torch.tensor([1, ignored])
        for reduction in ("sum", "none", "mean")[: 2 + (share < 1)]:  # the mean of no labels is NaN
            for weight in (None, (torch.rand(_CLASSES) + 0.5).to(dtype)):
                name = f"{share:.0%} of {shape} are {ignored}, {reduction}{'' if weight is None else ', weighted'}"
                scores = normal(dtype, shape[0], _CLASSES, *shape[1:])
                yield call(name, loss, scores, labels, weight, ignore_index=ignored, reduction=reduction, **options)


inputs_of("nn.functional.nll_loss", "ignored_labels")(partial(ignored_labels, F.nll_loss))
inputs_of("nn.functional.cross_entropy", "ignored_labels")(partial(ignored_labels, F.cross_entropy))
inputs_of("nn.functional.cross_entropy", "smoothed")(partial(ignored_labels, F.cross_entropy, label_smoothing=0.1))


# Indices


def repeated(*shape: int) -> Tensor:
    """As tokens are: a few rows are named many times, and most of them never."""
    return torch.tensor([0, 0, 0, 3, 3, _CLASSES - 1])[torch.randint(6, shape)]


@inputs_of("nn.functional.embedding", "repeated")
def _(dtype: torch.dtype) -> Iterator[Case]:
    for options in ({}, {"padding_idx": 0}, {"padding_idx": -1}, {"scale_grad_by_freq": True}):
        for tokens in (repeated(3, 7), repeated(3, 7).int()):
            yield call(f"{tokens.dtype}, {options}", F.embedding, tokens, normal(dtype, _CLASSES, 24), **options)


@inputs_of("nn.functional.embedding_bag", "empty_bags")
def _(dtype: torch.dtype) -> Iterator[Case]:
    for mode in ("sum", "mean"):
        for options in ({}, {"padding_idx": 0}, {"include_last_offset": True}):
            arguments = repeated(12), normal(dtype, _CLASSES, 8), torch.tensor([0, 0, 5, 5, 12])
            yield call(f"{mode}, {options}", F.embedding_bag, *arguments, mode=mode, **options)


def _accumulated(x: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    return x.index_put((index,), rows, accumulate=True)


def _each_column(index: Tensor) -> Tensor:
    return index[:, None].expand(-1, 8)


_WITH_REPEATED_INDICES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "index_add": lambda x, index, rows: x.index_add(0, index, rows),
    "index_put": lambda x, index, rows: _accumulated(x, index - _CLASSES * (index == 3), rows),
    "scatter_add": lambda x, index, rows: x.scatter_add(0, _each_column(index), rows),
    "scatter_reduce.mean": lambda x, index, rows: x.scatter_reduce(0, _each_column(index), rows, "mean"),
    "index_select": lambda x, index, rows: x.index_select(0, index) * rows,
    "gather": lambda x, index, rows: x.gather(0, _each_column(index)) * rows,
    "__getitem__": lambda x, index, rows: x[index - _CLASSES * (index == 3)] * rows,
}


def repeated_rows(function: Callable[..., Tensor], dtype: torch.dtype) -> Iterator[Case]:
    for name, index in (("repeated rows", repeated(21)), ("one row", torch.full((9,), 3)), ("no row", repeated(0))):
        yield call(name, function, normal(dtype, _CLASSES, 8), index, normal(dtype, len(index), 8))


for _operator, _function in _WITH_REPEATED_INDICES.items():
    inputs_of(_operator, "repeated")(partial(repeated_rows, _function))


# Hidden states


def hidden_states(norm: Callable[..., Tensor], dtype: torch.dtype) -> Iterator[Case]:
    padded, outliers = torch.randn(2, _BATCH, _KEYS, 72).unbind()
    padded *= padding().view(_BATCH, _KEYS, 1)
    outliers[..., 5] *= 500  # its square overflows float16
    for name, x in (("rows of zeros", padded), ("one very large channel", outliers)):
        yield call(name, norm, x.to(dtype).requires_grad_(), (72,), normal(dtype, 72), eps=1e-5)


inputs_of("nn.functional.layer_norm", "hidden_states")(partial(hidden_states, F.layer_norm))
inputs_of("nn.functional.rms_norm", "hidden_states")(partial(hidden_states, F.rms_norm))


@pytest.mark.parametrize("cases", INPUTS)
def test_eager(npu_checker: Checker, cases: Cases, npu_dtype: torch.dtype) -> None:
    """Outputs and gradients, and then outputs with no gradient, for which a device may choose another kernel."""
    npu_checker.check(made := list(cases(npu_dtype)))
    npu_checker.check(
        [call(f"{each.name}, no gradient", torch.no_grad()(each.function), *each.args, **each.kwargs) for each in made]
    )
