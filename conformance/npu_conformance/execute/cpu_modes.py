"""Torch modes for runs on the CPU: one keeps a function there, and one lists the operators that it uses."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from npu_conformance.errors import CheckFailed
from npu_conformance.execute.inputs import CPU, WIDER
from npu_conformance.torch_internals.custom_operators import CustomCall, is_custom
from npu_conformance.torch_internals.eager import CpuKernelMode, mkldnn_disabled, without_compiling
from npu_conformance.utils.state import holds_tensors
from npu_conformance.utils.trees import cloned, map_leaves
from npu_reports.outcomes import Outcome

_NARROWING_METHODS = {
    getattr(torch.Tensor, narrow): getattr(torch.Tensor, wide)
    for wide, narrower in {"double": ("float", "half", "bfloat16"), "cdouble": ("cfloat", "chalf")}.items()
    for narrow in narrower
}
# These read a dtype as a description of bits or limits, not as a precision to compute in.
_KEEPS_DTYPE = (torch.Tensor.view, torch.view_copy)
_UNREACHABLE_PARAMETER = (
    "the function uses a tensor on the device that requires its gradient and is not among its arguments, so that "
    "gradient cannot be compared. Pass the tensor or its module as an argument, or detach it."
)


class _OnCpu(TorchFunctionMode):
    def __init__(self, wide: bool, device_type: str, calls: list[CustomCall] | None) -> None:
        super().__init__()
        self._wide, self._calls = wide, calls
        self._device_type, self._narrow_default = device_type, torch.get_default_dtype()
        self._captured: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _KEEPS_DTYPE and any(isinstance(value, torch.dtype) for value in args):
            return func(*args, **(kwargs or {}))
        if func is torch.device and len(args) + len(kwargs or {}) == 2:  # it becomes the CPU where it is used
            return func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") == self._device_type:  # x.npu(), x.cuda()
            return self._argument(args[0])
        if self._wide and kwargs and kwargs.get("generator") is not None and not holds_tensors((args, kwargs)):
            # A generator gives other numbers in float64, and the reference must have the same ones.
            with _default_dtype(self._narrow_default):
                drawn = func(*args, **{**kwargs, "device": CPU})
            return self._argument(drawn)
        if self._wide:
            func = _NARROWING_METHODS.get(func, func)
        args, kwargs = map_leaves(self._argument, (args, kwargs or {}))
        if self._calls is not None and is_custom(func):
            self._calls.append(CustomCall(func, *cloned((args, kwargs))))
        if func is torch.lstm:
            # Some CPUs fuse an LSTM and round less often. A device may round at each step, as PyTorch's kernel does.
            with mkldnn_disabled():
                return func(*args, **kwargs)
        return func(*args, **kwargs)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            widen = self._wide and value.dtype in WIDER
            if value.device.type != self._device_type and not widen:
                return value
            if not value.is_cpu and value.requires_grad and torch.is_grad_enabled():
                raise CheckFailed(Outcome.FAIL, _UNREACHABLE_PARAMETER)
            if id(value) not in self._captured:
                moved = value if value.is_cpu else value.detach().cpu()
                self._captured[id(value)] = value, moved.to(WIDER[value.dtype]) if widen else moved
            return self._captured[id(value)][1]
        if isinstance(value, torch.dtype) and self._wide:
            return WIDER.get(value, value)
        if isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == self._device_type:
            return CPU
        return value


def autocast_dtype(device_type: str) -> torch.dtype | None:
    """The dtype of the autocast block that is open for this type of device, if any."""
    is_on = hasattr(torch, device_type) and torch.is_autocast_enabled(device_type)
    return torch.get_autocast_dtype(device_type) if is_on else None


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextlib.contextmanager
def on_cpu(
    wide: bool, device_type: str, autocast: torch.dtype | None = None, calls: list[CustomCall] | None = None
) -> Iterator[None]:
    """Bring the tensors and devices that a function names itself to the CPU, and to float64 if `wide`.

    `autocast` is the dtype of the caller's autocast block for the device. `calls` collects those of custom operators.
    """
    with contextlib.ExitStack() as modes:
        modes.enter_context(without_compiling())
        if autocast and not wide:
            modes.enter_context(torch.autocast("cpu", autocast))
        if wide or device_type != "cpu":
            mode = _OnCpu(wide, device_type, calls)
            modes.enter_context(_default_dtype(torch.float64 if wide else torch.get_default_dtype()))
            modes.enter_context(mode)
        yield


class OperatorLog(CpuKernelMode):
    """Collects the names of the ATen operators that run, except views, and the narrowest dtype that they round to."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()
        self.coarsest_eps = 0.0

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if not func.is_view:
            self.names.add(func.overloadpacket.__name__.rstrip("_"))
            if isinstance(result, torch.Tensor) and result.dtype in WIDER:
                self.coarsest_eps = max(self.coarsest_eps, torch.finfo(result.dtype).eps)
        return result
