"""Gives a test's reference the arguments of the call, also where the function under test is a module."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import torch

from npu_conformance.cases import Case
from npu_conformance.execute import captured
from npu_conformance.execute.cpu_modes import on_cpu
from npu_conformance.execute.inputs import CPU, Placement, place_arguments


def for_module_call(case: Case, device_type: str, note: Callable[[str], None]) -> Case:
    """The first argument of the case is a module, which the test did not pass as an argument."""
    reference, (module, *args) = case.reference, case.args
    if reference is None or _takes_the_module(case, reference, device_type):
        return case
    if isinstance(reference, torch.nn.Module) and _shapes(reference) == _shapes(module):
        return dataclasses.replace(case, reference=_with_the_weights_of_the_module(reference))
    if any(each.requires_grad for each in module.parameters()) and not captured.reaches(reference, module):
        note(f"the reference does not use {type(module).__name__}'s parameters, so their gradients were not compared")
        [module], _ = place_arguments(Case("", case.function, (module,)), Placement(CPU))
        module.requires_grad_(False)
    return dataclasses.replace(case, args=(module, *args), reference=captured.calling(reference, skips=1))


def _takes_the_module(case: Case, reference: Callable[..., Any], device_type: str) -> bool:
    """A reference may also take the module first. If its parameters allow both forms, a run on the CPU decides."""
    function = reference.forward if isinstance(reference, torch.nn.Module) else reference
    with_module, without = (_accepts(function, args, case.kwargs) for args in (case.args, case.args[1:]))
    if not (with_module and without):
        return with_module
    args, kwargs = place_arguments(case, Placement(CPU))
    try:
        with torch.random.fork_rng(devices=[]), on_cpu(wide=False, device_type=device_type):
            reference(*args, **kwargs)
    except Exception:
        return False
    return True


def _accepts(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # a function of torch has no signature
        return True
    return True


def _state(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _shapes(module: torch.nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in _state(module).items()}


def _with_the_weights_of_the_module(reference: torch.nn.Module) -> Callable[..., Any]:
    return lambda module, /, *args, **kwargs: torch.func.functional_call(reference, _state(module), args, kwargs)
