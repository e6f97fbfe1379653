"""Other ways to call the same operator: in place, through `out=`, with a scalar, with operands of two dtypes."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.dtypes import dtype_name
from npu_conformance.operators.families import layouts
from npu_conformance.operators.families.common import OPERAND_DTYPES, cpu_outputs, drawn_between, subjects, with_tensors

_STALE = 5  # an output's value before the call. It shows if a kernel adds to it or skips an element


def written_in_place(case: Case, function: Callable[..., Any]) -> Case:
    return dataclasses.replace(case, name=f"{case.name}, in place", function=function)


def in_place(case: Case, function: Callable[..., Any]) -> Iterator[Case]:
    """Also on a slice, where a write out of bounds changes the storage around it."""
    written = written_in_place(case, function)
    yield written
    yield from (layouts.laid_out(written, layout) for layout in ("sliced", "offset", "transposed"))


def into_out(case: Case) -> Iterator[Case]:
    shapes: dict[str, Callable[[Tensor], Tensor]] = {
        "out=": lambda out: out,
        "out= sliced": layouts.sliced,
        "out= transposed": layouts.transposed,
        "out= to be resized": lambda out: out.new_empty(0),
    }
    outputs = cpu_outputs(case) or []
    for name, shape in shapes.items() if outputs else ():
        outs = tuple(shape(torch.full(output.shape, _STALE).to(output.dtype)) for output in outputs)
        kwargs = {**case.kwargs, "out": outs[0] if len(outs) == 1 else outs}
        yield dataclasses.replace(case, name=f"{case.name}, {name}", kwargs=kwargs)


def onto_itself(case: Case, arity: int, has_out: bool) -> Iterator[Case]:
    """For an elementwise function, whose operands and output may all be one tensor."""
    first = case.args[0]
    if arity == 2:
        yield _with_operands(case, "one tensor twice", first, first)
    if has_out:
        yield dataclasses.replace(case, name=f"{case.name}, out= its input", kwargs={**case.kwargs, "out": first})


def with_scalar(case: Case, scalar: Any) -> Case:
    return _with_operands(case, f"scalar {scalar}", case.args[0], scalar)


def with_scalars(case: Case, on_the_left: bool) -> Iterator[Case]:
    """No half type holds 0.1 or 2049, and float32 does not hold 2**24 + 1."""
    first = case.args[0]
    scalars: list[Any] = [3, -2, 2, 0.5, 0.1, True]
    scalars += {torch.int32: [2**24 + 1], torch.int64: [2**24 + 1, 2**53 + 1], torch.float32: [2049]}.get(
        first.dtype, []
    )
    yield from (with_scalar(case, scalar) for scalar in scalars)
    if on_the_left:
        yield _with_operands(case, "scalar 3 on the left", 3, case.args[1])
    on_host = torch.tensor(3).to(first.dtype)
    yield dataclasses.replace(_with_operands(case, "0-d operand on the CPU", first, on_host), host_tensors=(on_host,))


def with_mixed_dtypes(case: Case, dtypes: Sequence[torch.dtype] = OPERAND_DTYPES) -> Iterator[Case]:
    first, second = case.args[:2]
    for dtype in dtypes:
        if dtype != first.dtype:
            other = drawn_between(1, 7, tuple(second.shape), dtype)
            yield _with_operands(case, f"second operand {dtype_name(dtype)}", first, other)


def with_wider_scalar_tensor(case: Case) -> Case:
    """In type promotion, a 0-d tensor does not widen a tensor of the same kind."""
    first = case.args[0]
    widest = torch.float32 if first.is_floating_point() else torch.int64
    return _with_operands(case, f"second operand 0-d {dtype_name(widest)}", first, torch.tensor(3, dtype=widest))


def zero_dimensional(case: Case) -> Case:
    return with_tensors(
        case, f"{case.name}, 0-d", lambda tensor: tensor.flatten()[0].clone() if tensor.numel() else tensor
    )


def flattened(case: Case) -> Case:
    return with_tensors(case, f"{case.name}, flat", lambda tensor: tensor.flatten().clone() if tensor.dim() else tensor)


def folded(case: Case) -> Case:
    """Vectors as matrices of four rows, which can be transposed."""

    def fold(tensor: Tensor) -> Tensor:
        if tensor.dim() != 1:
            return tensor
        return torch.stack([tensor.roll(row) for row in range(4)]) if len(tensor) % 4 else tensor.reshape(4, -1).clone()

    return with_tensors(case, f"{case.name}, folded", fold)


def has_tensor_first(case: Case) -> bool:
    return bool(subjects(case)) and isinstance(case.args[0], Tensor)


def _with_operands(case: Case, name: str, left: Any, right: Any) -> Case:
    return dataclasses.replace(case, name=f"{case.name}, {name}", args=(left, right, *case.args[2:]))
