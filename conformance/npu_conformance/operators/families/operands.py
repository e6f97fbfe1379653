"""The same call with one operand of another kind: another dtype, a number, or a 0-d tensor on the CPU."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.dtypes import dtype_name
from npu_conformance.operators.families.common import OPERAND_DTYPES, operands, with_tensors
from npu_conformance.utils.trees import map_leaves

_MAX_OPERANDS = 5
# Neighbours are equal as numbers, or in their bytes. A cache of kernels must still tell them apart.
_ALIKE_NUMBERS = (1, 1.0, True, 1, 0.0, 0, False, 2, 2.0)
_SAME_BYTES_AS_TWO = 2**62


def _replaced(case: Case, name: str, old: Tensor, new: Any) -> Case:
    args, kwargs = map_leaves(lambda leaf: new if leaf is old else leaf, (case.args, case.kwargs))
    on_host = tuple(new if each is old else each for each in case.host_tensors)
    return dataclasses.replace(case, name=f"{case.name}, {name}", args=args, kwargs=kwargs, host_tensors=on_host)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    real = tensor.detach().real if tensor.is_complex() else tensor.detach()
    return (real.abs() if dtype == torch.uint8 and real.dtype.is_signed else real).to(dtype)


def _first_element(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten()[0].clone()


def with_other_dtypes(case: Case, free_values: bool) -> Iterator[Case]:
    """Values that obey a condition, such as a definite matrix, stay floats or stay integers."""
    every = operands(case)
    for position, tensor in enumerate(every[:_MAX_OPERANDS]) if len(every) > 1 else ():
        for dtype in OPERAND_DTYPES:
            if dtype != tensor.dtype and (free_values or dtype.is_floating_point == tensor.is_floating_point()):
                yield _replaced(case, f"operand {position} in {dtype_name(dtype)}", tensor, _cast(tensor, dtype))
    # Mixed precision keeps weights and statistics in float32.
    if len(every) > 2 and every[0].element_size() == 2:
        name = f"{case.name}, later operands in float32"
        yield with_tensors(case, name, lambda x: x.float() if x is not every[0] and x.is_floating_point() else x)


def with_scalar_operands(case: Case, on_host: Collection[int]) -> Iterator[Case]:
    """0-d operands in three dtypes, and Python numbers. `on_host` has the positions that take a tensor on the CPU."""
    every = operands(case)
    for position, tensor in enumerate(every[:_MAX_OPERANDS]) if len(every) > 1 else ():
        for dtype in dict.fromkeys((tensor.dtype, torch.float32, torch.int64)) if tensor.numel() else ():
            scalar, name = _cast(_first_element(tensor), dtype), f"operand {position} 0-d in {dtype_name(dtype)}"
            yield _replaced(case, name, tensor, scalar)
            if any(case.args[at] is tensor for at in on_host if at < len(case.args)):
                changed = _replaced(case, f"{name} on the CPU", tensor, scalar)
                yield dataclasses.replace(changed, host_tensors=(*changed.host_tensors, scalar))
        for number in (3, 2.5) if position else ():
            yield _replaced(case, f"operand {position} the number {number}", tensor, number)


def with_alike_numbers(case: Case) -> Iterator[Case]:
    """Calls to be made in this order, which differ only in the type of the second argument."""
    is_float32 = operands(case)[0].dtype == torch.float32
    for number in (*_ALIKE_NUMBERS, *([_SAME_BYTES_AS_TWO] if is_float32 else [])):
        args = case.args[0], number, *case.args[2:]
        yield dataclasses.replace(case, name=f"{case.name}, then {number!r}", args=args)


def with_some_gradients(case: Case) -> Iterator[Case]:
    """Each differentiable operand alone, and all but each one."""
    wanted = [each for each in operands(case) if each.requires_grad][:_MAX_OPERANDS]
    sizes = {1, len(wanted) - 1} if len(wanted) > 1 else set()
    for chosen in (each for size in sorted(sizes) for each in itertools.combinations(range(len(wanted)), size)):
        changed = case
        for position, tensor in enumerate(wanted):
            changed = changed if position in chosen else _replaced(changed, "", tensor, tensor.detach())
        yield dataclasses.replace(changed, name=f"{case.name}, gradients of the operands {list(chosen)} only")
