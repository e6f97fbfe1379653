"""The tensors that a collective is given: in a layout, and with what each must hold afterwards."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from npu_conformance.distributed.collective import Expected
from npu_conformance.targets.ascend import formats

_FILLER = 77
_MARGIN = 3  # elements, so that the start is not aligned

# A view of the given shape on a flat storage, which has room for twice its elements and two margins.
_View = Callable[[Tensor, torch.Size], Tensor]
LAYOUTS: dict[str, _View] = {
    "contiguous": lambda flat, shape: flat[: shape.numel()].view(shape),
    "offset": lambda flat, shape: flat[_MARGIN : _MARGIN + shape.numel()].view(shape),
    "transposed": lambda flat, shape: flat[: shape.numel()].view(shape[::-1]).permute(*reversed(range(len(shape)))),
    "strided": lambda flat, shape: flat[: 2 * shape.numel() : 2].view(shape),
    "channels_last": lambda flat, shape: flat[: shape.numel()].view(shape[0], *shape[2:], shape[1]).movedim(-1, 1),
}
NOT_CONTIGUOUS = ("transposed", "strided", "channels_last")


def filled(like: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.full(like.shape, _FILLER).to(dtype)


class Buffer:
    """A tensor on the device. It is laid out on the CPU and read back whole, so no kernel of the device is involved."""

    def __init__(self, name: str, values: Tensor, expected: Expected | None, layout: str, device: torch.device) -> None:
        self._name, self._expected, self._shape = name, expected, values.shape
        self._view = LAYOUTS.get(layout)
        if self._view is None:
            self._whole = self.tensor = formats.cast(values.to(device), layout)
            if formats.format_of(self.tensor) != layout:
                raise AssertionError(f"a cast to {layout} gave the format {formats.format_of(self.tensor)}")
            return
        # An empty tensor has no memory at all, as one from torch.empty(0) has none.
        room = 2 * (values.numel() + _MARGIN) if values.numel() or layout != "contiguous" else 0
        self._before = torch.full((room,), _FILLER).to(values.dtype)
        view = self._view(self._before, values.shape).copy_(values)
        self._whole = self._before.to(device, copy=True)
        self.tensor = self._whole.as_strided(view.shape, view.stride(), view.storage_offset())

    def problems(self) -> Iterator[str]:
        whole = self._whole.to("cpu", copy=True)
        found = self._view(whole, self._shape) if self._view else whole
        if self._expected and (difference := _difference(found, self._expected)):
            yield f"{self._name}: {difference}"
        if self._view:
            found.copy_(self._view(self._before, self._shape))
            if count := int((whole != self._before).sum()):
                yield f"{self._name}: {count} elements of its storage were overwritten, outside the tensor"


def _difference(found: Tensor, expected: Expected) -> str | None:
    wanted, tolerance = expected.values, expected.tolerance
    wrong = found != wanted if tolerance is None else ~((found - wanted).abs() <= tolerance)
    if not wrong.any():
        return None
    at = tuple(wrong.nonzero()[0].tolist())
    rule = "an exact match is required" if tolerance is None else f"the tolerance is {tolerance[at].item():.3g}"
    count = f"{int(wrong.sum())} of {math.prod(found.shape)} elements differ"
    return f"{count}; at {list(at)} it is {found[at].item()}, but should be {wanted[at].item()}; {rule}"
