"""The same call in other ranks, with operands that broadcast, and with empty and 0-d operands."""

import dataclasses
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.operators.families.common import is_among, operands, subjects, with_tensors

_MAX_RANK = 8  # Ascend's limit
Shape = tuple[int, ...]
# One operand gets the left shape, and all the others the right one.
_BROADCAST_SHAPES: tuple[tuple[Shape, Shape], ...] = (
    ((3,), (2, 3)),
    ((2, 1), (1, 3)),
    ((2, 1, 3), (3,)),
    ((), (2, 3)),
    ((1, 1), ()),
    ((1,), (3,)),
    ((0,), (2, 1)),
    ((2, 1), (0,)),
    ((), (0, 3)),
    ((2, 0), ()),
    ((1,), (0,)),
    ((0, 1, 3), (2, 3)),
    ((2,), (3,)),
)


def _filled_from(tensor: Tensor, shape: Shape) -> Tensor:
    if not tensor.numel():
        return tensor.new_zeros(shape)
    count = torch.Size(shape).numel()
    return tensor.flatten()[torch.randperm(max(count, tensor.numel()))[:count] % tensor.numel()].view(shape)


def _with_leading(sizes: Shape, free_values: bool) -> Callable[[Tensor], Tensor]:
    def change(tensor: Tensor) -> Tensor:
        shape = (*sizes, *tensor.shape)
        is_free = free_values and tensor.is_floating_point()
        return _filled_from(tensor, shape) if is_free else tensor.expand(shape).contiguous().clone()

    return change


def _without_leading(count: int) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor[(0,) * min(count, tensor.dim())].clone() if tensor.numel() else tensor


def _groups(case: Case) -> dict[str, list[Tensor]]:
    """Sets of operands that may have to change together."""
    every, first = operands(case), subjects(case)
    groups = {
        "all operands": every,
        "the operands of the first one's rank": [each for each in every if each.dim() == first[0].dim()],
        "the first operand": first,
        "the later operands": [each for each in every if not is_among(each, first)],
    }
    distinct = {tuple(map(id, group)): name for name, group in reversed(groups.items()) if group}
    return {name: group for name, group in groups.items() if name in distinct.values()}


def _changed(case: Case, name: str, chosen: list[Tensor], change: Callable[[Tensor], Tensor]) -> Case:
    return with_tensors(case, f"{case.name}, {name}", lambda each: change(each) if is_among(each, chosen) else each)


def in_each_rank(case: Case, free_values: bool) -> Iterator[Case]:
    rank = subjects(case)[0].dim()
    added = [(1,), (2,), (2, 1), (1, 2, 1), (2, 1, 1, 1), (2, *[1] * (_MAX_RANK - rank - 1))]
    for who, group in _groups(case).items():
        for count in range(1, max(each.dim() for each in group) + 1):
            yield _changed(case, f"{who} without {count} leading axes", group, _without_leading(count))
        for sizes in dict.fromkeys(each for each in added if len(each) + rank <= _MAX_RANK):
            yield _changed(case, f"{who} with the leading axes {sizes}", group, _with_leading(sizes, free_values))
        yield _changed(case, f"{who} with a last axis of 1", group, lambda each: each.unsqueeze(-1).clone())


def degenerate(case: Case) -> Iterator[Case]:
    """Each axis of length 0 and of length 1, and no axis at all."""
    first = subjects(case)[0]
    for who, group in _groups(case).items():
        yield _changed(case, f"{who} 0-d", group, _without_leading(_MAX_RANK))
        yield _changed(case, f"{who} of shape (0,)", group, lambda each: each.new_zeros(0))
        yield _changed(case, f"{who} with a leading axis of 0", group, _with_leading((0,), False))
        for axis in range(-first.dim(), 0):
            for length in (0, 1):
                name = f"axis {axis} of {who} of length {length}"
                yield _changed(case, name, group, _narrowing(axis, length))
    for size in dict.fromkeys(first.shape):
        yield with_tensors(case, f"{case.name}, each axis of {size} empty", _emptying(size))


def _narrowing(axis: int, length: int) -> Callable[[Tensor], Tensor]:
    return lambda x: x.narrow(axis, 0, length).clone() if x.dim() >= -axis and x.shape[axis] > length else x


def _emptying(size: int) -> Callable[[Tensor], Tensor]:
    return lambda x: x.new_zeros([0 if each == size else each for each in x.shape]) if size in x.shape else x


def broadcasting(case: Case) -> Iterator[Case]:
    """Each operand in turn against all the others: in shapes of their own, and by its leading axes alone."""
    every = operands(case)
    for position, chosen in enumerate(every[:4]) if len(every) > 1 else ():
        for own, others in _BROADCAST_SHAPES:

            def reshape(tensor: Tensor, chosen: Tensor = chosen, own: Shape = own, others: Shape = others) -> Tensor:
                return _filled_from(tensor, own if tensor is chosen else others)

            yield with_tensors(case, f"{case.name}, operand {position} of shape {own} against {others}", reshape)
        for name, change in {
            "with a leading axis": _with_leading((2,), False),
            "with a leading axis of 0": _with_leading((0,), False),
            "without its leading axis": _without_leading(1),
            "with a first axis of 1": _narrowing(-max(chosen.dim(), 1), 1),
        }.items():
            yield _changed(case, f"operand {position} {name}", [chosen], change)


def with_one_written_value(case: Case) -> Case:
    """For an operator in which either of two writes to one element may win. Both then write the same value."""
    first = subjects(case)
    values = [each for each in operands(case)[-1:] if not is_among(each, first) and each.dtype == first[0].dtype]
    is_an_index = len(operands(case)) == len(first) + 1
    changed = _changed(case, "", [] if is_an_index else values, lambda each: torch.full_like(each, 7))
    return dataclasses.replace(changed, name=case.name)
