"""Runs one call or one region on the device again, eagerly and compiled, from copies of its inputs."""

import functools
from collections.abc import Callable
from typing import Any

from npu_conformance.calls.backward_operators import differentiated, portable_attention
from npu_conformance.calls.call import Call, Layout, Results, host_copies
from npu_conformance.calls.judge import CallJudge, Observed, Verdict
from npu_conformance.calls.regions import Region
from npu_conformance.cases import Case
from npu_conformance.check.checker import Checker
from npu_conformance.check.classify import Side, classify
from npu_conformance.check.results import Compilation, Finding
from npu_conformance.errors import CheckFailed, NotEmulated, with_root_cause
from npu_conformance.execute.compiled import compile_for, with_own_code
from npu_conformance.torch_internals.dynamo import CompileMonitor, forget_compiled_code, why_not_compiled
from npu_reports.outcomes import Outcome
from npu_reports.utils.text import some_of

_COMPILE_ARGUMENTS = {"fullgraph": True, "dynamic": False}


def run_and_judge(
    checker: Checker, judge: CallJudge, call: Call, layouts: dict[str, Layout], is_valid: bool = False
) -> Verdict:
    """Checks a call whose tensors are on the host. It is compiled too if the checker has a backend.

    `is_valid` says that the device has run it before, so that an error in eager mode is a mistake of ours.
    """
    observed = Observed(call, layouts, {}, run=functools.partial(_run, may_guess=judge.may_guess))
    side, kernels = Side.EAGER, list[str]()
    try:
        with checker.target.raising_gaps():
            placed = call.placed(layouts, checker.device)
            observed.eager = host_copies(_run(placed, judge.may_guess))
            if checker.backend:
                side, observed.compiled_with = Side.COMPILED, Compilation(checker.backend, _COMPILE_ARGUMENTS)
                observed.compiled, kernels = _run_compiled(checker, placed, judge.may_guess)
            del placed
    except Exception as error:
        if is_valid and side is Side.EAGER and not isinstance(error, NotEmulated):
            raise
        return verdict_on_error(checker, judge, observed, error, side)
    verdict = judge.judge(observed)
    for finding in verdict.findings:
        if finding.compiled_with and kernels:
            finding.summary += f" (generated: {some_of(kernels)})"
            finding.kernel_names = kernels
    return verdict


def verdict_on_error(checker: Checker, judge: CallJudge, observed: Observed, error: Exception, side: Side) -> Verdict:
    """An error is the device's only if the CPU takes the call."""
    call, outcome = observed.call, classify(error, side, checker.target)
    if isinstance(error, NotEmulated):
        return Verdict(not_judged=str(error))
    if outcome is Outcome.NOT_COMPILED:
        return Verdict(not_judged=error.summary if isinstance(error, CheckFailed) else why_not_compiled(error) or "")
    summary = f"{call.name}({call.shapes()}): {side.value} raised {with_root_cause(error)}"
    if outcome is Outcome.DEVICE_LOST:  # no later result of the device can be trusted
        raise CheckFailed(outcome, summary, observed.describe()) from error
    if side is Side.EAGER and (refusal := judge.refusal(call)):
        return Verdict(not_judged=f"the device refuses it, and so does the CPU: {refusal}")
    verdict = Verdict()
    finding = Finding(Case(call.name, call.run, ()), outcome, summary, observed.describe(), error)
    verdict.add("output[0]", judge.with_script(finding, observed))
    return verdict


def _run(call: Call, may_guess: bool, compile_function: Callable[[Any], Any] | None = None) -> Results:
    """A backward operator runs through its forward operator, since only that gives the saved arguments."""

    def forward(call: Call) -> Results:
        function = call.operator.function if isinstance(call.operator, Region) else call.operator
        return call.results_on_copies(compile_function(function) if compile_function else function)

    backward = differentiated(call, may_guess)
    return backward.results(forward) if backward else forward(portable_attention(call) or call)


def _run_compiled(checker: Checker, call: Call, may_guess: bool) -> tuple[Results, list[str]]:
    """The results, and the names of the generated kernels."""
    target, backend = checker.target, checker.backend
    assert backend is not None

    def compile_function(function: Callable[..., Any]) -> Any:
        return compile_for(target, backend, with_own_code(function), **_COMPILE_ARGUMENTS)

    try:
        with CompileMonitor() as monitor:
            results = host_copies(_run(call, may_guess, compile_function))
    finally:
        forget_compiled_code()
    monitor.require_graph()
    checker.evidence.count_kernels(monitor, target, backend)
    return results, monitor.kernel_names(target.kernel_pattern(backend))
