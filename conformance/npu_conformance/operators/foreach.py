"""Makes cases of the `_foreach_*` functions from their schemas. Optimizers and gradient clipping call these."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.operators.families.common import drawn_between, is_ordinary
from npu_conformance.torch_internals.schemas import Parameter, foreach_functions, overloads_of

Shapes = tuple[tuple[int, ...], ...]
_MIXED: Shapes = ((3, 5), (), (1031,), (2, 1, 7))
_MANY: Shapes = tuple((1 + number % 5,) for number in range(67))  # CANN's kernels take up to 50 tensors at a time
_NUMBERS = (2, 2.5, -1, 0, True)
_ORDERS = (1, 2, 3, 0, math.inf, -math.inf)


def all_foreach_functions() -> list["ForeachFunction"]:
    return [ForeachFunction(name) for name in foreach_functions()]


@dataclass(frozen=True)
class _Lists:
    """How the lists of tensors in one call look. `change` is given a tensor, its position and that of its list."""

    name: str
    shapes: Shapes = _MIXED
    change: Callable[[Tensor, int, int], Tensor] = lambda tensor, position, operand: tensor


def _other_dtype(tensor: Tensor) -> Tensor:
    return tensor.to(torch.float16 if tensor.dtype == torch.float32 else torch.float32)


def _strided(tensor: Tensor) -> Tensor:
    return tensor.mT.contiguous().mT if tensor.dim() > 1 else torch.stack([tensor, tensor], -1)[..., 1]


_LISTS = (
    _Lists("mixed shapes"),
    _Lists("both signs", change=lambda x, position, operand: x * (1 - 2 * torch.randint(2, x.shape)).to(x.dtype)),
    _Lists("one tensor", ((4, 9),)),
    _Lists("with empty tensors", ((0,), (5,), (2, 0), (3,))),
    _Lists(f"{len(_MANY)} tensors", _MANY),
    _Lists("all strided", change=lambda x, position, operand: _strided(x)),
    _Lists("later lists strided", change=lambda x, position, operand: _strided(x) if operand else x),
    _Lists("two dtypes in each list", change=lambda x, position, operand: _other_dtype(x) if position % 2 else x),
    _Lists("later lists in another dtype", change=lambda x, position, operand: _other_dtype(x) if operand else x),
    _Lists("later lists 0-d", change=lambda x, position, operand: x.flatten()[0].clone() if operand else x),
)
_WITH_ONE_LIST = [each for each in _LISTS if not each.name.startswith("later")]


@dataclass(frozen=True)
class ForeachFunction:
    """One function, such as `_foreach_add_`, with all its overloads. The CPU says which calls are valid."""

    name: str

    @property
    def in_place(self) -> bool:
        return self.name.endswith("_")

    def cases(self, dtype: torch.dtype, gradients: bool = False) -> list[Case]:
        proposed = (case for overload in overloads_of(self.name) for case in self._calls(overload, dtype, gradients))
        return list(filter(is_ordinary, proposed))

    def _calls(self, overload: list[Parameter], dtype: torch.dtype, gradients: bool) -> Iterator[Case]:
        """Each kind of list with the first choice of the other arguments, and then each choice with one kind."""
        kinds = _LISTS if sum(each.type == "List[Tensor]" for each in overload) > 1 else _WITH_ONE_LIST
        for lists in kinds[: 2 if gradients else None]:
            choices = [self._choices(each, at, lists, dtype, gradients) for at, each in enumerate(overload)]
            for values in itertools.islice(itertools.product(*choices), None if lists is kinds[0] else 1):
                pairs = list(zip(overload, values, strict=True))
                others = [f"{each.name}={_described(value)}" for each, value in pairs if each.type != "List[Tensor]"]
                case = Case(
                    ", ".join([lists.name, *others]),
                    getattr(torch, self.name),
                    tuple(value for each, value in pairs if not each.keyword_only),
                    {each.name: value for each, value in pairs if each.keyword_only},
                    outputs_on_device=True,
                )
                on_host = tuple(value for each, value in pairs if each.name == "scalars" and each.type == "Tensor")
                yield dataclasses.replace(case, host_tensors=on_host)

    def _choices(self, parameter: Parameter, at: int, lists: _Lists, dtype: torch.dtype, gradients: bool) -> list[Any]:
        def drawn(shape: tuple[int, ...]) -> Tensor:
            low, high = (0.1, 0.9) if dtype.is_floating_point else (1, 5)
            return drawn_between(low, high, shape, dtype)

        shapes = lists.shapes
        if self.name == "_foreach_mm":
            shapes = tuple((math.prod(shape) % 9,) * 2 for shape in shapes)
        whole, fractions = ([1 + number % 3 + part for number in range(len(shapes))] for part in (0, 0.5))
        match parameter.type, parameter.name:
            case "List[Tensor]", _:
                made = [lists.change(drawn(shape), position, at) for position, shape in enumerate(shapes)]
                return [[each.requires_grad_(gradients and each.is_floating_point()) for each in made]]
            case "Tensor", "scalars":
                return [torch.tensor(whole).to(dtype)]
            case "Tensor", _:
                return [drawn(()), _other_dtype(drawn(()))]
            case "List[number]", _:
                return [whole, fractions]
            case "number", "ord":
                return list(_ORDERS)
            case "number", _:
                return list(_NUMBERS)
            case "bool", _:
                return [False]
            case _, "dtype":
                return [None, torch.float32]
        return [None]


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of {value.dtype}"
    return f"[{value[0]}, ...]" if isinstance(value, list) else repr(value)
