"""Turns the variables that a function captures into an argument, so that each run has its own copy of them.

Otherwise a model in a closure would get no gradients on the CPU, and a cache there would carry over between runs.
"""

import copy
import dataclasses
import functools
import hashlib
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from npu_conformance.cases import Case
from npu_conformance.execute.cpu_modes import on_cpu
from npu_conformance.execute.inputs import CPU, Placement, element_bytes, place_arguments
from npu_conformance.utils.state import devices_and_operators_in, is_object, named_state

KEYWORD = "captured_variables"
_LIBRARIES = ("torch", "pytest", "_pytest", "pytest_npu", "npu_conformance", "unittest")


@dataclass(frozen=True, eq=False)
class Variable:
    """A closure cell, a global, or the default arguments of a function."""

    name: str
    holder: Any
    key: str

    def get(self) -> Any:
        return self.holder[self.key] if isinstance(self.holder, dict) else getattr(self.holder, self.key)

    def set(self, value: Any) -> None:
        if isinstance(self.holder, dict):
            self.holder[self.key] = value
        else:
            setattr(self.holder, self.key, value)


def calling(function: Callable[..., Any], skips: int = 0) -> Callable[..., Any]:
    """A callable object, a bound method or a partial may hold state itself. This makes it a captured variable.

    The function is not given the first `skips` arguments.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args[skips:], **kwargs)

    return call


_CALLING_CODE = calling(print).__code__


def binding(function: Callable[..., Any], variables: list[Variable]) -> Callable[..., Any]:
    """Takes one more keyword: the values that the variables have during the call. It then holds their new values."""

    def call(*args: Any, **kwargs: Any) -> Any:
        values, originals = kwargs.pop(KEYWORD), [variable.get() for variable in variables]
        for variable in variables:
            variable.set(values[variable.name])
        try:
            return function(*args, **kwargs)
        finally:
            for variable, original in zip(variables, originals, strict=True):
                values[variable.name] = variable.get()
                variable.set(original)

    return call if variables else function


def as_argument(case: Case, variables: list[Variable]) -> Case:
    if not variables:
        return case
    return dataclasses.replace(
        case,
        function=binding(case.function, variables),
        reference=case.reference and binding(case.reference, variables),
        compare_instead=case.compare_instead and _without_the_keyword(case.compare_instead),
        kwargs={**case.kwargs, KEYWORD: {variable.name: variable.get() for variable in variables}},
    )


def _without_the_keyword(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*args, **{name: each for name, each in kwargs.items() if name != KEYWORD})


def lift(case: Case, device_type: str) -> tuple[Case, list[Variable]]:
    """The case with its captured state as an argument. Constants and lists of the test's own notes stay shared."""
    variables = _candidates(case)
    if not variables:
        return case, []
    changed = _changed_by_a_call(as_argument(case, variables), device_type)
    on_host = [variable for variable in variables if _is_host_data(variable.get())] if device_type != "cpu" else []
    needed = [each for each in variables if each.name in changed or _is_trainable(each.get())]
    if on_host and _runs_on_one_device(as_argument(case, variables)):
        needed += [variable for variable in on_host if variable not in needed]
    return as_argument(case, needed), needed


def lift_host_tensors(case: Case) -> Case:
    """The case with each captured variable that holds tensors on the host as an argument. It runs nothing."""
    return as_argument(case, [variable for variable in _candidates(case) if _is_host_data(variable.get())])


def reaches(function: Callable[..., Any], module: torch.nn.Module) -> bool:
    """Whether the function has captured the module, or a parameter of it."""
    return any(_holds_a_parameter_of(each.get(), [module]) for each in _variables_of([function]))


def _holds_a_parameter_of(value: Any, arguments: list[Any]) -> bool:
    parameters = {
        id(each) for module in arguments if isinstance(module, torch.nn.Module) for each in module.parameters()
    }
    return bool(parameters) and _is_copyable_data(value) and any(id(each) in parameters for each in _tensors(value))


def _candidates(case: Case) -> list[Variable]:
    passed = [value for value in (*case.args, *case.kwargs.values()) if isinstance(value, types.FunctionType)]
    found = list(_variables_of([case.function, *passed]))
    if case.reference:  # a model that only one of the two functions has cannot be compared
        theirs = list(_variables_of([case.reference, *passed]))
        shared = {id(each.get()) for each in found} & {id(each.get()) for each in theirs}
        shared |= {id(each.get()) for each in theirs if _holds_a_parameter_of(each.get(), list(case.args))}
        found = [each for each in (*found, *theirs) if id(each.get()) in shared]
    unique = {(id(each.holder), each.key): each for each in found}.values()
    names = [each.name for each in unique]
    named = (
        dataclasses.replace(each, name=f"{each.name} ({at})") if names.count(each.name) > 1 else each
        for at, each in enumerate(unique)
    )
    return [variable for variable in named if _is_copyable_data(variable.get())]


def _variables_of(roots: list[Any]) -> Iterator[Variable]:
    """Those of the functions, and of the helpers that they name."""
    functions = list(roots)
    for function in functions:
        while isinstance(function, (types.MethodType, functools.partial)):
            function = function.func if isinstance(function, functools.partial) else function.__func__
        if not isinstance(function, types.FunctionType):
            continue
        is_ours = not _is_from_a_library(function.__globals__.get("__name__", ""))
        for variable in _own_variables(function, with_globals=is_ours):
            try:
                value = variable.get()
            except ValueError:  # a variable that is not assigned yet
                continue
            if callable(value) and not any(value is known for known in functions):
                functions.append(value if not is_object(value) or _wraps_a_function(value) else type(value).__call__)
            if is_ours or function.__code__ is _CALLING_CODE:
                yield variable


def _wraps_a_function(value: Any) -> bool:
    return isinstance(value, (types.MethodType, functools.partial))


def _own_variables(function: types.FunctionType, with_globals: bool) -> Iterator[Variable]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield Variable(name, cell, "cell_contents")
    if with_globals:
        yield from (
            Variable(name, function.__globals__, name)
            for name in _names(function.__code__)
            if name in function.__globals__
        )
        yield from (Variable("defaults", function, key) for key in ("__defaults__", "__kwdefaults__"))


def _names(code: types.CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each)]
    return [*code.co_names, *inner]


def _is_from_a_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _is_copyable_data(value: Any) -> bool:
    if isinstance(value, (torch.Tensor, torch.nn.Module)):
        return True
    is_ours = is_object(value) and (
        isinstance(value, torch.optim.Optimizer) or not _is_from_a_library(type(value).__module__)
    )
    if not (is_ours or isinstance(value, (list, tuple, dict))):
        return False
    try:
        kept = (*(leaf for _, leaf in named_state(value, "")), *devices_and_operators_in(value))
        copy.deepcopy(value, {id(each): each for each in kept})
    except (TypeError, RuntimeError, copy.Error):  # such as an open file
        return False
    return True


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in named_state(value, "") if isinstance(leaf, torch.Tensor)]


def _is_trainable(value: Any) -> bool:
    return isinstance(value, torch.nn.Module) or any(tensor.requires_grad for tensor in _tensors(value))


def _is_host_data(value: Any) -> bool:
    return any(tensor.is_cpu and tensor.dim() for tensor in _tensors(value))


def _changed_by_a_call(case: Case, device_type: str) -> set[str]:
    """The variables whose tensors a call on the CPU writes, adds or replaces."""
    args, kwargs = place_arguments(case, Placement(CPU))
    values = kwargs[KEYWORD]

    def contents() -> dict[str, list[bytes]]:
        return {name: [_bits(tensor) for tensor in _tensors(value)] for name, value in values.items()}

    before = contents()
    with torch.random.fork_rng(devices=[]), on_cpu(wide=False, device_type=device_type):
        try:
            (case.reference or case.function)(*args, **kwargs)
        except Exception:  # the check repeats this call, and reports its error
            return set()
    return {name for name, bits in contents().items() if bits != before[name]}


def _bits(tensor: torch.Tensor) -> bytes:
    return hashlib.sha256(element_bytes(tensor.detach().cpu().to_dense())).digest()


def _runs_on_one_device(case: Case) -> bool:
    """False if the function reads values on the host, so that its CPU tensors may be meant to stay there."""
    args, kwargs = place_arguments(case, Placement(torch.device("meta")))
    try:
        case.function(*args, **kwargs)
    except Exception:
        return False
    return True
