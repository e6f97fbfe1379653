"""Helpers of all input families: copying a case with other tensors, and asking the CPU whether a call is valid."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from npu_conformance.cases import Case, named_tensors
from npu_conformance.errors import CaseRaised, case_code
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.torch_internals.eager import uninitialised_memory_as_nan
from npu_conformance.utils.stopwatch import host_work
from npu_conformance.utils.trees import map_leaves, named_leaves

T = TypeVar("T")
OPERAND_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.uint8, torch.bool)


def is_list_of_integers(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and all(type(each) is int for each in value)


def with_tensors(case: Case, name: str, change: Callable[[Tensor], Tensor]) -> Case:
    """`change` is asked once about each tensor, and returns it or what is to take its place."""
    changed: dict[int, Tensor] = {}

    def replace(value: Any) -> Any:
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return value
        if id(value) not in changed:
            with torch.no_grad():
                other = change(value)
            changed[id(value)] = value if other is value else other.detach().requires_grad_(value.requires_grad)
        return changed[id(value)]

    args, kwargs = map_leaves(replace, (case.args, case.kwargs))
    host_tensors = tuple(map(replace, case.host_tensors))
    return dataclasses.replace(case, name=name, args=args, kwargs=kwargs, host_tensors=host_tensors)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for _, leaf in named_leaves(tree, "") if isinstance(leaf, Tensor)]


def subjects(case: Case) -> list[Tensor]:
    """The first argument's tensors. Later ones may be indices, weights or bounds, whose values are not free."""
    return tensors_in(case.args[:1])


def is_among(tensor: Tensor, others: list[Tensor]) -> bool:
    return any(tensor is other for other in others)


def elements(case: Case) -> int:
    return sum(tensor.numel() for tensor in named_tensors(case.args, case.kwargs).values())


def operands(case: Case) -> list[Tensor]:
    return [each for each in tensors_in((case.args, case.kwargs)) if each.layout == torch.strided]


def outline(case: Case, exact: bool = True) -> tuple[object, ...]:
    """A call without the values of its tensors. If not `exact`, only the ranks and the types of its arguments."""

    def describe(leaf: Any) -> object:
        if not isinstance(leaf, Tensor):
            return repr(leaf) if exact or isinstance(leaf, str) else type(leaf)
        on_host = is_among(leaf, list(case.host_tensors))
        return (leaf.dtype, leaf.shape, leaf.stride(), leaf.storage_offset(), on_host) if exact else leaf.dim()

    return case.function, *((name, describe(leaf)) for name, leaf in named_leaves((case.args, case.kwargs), ""))


@host_work
def cpu_result(case: Case) -> list[Tensor] | BaseException | None:
    """The outputs on the CPU, or the error of an invalid call."""
    args, kwargs = place_arguments(case, Placement(CPU))
    try:
        with uninitialised_memory_as_nan():  # on an unusual input, a CPU kernel may not write its output
            with case_code():
                returned = case.function(*args, **kwargs)
            if returned is NotImplemented:  # how a method such as __rsub__ refuses
                return None
            outputs = tensors_in(returned)
            if roots := [output for output in outputs if output.requires_grad]:
                with case_code():
                    torch.autograd.backward(roots, [torch.zeros_like(root) for root in roots])
    except CaseRaised as raised:
        return raised.__cause__ and raised.__cause__.with_traceback(None)  # its frames would keep tensors alive
    return [output.detach() for output in outputs]


def cpu_outputs(case: Case) -> list[Tensor] | None:
    """The outputs on the CPU, or None for an invalid call. With this, a family needs no shape rules of operators."""
    result = cpu_result(case)
    return result if isinstance(result, list) else None


def is_ordinary(case: Case) -> bool:
    """A valid call with a finite result. NaN and the infinities have tests of their own, so that they hide nothing."""
    outputs = cpu_outputs(case)
    return outputs is not None and all(map(_is_finite, outputs))


def _is_finite(tensor: Tensor) -> bool:
    return tensor.dtype == torch.complex32 or bool(tensor.isfinite().all())


def evenly(items: list[T], limit: int) -> list[T]:
    """At most `limit` of the items, from the first on."""
    return items if len(items) <= limit else [items[step * len(items) // limit] for step in range(limit)]


def spread(cases: list[Case], limit: int) -> list[Case]:
    """The largest, and an even spread of the rest."""
    if len(cases) <= limit:
        return cases
    chosen = {max(range(len(cases)), key=lambda index: elements(cases[index]))}
    chosen |= {step * len(cases) // (limit - 1) for step in range(limit - 1)}
    return [cases[index] for index in sorted(chosen)]


def bases(samples: list[Case], limit: int) -> list[Case]:
    """Samples worth varying: their first argument has several elements."""
    return spread([case for case in samples if any(tensor.numel() > 1 for tensor in subjects(case))], limit)


def drawn_between(low: float, high: float, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if dtype.is_complex:
        return torch.complex(*(drawn_between(low, high, shape, dtype.to_real()) for _ in range(2)))
    if dtype.is_floating_point:
        return torch.empty(shape, dtype=torch.float64).uniform_(low, high).to(dtype)
    return torch.randint(int(low), int(high) + 1, shape).to(dtype)
