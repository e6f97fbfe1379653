"""Decides on a function of many operators by its parts, and names the first part that is wrong."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from npu_conformance.calls.compare import check_each_call, failure_of
from npu_conformance.calls.judge import CallJudge
from npu_conformance.calls.stream import ModulePaths
from npu_conformance.cases import Case, call_module, named_tensors
from npu_conformance.check.checker import Checker, Evidence
from npu_conformance.check.results import ComparisonFailed, Finding
from npu_conformance.errors import CheckFailed
from npu_conformance.execute.cpu_modes import autocast_dtype, on_cpu
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.oracle.reference import CpuReference
from npu_conformance.utils.trees import map_leaves
from npu_reports.outcomes import Outcome

MANY_OPERATORS = 8  # different ones. With fewer, the failure of the whole function says enough
_WRONG = (Outcome.WRONG_EAGER, Outcome.WRONG_COMPILED, Outcome.IMPRECISE)


def locate(checker: Checker, case: Case, failure: ComparisonFailed) -> None:
    """Raises the failure with its place. Returns only if the whole was inconclusive, and every part is right."""
    __tracebackhide__ = True
    whole = failure.finding
    if whole.outcome not in (*_WRONG, Outcome.INCONCLUSIVE) or case.reference or case.tolerance:
        raise failure
    if len((whole.cpu_ref or CpuReference(case, checker.device.type)).operators) < MANY_OPERATORS:
        raise failure
    is_eager = whole.outcome is not Outcome.INCONCLUSIVE and not whole.compiled_with
    parts = dataclasses.replace(checker, evidence=Evidence(), backend=None if is_eager else checker.backend)
    try:
        counts, findings = check_each_call(parts, CallJudge(parts), case)
        findings = [each for each in findings if each.outcome in _WRONG] or list(_first_wrong_module(parts, case))
    except Exception as error:  # the failure of the whole stands, whatever happens here
        if isinstance(error, CheckFailed) and error.outcome is Outcome.DEVICE_LOST:
            raise
        raise ComparisonFailed(whole, [*failure.details, f"Its parts could not be checked: {error!r:.200}"]) from None
    if findings:
        if whole.outcome is not Outcome.INCONCLUSIVE:  # expectations and dashboards know the outcome of the whole
            findings[0] = dataclasses.replace(findings[0], outcome=whole.outcome)
        raise failure_of(findings, f"The whole function is {whole.outcome}: {whole.summary}") from None
    remark = "each operator call and each module is right alone: " + "; ".join(counts.describe())
    if whole.outcome is not Outcome.INCONCLUSIVE or counts.not_judged or not counts.judged:
        raise ComparisonFailed(whole, [*failure.details, remark.capitalize()[0] + remark[1:]]) from None
    checker.evidence.note(f"{case.name} is inconclusive as a whole, but {remark}")


def _first_wrong_module(checker: Checker, case: Case) -> Iterator[Finding]:
    """Finds what no single operator shows: code that differs by device, and faults of tracing or of fusing."""
    compiled: set[Any] = set()
    eager = dataclasses.replace(checker, backend=None)
    for each in _module_calls(case, checker.device.type):
        shapes = [(tensor.shape, tensor.dtype) for tensor in named_tensors(each.args, each.kwargs).values()]
        kind = (type(each.args[0]), *shapes)
        findings = (eager if kind in compiled else checker).findings([[each]])
        compiled.add(kind)
        if wrong := [finding for finding in findings if finding.outcome in _WRONG]:
            yield wrong[0]
            return


def _module_calls(case: Case, device_type: str) -> list[Case]:
    """The calls of the inner modules with their inputs on the CPU. A module comes after those that it calls."""
    paths, started, ended = ModulePaths(), list[Case](), list[Case]()
    hooks: dict[torch.nn.Module, list[Any]] = {}

    def enter(module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        inputs = place_arguments(Case("", call_module, *map_leaves(_as_leaf, (args, kwargs))), Placement(CPU))
        started.append(Case(paths.path_of(module), call_module, (module, *inputs[0]), inputs[1]))

    def watch(outermost: torch.nn.Module, args: Any) -> None:
        paths.path_of(outermost)
        for module in list(outermost.modules())[1:] if outermost not in hooks else ():
            hooks[module] = hooks.get(module) or [
                module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True),
                module.register_forward_hook(lambda *_: ended.append(started.pop())),
            ]

    args, kwargs = place_arguments(case, Placement(CPU))
    with register_module_forward_pre_hook(watch), on_cpu(False, device_type, autocast_dtype(device_type)):
        case.function(*args, **kwargs)
    for handle in (handle for handles in hooks.values() for handle in handles):
        handle.remove()
    return ended


def _as_leaf(value: Any) -> Any:
    return value.detach().requires_grad_(value.requires_grad) if isinstance(value, torch.Tensor) else value
