"""A case is one call to be checked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from npu_conformance.dtypes import dtype_name
from npu_conformance.utils.state import named_state
from npu_conformance.utils.trees import named_leaves


@dataclass(eq=False)
class Case:
    """One call to check: a function, its arguments, and how to compare its outputs. The arguments are never changed."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    # Runs on the CPU in place of `function`, for an operator that exists on the device only.
    reference: Callable[..., Any] | None = None
    # Where several answers are right: (outputs, *args, **kwargs), all on the CPU, to the values that must agree.
    compare_instead: Callable[..., Any] | None = None
    # Maps the outputs to what is differentiated, such as the magnitudes of eigenvectors.
    differentiate: Callable[[Any], Any] | None = None
    # Arguments that the operator requires on the CPU, whatever the device.
    host_tensors: tuple[torch.Tensor, ...] = ()
    # A call that draws random numbers has its shapes and dtypes checked. Otherwise it is refused.
    may_be_random: bool = False
    # Every output belongs on the device. If False, the function is asked where it means to put them.
    outputs_on_device: bool = False
    # Compiled outputs must have eager mode's strides, or the CPU's.
    compares_strides: bool = True

    def describe_inputs(self) -> list[str]:
        lines = []
        for name, value in named_arguments(self.args, self.kwargs):
            if isinstance(value, torch.Tensor):
                lines.append(f"{name}: {describe_tensor(value)}")
            else:
                lines.append(f"{name}: {repr(value)[:120]}")
        return lines


def joined(cases: Sequence[Case]) -> Case:
    """One call that makes all of these. Each argument is the (args, kwargs) of one, and the result a list."""

    def on_device(*calls: Any) -> list[Any]:
        return [case.function(*args, **kwargs) for case, (args, kwargs) in zip(cases, calls, strict=True)]

    def on_cpu(*calls: Any) -> list[Any]:
        pairs = zip(cases, calls, strict=True)
        return [(case.reference or case.function)(*args, **kwargs) for case, (args, kwargs) in pairs]

    def comparable(outputs: list[Any], *calls: Any) -> list[Any]:
        return [
            case.compare_instead(output, *args, **kwargs) if case.compare_instead else output
            for case, output, (args, kwargs) in zip(cases, outputs, calls, strict=True)
        ]

    def differentiated(outputs: list[Any]) -> list[Any]:
        pairs = zip(cases, outputs, strict=True)
        return [case.differentiate(output) if case.differentiate else output for case, output in pairs]

    return Case(
        f"the pack of {len(cases)} cases",
        on_device,
        tuple((case.args, case.kwargs) for case in cases),
        reference=on_cpu if any(case.reference for case in cases) else None,
        compare_instead=comparable if any(case.compare_instead for case in cases) else None,
        differentiate=differentiated,
        host_tensors=tuple(tensor for case in cases for tensor in case.host_tensors),
        outputs_on_device=all(case.outputs_on_device for case in cases),
        compares_strides=all(case.compares_strides for case in cases),
    )


def call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """The function of a case whose first argument is a module."""
    return module(*args, **kwargs)


def argument_state(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every leaf of a call's arguments, with the tensors and numbers inside modules and other objects."""
    found: dict[str, Any] = {}
    for name, value in (*named_state(args, "args"), *named_state(kwargs, "kwargs")):
        while name in found:  # two modules of one class
            name += "'"
        found[name] = value
    return found


def named_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """As `argument_state`, but without the numbers inside objects, which are mostly settings."""
    direct = {name for name, _ in (*named_leaves(args, "args"), *named_leaves(kwargs, "kwargs"))}
    state = argument_state(args, kwargs)
    return ((name, value) for name, value in state.items() if name in direct or isinstance(value, torch.Tensor))


def named_tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, torch.Tensor]:
    return tensors_among(argument_state(args, kwargs))


def tensors_among(state: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}


def describe_tensor(tensor: torch.Tensor) -> str:
    text = f"{dtype_name(tensor.dtype)}, shape {tuple(tensor.shape)}"
    if tensor.layout != torch.strided:
        return f"{text}, {tensor.layout}"
    text += f", strides {tensor.stride()}, offset {tensor.storage_offset()}"
    return text + (", requires grad" if tensor.requires_grad else "")
