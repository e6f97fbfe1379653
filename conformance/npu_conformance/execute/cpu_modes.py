"""Torch modes for runs on the CPU: one keeps a function there, and one lists the operators that it uses."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from npu_conformance.execute.inputs import CPU, WIDER
from npu_conformance.torch_internals.eager import EagerDispatchMode, mkldnn_disabled
from npu_conformance.utils.trees import map_leaves

_NARROWING_METHODS = {
    getattr(torch.Tensor, narrow): getattr(torch.Tensor, wide)
    for wide, narrower in {"double": ("float", "half", "bfloat16"), "cdouble": ("cfloat", "chalf")}.items()
    for narrow in narrower
}
# These read a dtype as a description of bits or limits, not as a precision to compute in.
_KEEPS_DTYPE = (torch.Tensor.view, torch.view_copy)


class _OnCpu(TorchFunctionMode):
    def __init__(self, wide: bool, device_type: str) -> None:
        super().__init__()
        self._wide = wide
        self._device_type = device_type
        self._captured: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _KEEPS_DTYPE and any(isinstance(value, torch.dtype) for value in args):
            return func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") == self._device_type:  # x.npu(), x.cuda()
            return self._argument(args[0])
        if self._wide:
            func = _NARROWING_METHODS.get(func, func)
        args, kwargs = map_leaves(self._argument, (args, kwargs or {}))
        if func is torch.lstm and args and args[0].element_size() == 2:
            # Some CPUs fuse a 16-bit LSTM and round once. A device may round at each step, as PyTorch's kernel does.
            with mkldnn_disabled():
                return func(*args, **kwargs)
        return func(*args, **kwargs)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            widen = self._wide and value.dtype in WIDER
            if value.device.type != self._device_type and not widen:
                return value
            if id(value) not in self._captured:
                moved = value if value.is_cpu else value.detach().cpu()
                self._captured[id(value)] = value, moved.to(WIDER[value.dtype]) if widen else moved
            return self._captured[id(value)][1]
        if isinstance(value, torch.dtype) and self._wide:
            return WIDER.get(value, value)
        if isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == self._device_type:
            return CPU
        return value


@contextlib.contextmanager
def on_cpu(wide: bool, device_type: str) -> Iterator[None]:
    """Bring the tensors and devices that a function names itself to the CPU, and to float64 if `wide`."""
    if not wide and device_type == "cpu":
        yield
        return
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64 if wide else default)
    try:
        with _OnCpu(wide, device_type):
            yield
    finally:
        torch.set_default_dtype(default)


class OperatorLog(EagerDispatchMode):
    """Collects the names of the ATen operators that run, except views."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not func.is_view:
            self.names.add(func.overloadpacket.__name__.rstrip("_"))
        return func(*args, **(kwargs or {}))
