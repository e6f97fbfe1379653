"""The same call with other options: each value alone, then values in pairs.

The names and types of the options come from the operator's schemas. A wrong guess only gives a call that the CPU
refuses, so this needs no table of operators.
"""

import dataclasses
import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.operators.families.common import is_list_of_integers, subjects, tensors_in
from npu_conformance.torch_internals.schemas import Parameter

Key = int | str  # a position, or a keyword
_DEFAULT = "its default"
_AXIS = re.compile(r"dims?\d?|axis\d?|axes|\w+_dims?|source|destination|dimension")
_HOLDS_AN_ELEMENT = ("value", "fill_value", "min", "max", "min_val", "max_val")
# These say where or how to store a result, or promise something about the data.
_NOT_VARIED = re.compile(
    "out|device|layout|requires_grad|pin_memory|memory_format|generator|sparse.*|non_blocking|driver|cudnn.*|implicit"
    "|check_errors|assume_unique|unsafe|pivot|size_average|_.*"
)
_WORDS = {
    "reduction": ("none", "mean", "sum", "batchmean"),
    "reduce": ("sum", "prod", "mean", "amax", "amin"),
    "rounding_mode": ("trunc", "floor"),
    "approximate": ("none", "tanh"),
    "norm": ("forward", "backward", "ortho"),
    "side": ("left", "right"),
    "padding": ("same", "valid"),
    "interpolation": ("linear", "lower", "higher", "midpoint", "nearest"),
    "UPLO": ("L", "U"),
}
_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32)
_TYPES = {
    bool: r"bool",
    int: r"(?<![\[a-z])(int|SymInt)|Optional\[(int|SymInt)",
    float: r"(?<!List\[)(float|number)",
    list: r"(List|list|tuple|Sequence)\[(int|SymInt)|_size|BroadcastingList",
    str: r"str",
    torch.dtype: r"ScalarType|dtype|DType",
    type(None): r"Optional|None",
}
_ATTEMPTS_PER_ROW = 6


@dataclass(frozen=True)
class Setting:
    """One value of one option."""

    key: Key
    name: str
    value: Any

    def __str__(self) -> str:
        return f"{self.name} at its default" if self.value is _DEFAULT else f"{self.name}={self.value!r}"


def with_settings(case: Case, settings: Sequence[Setting]) -> Case:
    args, kwargs = list(case.args), dict(case.kwargs)
    for setting in settings:
        if isinstance(setting.key, int):
            args[setting.key] = setting.value
        else:
            kwargs[setting.key] = setting.value
    return dataclasses.replace(
        case,
        name=", ".join([case.name, *map(str, settings)]),
        args=tuple(itertools.takewhile(lambda value: value is not _DEFAULT, args)),
        kwargs={key: value for key, value in kwargs.items() if value is not _DEFAULT},
    )


def settings_of(
    case: Case, overloads: Sequence[Sequence[Parameter]], samples: Sequence[Case], limits: bool
) -> list[Setting]:
    """What each option could be instead: its values in the samples, its default, and with `limits` its edge values."""
    given = _arguments(case)
    parameters = {key: [Parameter(f"argument {key}" if isinstance(key, int) else key, "")] for key in given}
    for overload in filter(lambda each: _fits(each, case), overloads):
        for position, parameter in enumerate(overload):
            parameters.setdefault(position if position < len(case.args) else parameter.name, []).append(parameter)
    settings: dict[str, Setting] = {}
    for key, known in parameters.items():
        name, current = known[-1].name, given.get(key, _DEFAULT)
        if _NOT_VARIED.fullmatch(name) or (tensors_in(current) and key == 0):
            continue
        seen = [each[key] for each in map(_arguments, samples) if key in each and _is_plain(each[key])]
        types = {kind for kind, pattern in _TYPES.items() for each in known if re.search(pattern, each.type)}
        types |= {list if isinstance(value, (tuple, list)) else type(value) for value in seen}
        values: list[Any] = [None] if type(None) in types else []
        if not tensors_in(current):
            values += [_DEFAULT] if isinstance(key, str) or key == len(case.args) - 1 else []
            values += _edge_values(name, types if limits else types & {bool, str}, current, case)
            values += list({repr(value): value for value in seen}.values())[:6]
        for value in values:
            if tensors_in(current) or repr(value) != repr(current):
                settings.setdefault(f"{key}{value!r}", Setting(key, name, value))
    return list(settings.values())


def _arguments(case: Case) -> dict[Key, Any]:
    return dict([*enumerate(case.args), *case.kwargs.items()])


def _is_plain(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all(map(_is_plain, value))
    return isinstance(value, (int, float, str, type(None))) or value in _DTYPES


def _fits(overload: Sequence[Parameter], case: Case) -> bool:
    positional = [each for each in overload if not each.keyword_only]
    return len(case.args) <= len(positional) and all(
        "Tensor" in parameter.type or not (parameter.type and tensors_in(value))
        for parameter, value in zip(positional, case.args, strict=False)
    )


def _edge_values(name: str, types: set[type], current: Any, case: Case) -> Iterator[Any]:
    first = next(iter(subjects(case)), torch.zeros(()))
    rank, length = first.dim(), first.shape[-1] if first.dim() else 1
    if bool in types:
        yield from (False, True)
    if str in types:
        yield from (*_WORDS.get(name, ()), "unknown")
    if torch.dtype in types:
        yield from _DTYPES
    if _AXIS.fullmatch(name):
        yield from (0, -1, 1, -2, rank - 1, -rank, rank, -rank - 1) if types & {int, list} else ()
        yield from _lists_of_axes(rank, current) if list in types else ()
        return
    if int in types:
        yield from (0, 1, 2, 3, -1, length, length + 1, -length)
    if float in types:
        yield from (0, 1, 2, -1, 0.5, 2.5, math.inf, -math.inf)
        yield from _limits_of(first) if name in _HOLDS_AN_ELEMENT else ()
    if list in types:
        yield from _lists_of_sizes(max(rank - 2, 1), current)


def _limits_of(tensor: Tensor) -> tuple[float, ...]:
    if tensor.dtype == torch.bool:
        return ()
    info = torch.finfo(tensor.dtype) if tensor.is_floating_point() or tensor.is_complex() else torch.iinfo(tensor.dtype)
    return info.min, info.max


def _lists_of_axes(rank: int, current: Any) -> Iterator[tuple[int, ...]]:
    yield from ((), (0,), (-1,), (-1, 0), (0, 0), (rank,), tuple(range(rank)), tuple(range(-1, -rank - 1, -1)))
    if is_list_of_integers(current):
        yield tuple(axis - rank if axis >= 0 else axis + rank for axis in current)
        yield tuple(reversed(current))


def _lists_of_sizes(count: int, current: Any) -> Iterator[Any]:
    sizes = tuple(current) if is_list_of_integers(current) else (current if type(current) is int else 1,) * count
    yield from ((size,) * len(sizes) for size in (0, 1, 2, -1))
    yield from ((), (2,), tuple(range(1, len(sizes) + 1)), sizes[::-1], sizes[1:], (1, *sizes), (*sizes, *sizes))
    for size in sizes[-1:]:
        yield from ((*sizes[:-1], last) for last in (size + 1, 0, -1))


def in_pairs(
    case: Case, settings: Sequence[Setting], rows: int, accept: Callable[[Case], Case | None], chance: random.Random
) -> Iterator[Case]:
    """Up to `rows` accepted calls. Each has a pair of settings that no earlier one has, and as many more as it can."""
    numbered = list(enumerate(settings))
    open_pairs = [(a, b) for (a, one), (b, other) in itertools.combinations(numbered, 2) if one.key != other.key]
    chance.shuffle(open_pairs)
    covered: set[tuple[int, int]] = set()
    attempts = rows * _ATTEMPTS_PER_ROW
    for pair in open_pairs:
        if rows <= 0 or attempts <= 0:
            return
        if pair in covered:
            continue
        others = {each.key: number for number, each in chance.sample(numbered, len(numbered))}
        whole = sorted({**others, **{settings[number].key: number for number in pair}}.values())
        for row in dict.fromkeys((tuple(whole), pair)):
            attempts -= 1
            if accepted := accept(with_settings(case, [settings[number] for number in row])):
                covered.update(itertools.combinations(row, 2))
                rows -= 1
                yield accepted
                break
