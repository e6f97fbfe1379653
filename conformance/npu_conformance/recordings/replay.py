"""Runs recorded calls on the device, at their real sizes, and judges each."""

from collections import Counter
from collections.abc import Sequence

import torch

from npu_conformance.calls.judge import CallJudge, Verdict
from npu_conformance.calls.rerun import run_and_judge
from npu_conformance.check.checker import Checker, conclude
from npu_conformance.errors import OutsideLimits
from npu_conformance.recordings.files import RecordedCall
from npu_conformance.recordings.inputs import CannotReplay, described_call, with_values
from npu_conformance.utils.trees import named_leaves
from npu_reports.outcomes import SEVERITY
from npu_reports.utils.text import counted

_FAILURES_SHOWN = 8
_COPIES_ON_DEVICE = 3  # with those of written arguments, gradients and a kernel's workspace
_HOST_BYTES = 24  # for each element: its copies, the CPU's result and that of each run


def replay_calls(checker: Checker, calls: Sequence[RecordedCall]) -> None:
    """Raises CheckFailed for the most severe failure, or OutsideLimits if no call could be judged."""
    __tracebackhide__ = True
    judge, findings, left_out = CallJudge(checker, may_guess=True), [], Counter[str]()
    for recorded in calls:
        verdict = _replay(checker, judge, recorded)
        checker.evidence.cases += verdict.figures
        if verdict.findings:
            findings.append(max(verdict.findings, key=lambda finding: SEVERITY[finding.outcome]))
            findings[-1].summary = f"{recorded}: {findings[-1].summary}"
        elif verdict.not_judged:
            left_out[verdict.not_judged] += 1
        if len(findings) >= _FAILURES_SHOWN:
            break
    for why, count in left_out.items():
        checker.evidence.note(f"not judged, {counted(count, 'call')}: {why}")
    conclude(findings)
    if left_out.total() == len(calls):
        raise OutsideLimits(f"no call was judged: {next(iter(left_out), 'there is none')}")
    checker.evidence.note(f"judged {len(calls) - left_out.total()} of {counted(len(calls), 'call')}")


def _replay(checker: Checker, judge: CallJudge, recorded: RecordedCall) -> Verdict:
    try:
        call, layouts = described_call(recorded.entry)
        for _, leaf in call.leaves:
            target = checker.target
            check = target.tensor_limit if isinstance(leaf, torch.Tensor) else target.argument_limit
            if limit := target.dtype_limit(leaf) if isinstance(leaf, torch.dtype) else check(leaf):
                return Verdict(not_judged=limit)
        call = with_values(call, recorded.entry)
    except CannotReplay as reason:
        return Verdict(not_judged=str(reason))
    return run_and_judge(checker, judge, call, layouts)


def memory_needed(calls: Sequence[RecordedCall]) -> tuple[int, int]:
    """The bytes that the largest of the calls needs on the device, and on the host."""
    sizes = list(map(_elements_and_bytes, calls))
    return _COPIES_ON_DEVICE * max(size for _, size in sizes), _HOST_BYTES * max(count for count, _ in sizes)


def _elements_and_bytes(recorded: RecordedCall) -> tuple[int, int]:
    try:
        call, layouts = described_call(recorded.entry)
    except CannotReplay:
        return 0, 0
    sizes = [
        (tensor.elements, layout.dtype) for tensor, layout in zip(recorded.entry.tensors, layouts.values(), strict=True)
    ]
    try:
        outputs = [leaf for _, leaf in named_leaves(call.on(torch.device("meta")).run(), "") if torch.is_tensor(leaf)]
        sizes += [(each.numel(), each.dtype) for each in outputs]
    except Exception:  # the shapes of its results depend on values
        sizes *= 2
    return sum(count for count, _ in sizes), sum(count * dtype.itemsize for count, dtype in sizes)
