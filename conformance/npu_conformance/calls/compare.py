"""`npu_compare_calls`: runs a model once, and judges each operator call alone on the inputs that it really got."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from npu_conformance.calls.judge import CallJudge
from npu_conformance.calls.run import CallCounts, CheckedRun
from npu_conformance.cases import Case, named_tensors
from npu_conformance.check.checker import Checker
from npu_conformance.check.compare import as_case, with_precision
from npu_conformance.check.results import ComparisonFailed, Finding
from npu_conformance.errors import CheckFailed
from npu_conformance.execute import captured
from npu_conformance.execute.inputs import Placement, place_arguments
from npu_conformance.execute.outputs import gradient_weights, named_outputs, without_autocast
from npu_conformance.torch_internals.custom_operators import is_custom, operator_name
from npu_conformance.torch_internals.dispatch import registered_operator
from npu_reports.outcomes import Outcome

_LOSS = ("output['loss']", "output.loss")


@dataclass(frozen=True)
class CompareCalls:
    """The type of `npu_compare_calls`. A call returns the counts, or raises CheckFailed for the first wrong call."""

    checker: Checker
    references: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    every_call: bool = False

    def using(
        self,
        *,
        references: Mapping[Any, Callable[..., Any]] | None = None,
        every_call: bool | None = None,
        precision: str | None = None,
    ) -> CompareCalls:
        """`references` has a plain function for each custom operator. `every_call` also judges repeated calls."""
        named = {_operator_name(operator): reference for operator, reference in (references or {}).items()}
        every_call = self.every_call if every_call is None else every_call
        return CompareCalls(with_precision(self.checker, precision), {**self.references, **named}, every_call)

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> CallCounts:
        __tracebackhide__ = True
        case = captured.lift_host_tensors(as_case("the program", function, args, kwargs))
        judge = CallJudge(self.checker, self.references)
        counts, findings = check_each_call(self.checker, judge, case, self.every_call, copies_device_tensors=False)
        for line in counts.describe():
            self.checker.evidence.note(line)
        if findings:
            raise failure_of(findings) from findings[0].cause
        if not counts.judged:
            summary = f"no operator call on {self.checker.device} was judged"
            raise CheckFailed(Outcome.FAIL, summary, counts.describe())
        if unused := self.references.keys() - judge.used_references:
            raise CheckFailed(
                Outcome.FAIL, f"the program never called {', '.join(sorted(unused))}, which has a reference"
            )
        return counts


def check_each_call(
    checker: Checker, judge: CallJudge, case: Case, every_call: bool = False, copies_device_tensors: bool = True
) -> tuple[CallCounts, list[Finding]]:
    """Runs the case forward and backward. The findings are in the order of the calls, with `imprecise` ones last."""
    args, kwargs = _placed(case, checker.device, copies_device_tensors)
    with contextlib.closing(CheckedRun(checker, judge, every_call)) as run:
        output = None
        with run.watching():
            output = case.function(*args, **kwargs)
        if not run.ran_backward and (roots := _roots(output)):
            gradients = [
                gradient_weights(root, at).to(root.device) if root.dim() else None for at, root in enumerate(roots)
            ]
            with without_autocast(checker.device.type), run.watching():
                torch.autograd.backward(roots, gradients)
            del roots, gradients
        del args, kwargs, output
        if all(finding.outcome is Outcome.IMPRECISE for finding in run.findings):
            with without_autocast(checker.device.type):
                run.compile_regions()
    return run.counts, sorted(run.findings, key=lambda finding: finding.outcome is Outcome.IMPRECISE)


def failure_of(findings: list[Finding], *remarks: str) -> ComparisonFailed:
    first, *others = findings
    return ComparisonFailed(
        first, [*first.details, *(f"also {each.outcome}: {each.summary}" for each in others), *remarks]
    )


def _placed(case: Case, device: torch.device, copies_device_tensors: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A model that is on the device already may fill it, so it can be used without a copy."""

    def stays(value: Any) -> bool:
        devices = {tensor.device for tensor in named_tensors((value,), {}).values()}
        return not copies_device_tensors and device in devices and device.type != "cpu"

    named = dict[Any, Any]([*enumerate(case.args), *case.kwargs.items()])
    moving = {key: value for key, value in named.items() if key == captured.KEYWORD or not stays(value)}
    [moved], _ = place_arguments(dataclasses.replace(case, args=(moving,), kwargs={}), Placement(device))
    named.update(moved)
    return tuple(named[at] for at in range(len(case.args))), {name: named[name] for name in case.kwargs}


def _roots(output: Any) -> list[torch.Tensor]:
    """The loss if the output has one, as in training. Otherwise every tensor that has a gradient."""
    leaves = {name: leaf for name, leaf in named_outputs(output) if isinstance(leaf, torch.Tensor) and leaf.grad_fn}
    return [leaves[name] for name in _LOSS if name in leaves] or list(leaves.values())


def _operator_name(operator: Any) -> str:
    if isinstance(operator, str) and "::" in operator:
        return operator
    if not is_custom(registered_operator(operator)):
        raise TypeError(f"references: {operator!r} is neither a custom operator nor a name such as 'team::norm'")
    return operator_name(registered_operator(operator))
