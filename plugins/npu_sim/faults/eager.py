"""Faults around eager operators: a Python kernel stands in front of each overload's real one."""

import contextlib
import difflib
from typing import Any

import torch
from torch._guards import TracingContext
from torch._ops import OpOverload

from npu_sim.errors import SimulatorError
from npu_sim.faults.effects import tensors_in
from npu_sim.faults.firing import Planted, run_through
from npu_sim.faults.replacements import Real, instead_of_kernel


def check_exists(text: str, operator: str) -> None:
    if not _overloads(operator):
        raise SimulatorError(f"The fault {text} names no ATen operator.{_suggestion(operator)}")


def check_reaches_device(text: str, operator: str) -> None:
    if not _reaches_device(operator):
        raise SimulatorError(
            f"The fault {text} could never fire: PyTorch breaks {operator} into other operators before it reaches a "
            f"device. Name one of those.{_suggestion(operator)}"
        )


def _suggestion(operator: str) -> str:
    names = {name[6:].partition(".")[0] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")}
    nearest = [name for name in difflib.get_close_matches(operator, names, n=5) if _reaches_device(name)]
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def _overloads(operator: str) -> list[OpOverload]:
    packet = getattr(torch.ops.aten, operator, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return []
    overloads = (getattr(packet, name) for name in packet.overloads())
    return [op for op in overloads if torch._C._dispatch_has_kernel(op.name())]  # the rest are TorchScript's


def _is_decomposed(overload: OpOverload) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(overload.name(), "CompositeImplicitAutograd") and not has_kernel(overload.name(), "CPU")


def _reaches_device(operator: str) -> bool:
    overloads = _overloads(operator)
    functional = [op for op in overloads if not op._schema.is_mutable]
    return not all(map(_is_decomposed, functional or overloads))


class _Interceptor:
    def __init__(self, overload: OpOverload) -> None:
        self.faults: list[Planted] = []
        self._schema = overload._schema
        self._undo = contextlib.ExitStack()
        self._undo.enter_context(instead_of_kernel(overload, self._call))

    def close(self) -> None:
        self._undo.close()

    def _call(self, real: Real, /, *args: Any, **kwargs: Any) -> Any:
        tensors = tensors_in((args, kwargs))
        given = dict(zip((parameter.name for parameter in self._schema.arguments), args, strict=False)) | kwargs
        written = [given.get(p.name) for p in self._schema.arguments if p.alias_info and p.alias_info.is_write]
        current = torch.device("npu", torch.accelerator.current_device_index())
        device = next((tensor.device for tensor in tensors if tensor.device.type == "npu"), current)

        def run() -> Any:
            restored = [
                _as_tensor(arg, tensors) if isinstance(parameter.type, torch.TensorType) else arg
                for arg, parameter in zip(args, self._schema.arguments, strict=False)
            ]
            return real(*restored, **kwargs)

        if TracingContext.try_get() is not None:  # a wrong constant, folded now, would stay in Inductor's cache
            return run()
        name = self._schema.name.removeprefix("aten::")
        return run_through(self.faults, name, device, tensors, tensors_in(written), run, given)


def _as_tensor(value: Any, others: list[torch.Tensor]) -> Any:
    """The 2 in `x * 2` reaches Python as a number, and must go back as a tensor that promotes as the number would."""
    if not isinstance(value, int | float | complex):
        return value
    widest = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}[type(value)]
    exact = torch.scalar_tensor(value, dtype=widest, device="cpu")
    if not others or torch.result_type(others[0], exact) == torch.result_type(others[0], value):
        return exact
    return exact.to(torch.result_type(others[0], value))


_interceptors: dict[OpOverload, _Interceptor] = {}


def _covered(operator: str) -> list[OpOverload]:
    """Every overload of the operator and of its in-place form, if it gets as far as the device."""
    return [op for op in _overloads(operator) + _overloads(operator + "_") if not _is_decomposed(op)]


def add(fault: Planted) -> None:
    for overload in _covered(fault.argument):
        if overload not in _interceptors:
            _interceptors[overload] = _Interceptor(overload)
        _interceptors[overload].faults.append(fault)


def remove(fault: Planted) -> None:
    for overload in _covered(fault.argument):
        _interceptors[overload].faults.remove(fault)
        if not _interceptors[overload].faults:
            _interceptors.pop(overload).close()
