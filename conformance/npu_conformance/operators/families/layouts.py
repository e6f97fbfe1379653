"""The same call with its tensors laid out otherwise in memory."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from npu_conformance.cases import Case, named_tensors
from npu_conformance.errors import CaseRaised, case_code
from npu_conformance.execute.inputs import Placement, place_arguments
from npu_conformance.execute.outputs import significant_strides
from npu_conformance.operators.families.common import cpu_outputs, is_among, subjects, tensors_in, with_tensors

_PADDING = 3  # what lies between the elements: valid as a value and as most indices, and wrong as either


def transposed(tensor: Tensor) -> Tensor:
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def sliced(tensor: Tensor) -> Tensor:
    """Every second element of longer rows."""
    if not tensor.dim():
        return offset(tensor)
    *rows, columns = tensor.shape
    return _padding(tensor, (*rows, 2 * columns + 3))[..., 1 : 2 * columns + 1 : 2].copy_(tensor)


def padded_rows(tensor: Tensor) -> Tensor:
    """Each row is dense, so a kernel may wrongly treat the whole tensor as dense."""
    if not tensor.dim():
        return tensor
    *rows, columns = tensor.shape
    return _padding(tensor, (*rows, columns + 3))[..., :columns].copy_(tensor)


def offset(tensor: Tensor) -> Tensor:
    """Contiguous but not aligned. The memory after it shows a write past the end."""
    return _padding(tensor, (tensor.numel() + 12,))[3:-9].view(tensor.shape).copy_(tensor)


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 2 else tensor


def expanded(tensor: Tensor) -> Tensor:
    """The first slice, repeated by a stride of 0. Unlike the others, this changes values."""
    axis = next((axis for axis, size in enumerate(tensor.shape) if size > 1), None)
    return tensor if axis is None else tensor.narrow(axis, 0, 1).clone().expand(tensor.shape)


def _column_major(tensor: Tensor) -> Tensor:
    return tensor.mT.contiguous().mT if tensor.dim() > 1 else tensor


def _padding(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.full(shape, _PADDING).to(like.dtype)


LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "transposed": transposed,
    "sliced": sliced,
    "with padded rows": padded_rows,
    "offset": offset,
    "channels last": channels_last,
}


def laid_out(case: Case, layout: str) -> Case:
    return with_tensors(case, f"{case.name}, {layout}", LAYOUTS[layout])


def in_each_layout(case: Case, may_expand: bool) -> Iterator[Case]:
    """Every tensor in one layout, then layouts that differ between operands."""
    first = subjects(case)
    variants = [laid_out(case, layout) for layout in LAYOUTS]
    variants += [
        with_tensors(case, f"{case.name}, first operand transposed", _only(first, transposed)),
        with_tensors(case, f"{case.name}, later operands transposed", _only(_later(case), transposed)),
    ]
    if may_expand:
        later = [tensor for tensor in _later(case) if tensor.is_floating_point()]
        variants += [
            with_tensors(case, f"{case.name}, first operand expanded", _only(first, expanded)),
            with_tensors(case, f"{case.name}, later operands expanded", _only(later, expanded)),
        ]
    seen = {_geometry(case)}
    for variant in variants:
        if _geometry(variant) not in seen:
            seen.add(_geometry(variant))
            yield variant


def permuted(case: Case) -> Iterator[Case]:
    """Operands that are dense, with their axes in another order."""
    swapped = with_tensors(case, f"{case.name}, last two axes swapped", _column_major)
    first_alone = with_tensors(case, f"{case.name}, first operand transposed", _only(subjects(case), transposed))
    variants = laid_out(case, "transposed"), swapped, first_alone
    return (each for each in variants if _geometry(each) != _geometry(case))


def has_promised_strides(case: Case) -> bool:
    """Whether the meta kernel gives the CPU's strides. Compilers rely on those."""
    args, kwargs = place_arguments(case, Placement(torch.device("meta")))
    try:
        with case_code():
            promised = case.function(*args, **kwargs)
    except CaseRaised:  # the result depends on values
        return False
    on_meta, on_cpu = (list(map(significant_strides, tensors_in(each))) for each in (promised, cpu_outputs(case)))
    return on_meta == on_cpu


def _later(case: Case) -> list[Tensor]:
    return [each for each in named_tensors(case.args, case.kwargs).values() if not is_among(each, subjects(case))]


def _only(chosen: list[Tensor], change: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda tensor: change(tensor) if is_among(tensor, chosen) else tensor


def _geometry(case: Case) -> tuple[object, ...]:
    tensors = named_tensors(case.args, case.kwargs).values()
    return tuple((each.stride(), each.storage_offset()) for each in tensors if each.layout == torch.strided)
