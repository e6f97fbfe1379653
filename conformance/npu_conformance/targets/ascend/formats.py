"""Ascend's private storage formats and its old checkpoint format. This module owns torch_npu's names for them."""

import contextlib
import sys
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch

from npu_conformance.torch_internals.eager import typed_storage

# The tiled formats, by name: their number, and the rank of the tensors that they are for.
FORMATS = {"FRACTAL_NZ": (29, 2), "NC1HWC0": (3, 4), "FRACTAL_Z": (4, 4), "NDC1HWC0": (32, 5)}
_BASE_FORMATS = (0, 1, 2, 27, 30)
_NZ_VARIANTS = range(50, 55)
_ASCEND_950 = 260


def _torch_npu() -> Any:
    return sys.modules.get("torch_npu")


def absence() -> str | None:
    """Why this process has none of this, as the reason for a skip."""
    return None if _torch_npu() else "only torch_npu has this storage format"


def limit() -> str | None:
    """Why tensors cannot be held in private formats here."""
    if absence():
        return absence()
    if _torch_npu().npu.utils.get_soc_version() >= _ASCEND_950:
        return "private formats cannot be enabled on Ascend 950"
    return None


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """They are off by default on A2 and A3, where a cast then quietly gives the base format."""
    config = _torch_npu().npu.config
    before = _torch_npu()._C._npu_getOption("ALLOW_INTERNAL_FORMAT")  # the public setting cannot be read
    config.allow_internal_format = True
    try:
        yield
    finally:
        config.allow_internal_format = before != b"disable"


def cast(tensor: torch.Tensor, name: str) -> torch.Tensor:
    return _torch_npu().npu_format_cast(tensor, FORMATS[name][0])


def format_of(tensor: torch.Tensor) -> str:
    number = int(_torch_npu().get_npu_format(tensor))
    names = {known: name for name, (known, _) in FORMATS.items()} | dict.fromkeys(_NZ_VARIANTS, "FRACTAL_NZ")
    return "base" if number in _BASE_FORMATS else names.get(number, str(number))


def is_refusal(error: Exception) -> bool:
    """Whether torch_npu says that an operator takes only base formats, which is a declared limit."""
    return "not support internal format" in str(error)


def is_private(tensor: torch.Tensor) -> bool:
    return bool(_torch_npu()) and tensor.device.type == "npu" and format_of(tensor) != "base"


class SavedByOldRelease:
    """Pickles a host tensor as torch_npu before 2.1 pickled one that was on a card. Newer releases still load that."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        tensor = self._tensor
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        hooks: OrderedDict[int, Any] = OrderedDict()
        arguments = typed_storage(tensor), *layout, tensor.requires_grad, hooks, False
        return _torch_npu().utils.storage._rebuild_npu_tensor, arguments
