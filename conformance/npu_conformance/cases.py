"""A case is one call to be checked."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from npu_conformance.dtypes import dtype_name
from npu_conformance.utils.state import named_state
from npu_conformance.utils.trees import named_leaves


@dataclass(frozen=True)
class OwnTolerance:
    """A test's own rule. No element is further off than `atol + rtol * abs(reference)`, if either is given.

    With `max_mismatch`, only that share of the elements may be outside the usual tolerance.
    """

    atol: float | None = None
    rtol: float | None = None
    max_mismatch: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            limit = 1 if name == "max_mismatch" else math.inf
            if value is not None and (not isinstance(value, numbers.Real) or not 0 <= float(value) < limit):
                kind = "a share of the elements, from 0 to below 1" if limit == 1 else "a finite number, 0 or more"
                raise ValueError(f"{name} must be {kind}, but is {value!r}")

    def __str__(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in vars(self).items() if value is not None)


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
    # Replaces the usual tolerance for the outputs and gradients.
    tolerance: OwnTolerance | None = None

    def describe_inputs(self) -> list[str]:
        """One line for each argument. A module has one for all its tensors."""
        arguments = (*named_leaves(self.args, "args"), *named_leaves(self.kwargs, "kwargs"))
        modules = {id(leaf): (name, leaf) for name, leaf in arguments if isinstance(leaf, torch.nn.Module)}.values()
        lines = [f"{name}: {_describe_module(module)}" for name, module in modules]
        inside = tuple(f"{type(module).__name__}." for _, module in modules)
        for name, value in named_arguments(self.args, self.kwargs):
            if not name.startswith(inside):
                lines.append(
                    f"{name}: {describe_tensor(value) if isinstance(value, torch.Tensor) else repr(value)[:120]}"
                )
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
        tolerance=cases[0].tolerance,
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


def _describe_module(module: torch.nn.Module) -> str:
    parameters = list(module.parameters())
    dtypes = " and ".join(dict.fromkeys(dtype_name(each.dtype) for each in parameters))
    count = f"{sum(each.numel() for each in parameters):,} parameters" + (f" in {dtypes}" if dtypes else "")
    return f"{type(module).__name__}, {count}, {'training' if module.training else 'eval'} mode"
