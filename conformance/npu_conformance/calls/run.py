"""One run of a program on the device, in which each distinct call is judged as it happens."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from npu_conformance.calls.call import Call, Results, host_copies, is_dense
from npu_conformance.calls.judge import CallJudge, Observed, Verdict
from npu_conformance.calls.regions import RegionFinder, WaitingRegions
from npu_conformance.calls.rerun import run_and_judge, verdict_on_error
from npu_conformance.calls.stream import CallStream, ModulePaths, Place
from npu_conformance.cases import Case
from npu_conformance.check.checker import Checker
from npu_conformance.check.classify import Side
from npu_conformance.check.results import Finding
from npu_conformance.oracle.reference import same_values
from npu_conformance.utils.stopwatch import host_work
from npu_reports.outcomes import Outcome
from npu_reports.utils.text import counted

_MOST_FAILURES = 8
_BITS_OF_A_SIZE_CLASS = 4  # a call is judged again when its results are 16 times larger or smaller
_COLLECTIVES = ("c10d.", "_c10d_functional.")


@dataclass
class CallCounts:
    """What `npu_compare_calls` returns."""

    calls: int = 0  # that compute something on the device
    distinct: int = 0  # those of them that were examined. The others repeat one of these
    compiled: int = 0  # regions
    not_judged: dict[str, int] = field(default_factory=Counter)  # examined calls, by operator and reason

    @property
    def judged(self) -> int:
        return self.distinct + self.compiled - sum(self.not_judged.values())

    def describe(self) -> list[str]:
        regions = f", and {counted(self.compiled, 'compiled region')}" if self.compiled else ""
        head = f"{counted(self.calls, 'operator call')}, of which {self.distinct:,} were distinct{regions}"
        return [head, *(f"not judged, {counted(count, 'call')}: {why}" for why, count in self.not_judged.items())]


class CheckedRun:
    """`watching` is the block in which the program runs, and `compile_regions` follows it. Both add to `findings`."""

    def __init__(self, checker: Checker, judge: CallJudge, every_call: bool = False) -> None:
        self._checker, self._judge, self._every_call = checker, judge, every_call
        self.counts = CallCounts()
        self.ran_backward = False
        self._paths = ModulePaths()
        self._sizes_seen: dict[Any, set[Any]] = {}  # by signature
        self._failed_operators: set[str] = set()
        self._first_findings: dict[str, Finding] = {}  # of each operator. One that is only imprecise is judged further
        self._has_nonfinite = False
        self._waiting = WaitingRegions(every_shape=every_call)
        self._regions = RegionFinder(self._waiting.add) if checker.backend else None
        self._raised: tuple[Exception, Observed, Place] | None = None
        # A new thread has none of the modes that are active around a call: autocast, inference mode, our own.
        self._thread = ThreadPoolExecutor(1)

    @property
    def findings(self) -> list[Finding]:
        return list(self._first_findings.values())

    def close(self) -> None:
        self._thread.shutdown()
        self._waiting.close()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """An error that the device alone raises for a call ends the block, and becomes a finding."""
        try:
            with self._paths.following(), CallStream(self._handle):
                yield
            if self._regions:
                self._regions.finish()
        except Exception as error:
            if not self._raised or self._raised[0] is not error:
                raise
            (_, observed, place), self._raised = self._raised, None
            judging = self._thread.submit(verdict_on_error, self._checker, self._judge, observed, error, Side.EAGER)
            if not (verdict := judging.result()).findings:
                raise
            self._record(observed.call, verdict, [place])

    def compile_regions(self) -> None:
        for region in self._waiting.regions:
            if len(self._failed_operators) < _MOST_FAILURES:
                call = region.load()
                self.counts.compiled += 1
                verdict = run_and_judge(self._checker, self._judge, call, region.layouts, is_valid=True)
                self._record(call, verdict, region.places)
        if left_out := self._waiting.left_out:
            self._checker.evidence.note(f"{counted(left_out, 'further shape')} of regions were not compiled")

    def _handle(self, call: Call, run: Callable[[], Any]) -> Any:
        devices = (leaf if isinstance(leaf, torch.device) else getattr(leaf, "device", None) for _, leaf in call.leaves)
        if not any(getattr(device, "type", None) == self._checker.device.type for device in devices):
            return run()
        place = self._paths.current()
        self.ran_backward |= place.is_backward
        if not call.is_dense or call.name.startswith(_COLLECTIVES):
            if self._regions:
                self._regions.finish()
            self._leave_out(call)
            return run()
        if self._regions:
            self._regions.before(call, place)
        returned = run() if call.is_view or call.is_uninitialised else self._run_and_judge(call, run, place)
        if self._regions:
            self._regions.after(call, returned, place)
        return returned

    def _leave_out(self, call: Call) -> None:
        why = "it is a collective" if call.is_dense else "it has a tensor that is not plain and dense"
        self.counts.calls += 1
        self.counts.distinct += 1
        self._record(call, Verdict(not_judged=why), [])

    def _run_and_judge(self, call: Call, run: Callable[[], Any], place: Place) -> Any:
        items = call.list_items()
        # A kernel takes a long list in batches, so the end of a list is a case of its own.
        keys = [(item.signature, item is items[-1]) for item in items]
        before = [item.with_copies_of_written() for item in items]
        first = {key: at for at, key in reversed(list(enumerate(keys))) if key not in self._sizes_seen}
        # Only a copy from before the call shows a kernel that overwrites its input.
        copied = {at: before[at].on_host() for at in first.values() if not call.is_on_lists}
        try:
            returned = run()
        except Exception as error:
            self._raised = error, Observed(call.on_host(), call.layouts, {}), place
            raise
        self.counts.calls += 1
        for at, (item, key) in enumerate(zip(items, keys, strict=True)):
            results = item.results(returned[at : at + 1] if call.is_on_lists and returned else returned)
            if not all(map(is_dense, results.values())):
                self._leave_out(item)
            elif results and len(self._failed_operators) < _MOST_FAILURES and item.name not in self._failed_operators:
                self._judge_if_new(item, key, before[at], copied.get(at), host_copies(results), place)
        return returned

    @host_work
    def _judge_if_new(
        self, item: Call, key: Any, before: Call, copied: Call | None, results: Results, place: Place
    ) -> None:
        sizes = tuple(map(_size_class, results.values()))
        is_origin = any(isinstance(size, str) for size in sizes) and _is_finite(copied or before.on_host())
        if sizes in self._sizes_seen.setdefault(key, set()) and not (is_origin or self._every_call):
            return
        self._sizes_seen[key].add(sizes)
        self.counts.distinct += 1
        observed = Observed(copied or before.on_host(), item.layouts, results)
        verdict = self._thread.submit(self._judge.judge, observed).result()
        for path in item.tensors.keys() - item.written.keys() if copied else ():
            is_shared = any(
                item.tensors[path].untyped_storage() is each.untyped_storage() for each in item.written.values()
            )
            if not is_shared and not _is_unchanged(observed.call.tensors[path], item.tensors[path]):
                summary = f"{item.name}({item.shapes()}): it overwrites its argument {path}"
                verdict.add(
                    path, Finding(Case(item.name, item.run, ()), Outcome.WRONG_EAGER, summary, observed.describe())
                )
        if is_origin:
            self._explain_nonfinite(item, verdict, place)
        self._record(item, verdict, [place])

    def _explain_nonfinite(self, call: Call, verdict: Verdict, place: Place) -> None:
        if verdict.findings and not self.findings:
            verdict.findings[0].details.insert(0, "Its inputs are finite, and its result has a NaN or an infinity.")
        elif not (verdict.findings or self._has_nonfinite):
            cause = "It was not judged" if verdict.not_judged else "The CPU has it too"
            self._checker.evidence.note(f"the first NaN or infinity comes from {call.name} ({place}). {cause}")
        self._has_nonfinite = True

    def _record(self, call: Call, verdict: Verdict, places: list[Place]) -> None:
        self._checker.evidence.cases += verdict.figures
        if verdict.not_judged and not verdict.findings:
            self.counts.not_judged[f"{call.name}: {verdict.not_judged}"] += 1
        if verdict.findings:
            at = min(range(len(verdict.findings)), key=lambda at: verdict.findings[at].outcome is Outcome.IMPRECISE)
            finding, label = verdict.findings[at], verdict.labels[at]
            place = places[int(label.removeprefix("output").strip("[]")) if len(places) > 1 else 0]
            finding = dataclasses.replace(finding, summary=f"{place}: {finding.summary}")
            first = self._first_findings.setdefault(call.name, finding)
            if finding.outcome is not Outcome.IMPRECISE:
                self._failed_operators.add(call.name)
                if first.outcome is Outcome.IMPRECISE and finding.mismatches:  # only its small values made it so
                    first.outcome = finding.outcome
                elif first.outcome is Outcome.IMPRECISE:
                    self._first_findings[call.name] = finding


def _size_class(result: Tensor) -> int | str | None:
    """Text for a result that is not finite, and None for one that is zero."""
    if not result.numel() or result.dtype == torch.bool:
        return None
    values = torch.view_as_real(result) if result.is_complex() else result
    is_plain = values.dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64)
    low, high = map(float, (values if is_plain else values.float()).aminmax())
    peak = max(-low, high)
    return (int(math.log2(peak) // _BITS_OF_A_SIZE_CLASS) if peak else None) if math.isfinite(peak) else str(peak)


def _is_finite(call: Call) -> bool:
    numbers = [leaf for _, leaf in call.leaves if isinstance(leaf, float)]
    return all(map(math.isfinite, numbers)) and not any(
        isinstance(_size_class(each), str) for each in call.tensors.values()
    )


def _is_unchanged(before: Tensor, on_device: Tensor) -> bool:
    [after] = host_copies({"": on_device}).values()
    return same_values(before, after)
