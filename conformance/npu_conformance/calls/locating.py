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
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.execute.cpu_modes import autocast_dtype, on_cpu
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.oracle.reference import CpuReference
from npu_conformance.utils.stopwatch import host_work
from npu_conformance.utils.trees import map_leaves, named_leaves
from npu_reports.outcomes import Outcome

_MANY_OPERATORS = 8  # different ones. With fewer, the failure of the whole function says enough
_MANY_MODULES = 16
_WRONG = (Outcome.WRONG_EAGER, Outcome.WRONG_COMPILED, Outcome.IMPRECISE)


def locate(checker: Checker, case: Case, failure: ComparisonFailed | None) -> None:
    """Returns only if every part is right, and the whole has passed or was inconclusive."""
    __tracebackhide__ = True
    whole = failure.finding if failure else None
    if not _has_many_parts(case, whole, checker.device.type):
        if failure:
            raise failure
        return
    is_wrong = whole is not None and whole.outcome in _WRONG
    compiles = whole is None or not is_wrong or whole.compiled_with
    parts = dataclasses.replace(checker, evidence=Evidence(), backend=checker.backend if compiles else None)
    findings, remark, is_complete = _check_parts(parts, case)
    if findings:
        if whole and is_wrong:  # expectations and dashboards know the outcome of the whole
            findings[0] = dataclasses.replace(findings[0], outcome=whole.outcome)
        as_a_whole = (
            f"is {whole.outcome}: {whole.summary}" if whole else "is inside its tolerance, which is much wider."
        )
        raise failure_of(findings, f"The whole function {as_a_whole}") from None
    if failure and (is_wrong or not is_complete):
        raise ComparisonFailed(failure.finding, [*failure.details, f"In parts: {remark}"]) from None
    checker.evidence.note(
        f"{case.name} {'is inconclusive' if whole else 'has a wide tolerance'} as a whole. In parts: {remark}"
    )


def _has_many_parts(case: Case, whole: Finding | None, device_type: str) -> bool:
    if case.reference or case.tolerance or case.compare_instead:  # these say nothing about the parts
        return False
    if whole is None:
        leaves = (leaf for _, leaf in named_leaves((case.args, case.kwargs), ""))
        return sum(len(list(each.modules())) for each in leaves if isinstance(each, torch.nn.Module)) >= _MANY_MODULES
    if whole.outcome not in (*_WRONG, Outcome.INCONCLUSIVE):
        return False
    return len((whole.cpu_ref or CpuReference(case, device_type)).operators) >= _MANY_OPERATORS


@host_work
def _check_parts(checker: Checker, case: Case) -> tuple[list[Finding], str, bool]:
    """The wrong parts, a remark on the others, and whether every part was judged."""
    try:
        counts, findings = check_each_call(checker, CallJudge(checker), case)
        wrong = [each for each in findings if each.outcome in _WRONG] or list(_first_wrong_module(checker, case))
    except Exception as error:  # the verdict on the whole stands
        if isinstance(error, CheckFailed) and error.outcome is Outcome.DEVICE_LOST:
            raise
        return [], f"they could not be checked: {first_line(error)}", False
    remark = "; ".join(["no operator call and no module is wrong alone", *counts.describe()])
    return wrong, remark, bool(counts.judged) and not (counts.not_judged or findings)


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
