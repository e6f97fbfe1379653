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

from npu_conformance.cases import Case, OwnTolerance, call_module, named_tensors
from npu_conformance.check.checker import Checker
from npu_conformance.check.classify import Side
from npu_conformance.check.host_memory import require_host_memory
from npu_conformance.check.references import for_module_call
from npu_conformance.check.results import ComparisonFailed, Compilation
from npu_conformance.errors import CheckFailed, first_line, unknown_choice
from npu_conformance.execute import captured
from npu_conformance.execute.compiled import compile_for, with_own_code
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.torch_internals.custom_operators import is_custom, operator_name
from npu_conformance.torch_internals.dispatch import registered_operator
from npu_conformance.torch_internals.dynamo import CompileMonitor
from npu_reports.names import PRECISIONS
from npu_reports.outcomes import Outcome

_MAX_ELEMENTS_KEPT = 100_000
_COMPILE_KEYWORDS = list(inspect.signature(torch.compile).parameters)[1:]

# Checks the parts of a case that has failed, or has passed under a wide bound. It raises the failure that stands.
Locate = Callable[[Checker, Case, ComparisonFailed | None], None]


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
        locate: Locate | None = None,
        fields: dict[str, Any] | None = None,
    ) -> None:
        """`arguments` are for `torch.compile`, and `fields` for each `Case`."""
        self.checker, self.arguments, self._locate = checker, arguments or {}, locate
        self._reference, self._fields = reference, fields or {}
        self._compiled: list[_Compiled] = []

    def using(
        self,
        *,
        reference: Callable[..., Any] | None = None,
        compare: Callable[..., Any] | None = None,
        precision: str | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        max_mismatch: float | None = None,
        **compile_arguments: Any,
    ) -> Compare:
        """A `Compare` with these settings. docs/reference.md explains them. Other keywords go to `torch.compile`."""
        for name in compile_arguments.keys() - _COMPILE_KEYWORDS:  # an eager run would never look at it
            own = list(inspect.signature(self.using).parameters)[:-1]
            raise TypeError(unknown_choice("keyword", name, [*own, *_COMPILE_KEYWORDS]))
        fields = {**self._fields, **({"compare_instead": compare} if compare else {})}
        limits = {"atol": atol, "rtol": rtol, "max_mismatch": max_mismatch}
        if given := {name: value for name, value in limits.items() if value is not None}:
            fields["tolerance"] = dataclasses.replace(fields.get("tolerance", OwnTolerance()), **given)
        checker, arguments = with_precision(self.checker, precision), {**self.arguments, **compile_arguments}
        return Compare(checker, reference or self._reference, arguments, self._locate, fields)

    def case(self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Case:
        """The call as a case with these settings. What the function has captured is not yet among its arguments."""
        case = dataclasses.replace(as_case(name, function, args, kwargs), reference=self._reference, **self._fields)
        if len(case.args) == len(args):
            return case
        if case.compare_instead:
            compare = case.compare_instead
            case.compare_instead = lambda outputs, _, /, *args, **kwargs: compare(outputs, *args, **kwargs)
        return for_module_call(case, self.checker.device.type, self.checker.evidence.note)

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        name = f"call {len(self.checker.evidence.cases) + 1} of {function_name(function)}"
        case = self.case(name, function, args, kwargs)
        require_host_memory(captured.lift_host_tensors(case), torch.is_grad_enabled())
        # Not `is`: a bound method is a new object each time.
        known = next((each for each in self._compiled if each.function == function), None)
        callee = case.function = known.callee if known else case.function
        case, variables = captured.lift(case, self.checker.device.type)
        if known is None and self.checker.backend:
            known = _Compiled(function, callee, _compile(self.checker, with_own_code(callee), self.arguments))
            self._compiled.append(known)
        try:
            was_lenient = self._check(case, known, variables)
        except ComparisonFailed as failure:
            if not self._locate:
                raise
            self._locate(self.checker, case, failure)
        else:
            if was_lenient and self._locate:
                self._locate(self.checker, case, None)

    def _check(self, case: Case, known: _Compiled | None, variables: list[captured.Variable]) -> bool:
        __tracebackhide__ = True
        checker = self.checker
        if checker.backend is None or known is None:
            return checker.check_call(case, None, None)
        how = Compilation(checker.backend, self.arguments, list(known.calls))
        was_lenient = checker.check_call(case, captured.binding(known.compiled, variables), how)
        if sum(tensor.numel() for tensor in named_tensors(case.args, case.kwargs).values()) <= _MAX_ELEMENTS_KEPT:
            args, kwargs = place_arguments(case, Placement(CPU))
            known.calls.append(dataclasses.replace(case, args=args, kwargs=kwargs))
        return was_lenient


def as_case(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Case:
    callee, args = _with_module_as_argument(function, args)
    return Case(name, callee if inspect.isfunction(callee) else captured.calling(callee), args, kwargs)


def function_name(function: Callable[..., Any]) -> str:
    if is_custom(operator := registered_operator(function)):
        return operator_name(operator)
    return getattr(function, "__name__", type(function).__name__)


def with_precision(checker: Checker, precision: str | None) -> Checker:
    """The checker with a test's own policy. It shares the evidence, in which the report shows that policy."""
    if precision is None or precision == checker.precision:
        return checker
    if precision not in PRECISIONS:
        raise ValueError(unknown_choice("precision", str(precision), PRECISIONS))
    checker.evidence.note(f"judged under the test's own precision, {precision}")
    return dataclasses.replace(checker, precision=precision)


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
