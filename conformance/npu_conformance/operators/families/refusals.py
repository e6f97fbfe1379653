"""Calls that the CPU refuses, and that every device must therefore refuse."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.operators.families.common import cpu_outputs, cpu_result, operands, with_tensors

# What the CPU lacks, another device may have.
_A_LIMIT_OF_THE_CPU = re.compile(r"not implemented|\bcpu\b|CPU|INTERNAL ASSERT|mkl|MKL|LAPACK|could not (create|con)")


def refusal_of(case: Case) -> type[Exception] | None:
    """The type of the CPU's error, if it comes from shapes, dtypes or options alone.

    A card finds a bad index or probability only inside its kernel, and is then unusable. So those calls are left out.
    """
    error = cpu_result(case)
    if not isinstance(error, (RuntimeError, IndexError, ValueError)) or _A_LIMIT_OF_THE_CPU.search(str(error)):
        return None
    tensors = operands(case)
    indexes_nothing = any(not each.numel() for each in tensors) and any(map(_may_hold_indices, tensors))
    if indexes_nothing or isinstance(error, (NotImplementedError, torch.linalg.LinAlgError)):
        return None
    for integer, real in ((0, 0.5), (1, 1.0)):
        if str(cpu_result(_filled(case, integer, real))) != str(error):
            return None
    return type(error)


def _may_hold_indices(tensor: Tensor) -> bool:
    return tensor.numel() > 0 and not (tensor.is_floating_point() or tensor.is_complex())


def _filled(case: Case, integer: int, real: float) -> Case:
    storages: dict[int, torch.UntypedStorage] = {}

    def fill(tensor: Tensor) -> Tensor:
        """Operands that overlap still do."""
        storage = storages.setdefault(tensor.untyped_storage().data_ptr(), tensor.untyped_storage().clone())
        whole = tensor.new_empty(0).set_(storage).fill_(integer if _may_hold_indices(tensor) else real)
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    return with_tensors(case, case.name, lambda each: fill(each) if each.numel() else each)


def _overlapping(tensor: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """A copy of the tensor, and a tensor of this shape that starts one element later in the same memory."""
    memory = tensor.new_ones(max(tensor.numel(), shape.numel()) + 1)
    return memory[: tensor.numel()].view(tensor.shape).copy_(tensor), memory[1 : shape.numel() + 1].view(shape)


def _one_element_repeated(like: Tensor) -> Tensor:
    return like.new_ones(()).expand(like.shape)


def with_bad_out(case: Case) -> Iterator[Case]:
    outputs, first = cpu_outputs(case) or [], case.args[0]
    if len(outputs) != 1 or outputs[0].numel() < 2:
        return

    def into(name: str, out: Tensor, first: Tensor = first) -> Case:
        args, kwargs = (first, *case.args[1:]), {**case.kwargs, "out": out}
        return dataclasses.replace(case, name=f"{case.name}, out= {name}", args=args, kwargs=kwargs)

    yield into("with a stride of 0", _one_element_repeated(outputs[0]))
    yield into("of an integer type", torch.zeros(outputs[0].shape, dtype=torch.int32))
    if outputs[0].dtype == first.dtype:
        copy, shifted = _overlapping(first, outputs[0].shape)
        yield into("that overlaps the input", shifted, copy)


def with_bad_destination(case: Case, in_place: Callable[..., Any]) -> Iterator[Case]:
    def onto(name: str, *args: Any) -> Case:
        return dataclasses.replace(case, name=f"{case.name}, in place {name}", function=in_place, args=args)

    first, *rest = case.args
    yield onto("with a stride of 0", _one_element_repeated(first), *rest)
    for position, other in enumerate(rest):
        if isinstance(other, Tensor) and other.dtype == first.dtype and other.numel() > 1:
            copy, shifted = _overlapping(first, other.shape)
            yield onto(f"overlapping argument {position + 1}", copy, *rest[:position], shifted, *rest[position + 1 :])
