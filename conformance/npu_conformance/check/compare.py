"""`npu_compare` and `npu_compile`: the checks that a test calls."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from npu_conformance.cases import Case, call_module, named_tensors
from npu_conformance.check.checker import Checker
from npu_conformance.check.classify import Side
from npu_conformance.check.results import Compilation
from npu_conformance.errors import CheckFailed, first_line, unknown_choice
from npu_conformance.execute import captured
from npu_conformance.execute.compiled import compile_for, with_own_code
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.torch_internals.dynamo import CompileMonitor
from npu_reports.outcomes import Outcome

_MAX_ELEMENTS_KEPT = 100_000
_COMPILE_KEYWORDS = list(inspect.signature(torch.compile).parameters)[1:]


@dataclass
class _Compiled:
    function: Callable[..., Any]
    callee: Callable[..., Any]
    compiled: Callable[..., Any]
    # A repro script makes these first, since a later call may be wrong only because of them.
    calls: deque[Case] = field(default_factory=lambda: deque(maxlen=8))


class Compare:
    """Checks a call on the device, eagerly and compiled, against the CPU in float64. This is `npu_compare`.

    It keeps each function that it has compiled, so later calls of that function test guards and recompiles.
    """

    def __init__(
        self,
        checker: Checker,
        reference: Callable[..., Any] | None = None,
        arguments: dict[str, Any] | None = None,
        locate: Any = None,
    ) -> None:
        self._checker = checker
        self._reference = reference
        self._arguments = arguments or {}
        self._compiled: list[_Compiled] = []

    def using(self, *, reference: Callable[..., Any] | None = None, **compile_arguments: Any) -> Compare:
        """A `Compare` that passes these keywords to `torch.compile`, and runs `reference` on the CPU if given."""
        for name in compile_arguments.keys() - _COMPILE_KEYWORDS:  # an eager run would never look at it
            raise TypeError(unknown_choice("keyword", name, ["reference", *_COMPILE_KEYWORDS]))
        return Compare(self._checker, reference or self._reference, {**self._arguments, **compile_arguments})

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        name = (
            f"call {len(self._checker.evidence.cases) + 1} of {getattr(function, '__name__', type(function).__name__)}"
        )
        callee, args = _with_module_as_argument(function, args)
        checker = self._checker
        # Not `is`: a bound method is a new object each time.
        known = next((each for each in self._compiled if each.function == function), None)
        if not inspect.isfunction(callee):
            callee = known.callee if known else captured.calling(callee)
        case, variables = captured.lift(Case(name, callee, args, kwargs, self._reference), checker.device.type)
        if checker.backend is None:
            checker.check_call(case, None, None)
            return
        if known is None:
            known = _Compiled(function, callee, _compile(checker, with_own_code(callee), self._arguments))
            self._compiled.append(known)
        how = Compilation(checker.backend, self._arguments, list(known.calls))
        checker.check_call(case, captured.binding(known.compiled, variables), how)
        if sum(tensor.numel() for tensor in named_tensors(case.args, case.kwargs).values()) <= _MAX_ELEMENTS_KEPT:
            args, kwargs = place_arguments(case, Placement(CPU))
            known.calls.append(dataclasses.replace(case, args=args, kwargs=kwargs))


def _with_module_as_argument(
    function: Callable[..., Any], args: tuple[Any, ...]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """As an argument, a module is copied to each run, and its parameters and buffers are compared like inputs."""
    if isinstance(function, torch.nn.Module):
        return call_module, (function, *args)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, torch.nn.Module):
        return function.__func__, (owner, *args)  # type: ignore[attr-defined]
    return function, args


def _compile(checker: Checker, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    assert checker.backend is not None
    try:
        return compile_for(checker.target, checker.backend, function, **arguments)
    except Exception as error:  # some backends load their toolchain here already
        raise CheckFailed(Outcome.ERROR_COMPILED, f"torch.compile raised {first_line(error)}") from error


def compile_monitored(checker: Checker, function: Callable[..., Any], /, **arguments: Any) -> Any:
    """`torch.compile` for the checker's backend. A call in which no compiled graph runs fails."""
    compiled = _compile(checker, function, arguments)
    call = compiled.forward if isinstance(compiled, torch.nn.Module) else compiled

    @functools.wraps(call)
    def monitored(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return _call_compiled(checker, call, args, kwargs)

    if not isinstance(compiled, torch.nn.Module):
        return monitored
    compiled.forward = monitored
    return compiled


def _call_compiled(checker: Checker, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    assert checker.backend is not None
    with CompileMonitor() as monitor:
        result = call(*args, **kwargs)
    monitor.require_graph()
    checker.evidence.count_kernels(monitor, checker.target, checker.backend)
    return result


def side_of(error: BaseException) -> Side:
    """Where an error of a test was raised. `npu_compile` does not wrap errors, because tests may expect their type."""
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return Side.COMPILED if _call_compiled.__code__ in codes else Side.TEST
