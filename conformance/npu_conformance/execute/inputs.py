"""Copies a case's arguments to the device of a run, keeping strides, offsets and shared storage."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.torch_internals.lazy_tensors import negated_view
from npu_conformance.utils.state import devices_and_operators_in, holds_tensors, is_object
from npu_conformance.utils.trees import map_leaves
from npu_reports.outcomes import Outcome

Perturbation = Callable[[torch.Tensor, torch.dtype], torch.Tensor]  # given float values and their original dtype
CPU = torch.device("cpu")
WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex32: torch.complex128,
    torch.complex64: torch.complex128,
}
_NOT_COPIED = "cannot be copied, and each run needs its own copy."


@dataclass(frozen=True)
class Placement:
    """How the inputs of a run are made: on which device, whether in float64, and with which change of values."""

    device: torch.device
    wide: bool = False
    perturb: Perturbation | None = None

    def copy_of(self, values: torch.Tensor) -> torch.Tensor:
        original = values.dtype
        if self.wide:
            values = values.cpu()  # first, because Ascend casts to float32 when asked for float64
            values = values.to(WIDER.get(original, original))
        if self.perturb and (values.is_floating_point() or values.is_complex()) and values.layout == torch.strided:
            values = self.perturb(values.cpu(), original)
        return values.to(self.device, copy=True)


def whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    """Every element of the storage under `tensor`, as it lies in memory."""
    tensor = tensor.detach()
    tensor = tensor.conj() if tensor.is_conj() else tensor
    tensor = negated_view(tensor) if tensor.is_neg() else tensor
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def element_bytes(on_host: torch.Tensor) -> memoryview:
    """The elements in row-major order, whatever the strides."""
    return on_host.new_empty(on_host.numel()).copy_(on_host.reshape(-1)).view(torch.uint8).numpy().data


def storage_identity(tensor: torch.Tensor) -> tuple[torch.device, int] | None:
    """Equal for tensors that share storage. None for a tensor with no memory."""
    if tensor.layout != torch.strided or not (address := tensor.untyped_storage().data_ptr()):
        return None
    return tensor.device, address


def place_arguments(case: Case, place: Placement) -> tuple[tuple[Any, ...], dict[str, Any]]:
    copier = _Copier(place, case.host_tensors)
    return map_leaves(copier.argument, case.args), map_leaves(copier.argument, case.kwargs)


class _Copier:
    def __init__(self, place: Placement, host_tensors: tuple[torch.Tensor, ...]) -> None:
        self._place = place
        self._on_cpu = {id(tensor) for tensor in host_tensors}
        self._copies: dict[int, Any] = {}  # by id of the original, which makes it a memo for deepcopy too
        self._storages: dict[object, torch.Tensor] = {}

    def argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if id(value) not in self._copies:
                tensor = self._copies[id(value)] = self._tensor(value)
                if value.requires_grad and value.is_leaf and value.grad is not None:
                    tensor.grad = self.argument(value.grad)
            return self._copies[id(value)]
        if isinstance(value, torch.device):
            return self._place.device
        if isinstance(value, (Iterator, set, frozenset)) and (isinstance(value, Iterator) or holds_tensors([*value])):
            raise CheckFailed(Outcome.FAIL, f"an argument of type {type(value).__name__} {_NOT_COPIED} Pass a list.")
        return self._object(value) if is_object(value) or isinstance(value, np.ndarray) else value

    def _object(self, value: Any) -> Any:
        tensors = named_tensors((value,), {}).values()
        for tensor in tensors:
            self.argument(tensor)
        for each in devices_and_operators_in(value):
            self._copies[id(each)] = self._place.device if isinstance(each, torch.device) else each
        try:
            return copy.deepcopy(value, self._copies)
        except (TypeError, RuntimeError, copy.Error) as error:
            if not tensors:
                return value  # such as an open file
            summary = f"an argument of type {type(value).__name__} {_NOT_COPIED} Pass its tensors instead."
            raise CheckFailed(Outcome.FAIL, summary, [first_line(error)]) from error

    def _tensor(self, source: torch.Tensor) -> torch.Tensor:
        place = self._place
        if id(source) in self._on_cpu:
            place = Placement(CPU, place.wide, place.perturb)
        if source.layout == torch.strided:
            tensor = self._storage(source, place).as_strided(source.shape, source.stride(), source.storage_offset())
            tensor = tensor.conj() if source.is_conj() else tensor
            tensor = negated_view(tensor) if source.is_neg() else tensor
        else:
            tensor = place.copy_of(source.detach())
        if isinstance(source, torch.nn.Parameter):
            return torch.nn.Parameter(tensor, source.requires_grad)
        if source.requires_grad and not source.is_leaf:
            return _Intermediate.apply(torch.zeros((), requires_grad=True), [tensor.detach()])
        return tensor.detach().requires_grad_(source.requires_grad)

    def _storage(self, source: torch.Tensor, place: Placement) -> torch.Tensor:
        identity = storage_identity(source) or id(source)
        # Widening changes the size of an element, so views of one storage in two dtypes are no longer shared.
        key = (identity, source.dtype if place.wide else None)
        if key not in self._storages:
            self._storages[key] = place.copy_of(whole_storage(source))
        storage = self._storages[key]
        if place.wide or storage.dtype == source.dtype:
            return storage
        return storage.new_empty(0, dtype=source.dtype).set_(storage.untyped_storage())


class _Intermediate(torch.autograd.Function):
    """Gives a tensor a history without copying it, so that it may be written in place as its original may."""

    @staticmethod
    def forward(ctx: Any, root: torch.Tensor, boxed: list[torch.Tensor]) -> torch.Tensor:
        return boxed[0]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, None]:
        return None, None
