"""Judges the results that one call really gave, against the CPU on the same inputs."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from npu_conformance.calls import references
from npu_conformance.calls.call import Call, Layout, Results
from npu_conformance.calls.dropout import Dropout, as_dropout
from npu_conformance.calls.parts import LARGE, Part, elements, part_around_the_worst
from npu_conformance.cases import Case
from npu_conformance.check.checker import Checker
from npu_conformance.check.host_memory import shortage
from npu_conformance.check.results import CaseResults, Compilation, Finding, RunResult
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.execute.inputs import CPU, Placement
from npu_conformance.execute.outputs import Outputs, run_cases
from npu_conformance.oracle.allowances import ALLOWED, Allowed
from npu_conformance.oracle.judge import Oracle
from npu_conformance.oracle.reference import CpuReference, same_values
from npu_conformance.repro.script import LARGEST_DATA
from npu_conformance.torch_internals.custom_operators import is_custom, operator_name
from npu_conformance.utils.stopwatch import host_work
from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures
from npu_reports.utils.text import first_lines

_ARGUMENTS_SHOWN = 10
_MOST_ELEMENTS_REPEATED = LARGEST_DATA // 2
_MATRIX_PRODUCTS = ("mm", "matmul", "linear", "convolution")  # many CPUs are very slow at these in 16 bits


@dataclass
class Observed:
    """A call that the device has run. Every tensor here is a copy on the host."""

    call: Call
    layouts: dict[str, Layout]  # of its tensors on the device
    eager: Results
    compiled: Results | None = None
    compiled_with: Compilation | None = None
    run: Callable[[Call], Results] | None = Call.results_on_copies  # repeats it on the device, if that is possible

    def describe(self) -> list[str]:
        empty = {path: layout.without_values() for path, layout in self.layouts.items()}
        return first_lines(self.call.with_tensors(empty).describe_arguments(), _ARGUMENTS_SHOWN)


@dataclass
class Verdict:
    findings: list[Finding] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # the result that each finding is about
    figures: list[CaseFigures] = field(default_factory=list)
    not_judged: str = ""  # why the values of some result were not judged

    def add(self, label: str, finding: Finding) -> None:
        self.labels.append(label)
        self.findings.append(finding)


class CallJudge:
    """Uses the checker's precision and notes. It may run in any thread."""

    def __init__(
        self, checker: Checker, own_references: Mapping[str, Callable[..., Any]] | None = None, may_guess: bool = False
    ) -> None:
        """`may_guess` is for calls with invented values, whose saved arguments belong to no forward call."""
        self._checker, self._own_references, self.may_guess = checker, own_references or {}, may_guess
        self._reduced_precision = checker.target.reduced_precision()
        self.used_references: set[str] = set()

    @host_work
    def judge(self, observed: Observed) -> Verdict:
        verdict = Verdict()
        try:
            if dropout := as_dropout(observed.call, observed.eager):
                observed = _with_known_mask(observed, dropout, verdict)
            if references.is_random(observed.call):
                raise references.NoReference("it draws random numbers")
            if observed.call.is_uninitialised:
                raise references.NoReference("its result is not initialised")
            with torch.random.fork_rng(devices=[]):
                self._judge_results(observed, verdict)
        except references.NoReference as reason:
            verdict.not_judged = str(reason)
        return verdict

    def expected(self, call: Call) -> Results:
        """Raises NoReference, or whatever the CPU raises."""
        name = operator_name(call.operator) if is_custom(call.operator) else ""
        if name and name not in self._own_references:
            self._checker.evidence.note(f"{name} was its own reference, so a wrong formula in it would pass")
        self.used_references.add(name)
        return references.expected(call, self._own_references.get(name), self.may_guess)

    def refusal(self, call: Call) -> str:
        """Why the CPU does not take the call either, or "". An operator with no reference counts as taken."""
        try:
            self.expected(call)
        except references.NoReference:
            return ""
        except Exception as error:
            return "" if "not implemented for" in str(error) else first_line(error)[:120]
        return ""

    def with_script(self, finding: Finding, observed: Observed) -> Finding:
        """The finding of a call that raised, with what a repro script needs."""
        call = observed.call
        if observed.run and sum(each.numel() for each in call.tensors.values()) <= _MOST_ELEMENTS_REPEATED:
            with contextlib.suppress(Exception):  # without a reference there is no script
                label = next(iter(_labelled(self.expected(call))))
                judged = _case(finding.case.name, call, self._computing(label, widens=False))
                finding.cpu_ref, finding.compiled_with = CpuReference(judged, "cpu"), observed.compiled_with
                finding.case = _repeating(observed, observed.run, label, Part(call), judged)
        return finding

    def _judge_results(self, observed: Observed, verdict: Verdict) -> None:
        call = observed.call
        if not observed.eager:
            raise references.NoReference("it returns no tensor")
        runs = [_labelled(references.comparable(call, each)) for each in (observed.eager, observed.compiled) if each]
        is_large = any(elements(call, result) > LARGE for result in runs[0].values())
        in_float32 = is_large and any(name in call.short_name for name in _MATRIX_PRODUCTS)
        on_cpu, refuses_dtypes = self._on_cpu(call, in_float32)
        if not (labels := [label for label in on_cpu if label in runs[0]]):
            raise references.NoReference("none of its results has a reference")
        for label in labels:
            results, whole = [run[label] for run in runs], on_cpu.pop(label)
            if label != labels[0] and whole.is_floating_point() and results[0].is_floating_point() and not in_float32:
                # Accelerators keep statistics in float32 where the CPU rounds them. The narrower dtype is promised.
                narrower = min(whole.dtype, results[0].dtype, key=lambda dtype: dtype.itemsize)
                results, whole = [each.to(narrower) for each in results], whole.to(narrower)
            dtype = results[0].dtype if refuses_dtypes or label != labels[0] else None
            keeps_dtype = not (refuses_dtypes or in_float32)
            if all(_is_equal(each, whole, keeps_dtype) for each in results):
                continue
            part = Part(call)
            if all(each.shape == whole.shape for each in results):
                worst = next(each for each in reversed(results) if not _is_equal(each, whole, keeps_dtype))
                part = part_around_the_worst(call, self._computing(label, in_float32 or refuses_dtypes), whole, worst)
            del whole
            self._judge_part(observed, label, part, self._computing(label, refuses_dtypes, dtype), results, verdict)

    def _on_cpu(self, call: Call, in_float32: bool) -> tuple[Results, bool]:
        """The CPU's results, and whether it takes this mix of dtypes only after a cast to float32."""
        for widens in dict.fromkeys((in_float32, True)):
            try:
                return _labelled(self.expected(references.in_float32(call) if widens else call)), widens != in_float32
            except references.NoReference:
                raise
            except Exception as error:
                refusal = first_line(error)
        raise references.NoReference(f"the CPU cannot run it: {refusal[:120]}")

    def _computing(self, label: str, widens: bool, dtype: torch.dtype | None = None) -> Callable[[Call], Tensor]:
        def compute(call: Call) -> Tensor:
            result = _labelled(self.expected(references.in_float32(call) if widens else call))[label]
            return result.to(dtype if dtype and dtype.is_floating_point else result.dtype, copy=call.is_view)

        return compute

    def _judge_part(
        self,
        observed: Observed,
        label: str,
        part: Part,
        compute: Callable[[Call], Tensor],
        results: list[Tensor],
        verdict: Verdict,
    ) -> None:
        if lacking := shortage(elements(part.call, part.of(results[0]))):
            raise references.NoReference(f"it cannot be cut into parts, and {lacking}")
        case = _case(_title(observed.call, label), part.call, compute)

        def as_outputs(result: Tensor) -> Outputs:
            return run_cases([case], Placement(CPU), lambda _: [part.of(result)])[0]

        try:
            cpu_ref, allowed = (
                CpuReference(case, "cpu"),
                Allowed(self._checker.device, self._checker.allows_every_trait),
            )
            oracle = Oracle(cpu_ref, CPU, self._checker.precision, self._reduced_precision, allowed)
            eager, *compiled = map(as_outputs, results)
            judged = CaseResults(oracle, RunResult(eager, oracle.judge(eager)), compiled_with=observed.compiled_with)
            judged.compiled = next((RunResult(each, oracle.judge(each, eager)) for each in compiled), None)
        except CheckFailed as error:  # the reference's fault, such as a custom operator that keeps state
            raise references.NoReference(error.summary.removeprefix(case.name).strip()[:160]) from None
        verdict.figures.append(judged.figures())
        for note in cpu_ref.notes:
            if note.startswith(ALLOWED):  # the others are about a test's own functions
                self._checker.evidence.note(note)
        if any(run.comparison.inconclusive for run in (judged.eager, judged.compiled) if run):
            verdict.not_judged = "a result of zeros would pass too"
        for finding in judged.findings():
            finding.details = [line for line in finding.details if not line.startswith("args[")]
            finding.details += [part.describe(results[0].shape)] if part.kept else []
            finding.details += observed.describe()
            if observed.run:
                finding.case = _repeating(observed, observed.run, label, part, case)
            else:
                finding.cpu_ref = None
            verdict.add(label, finding)


def _labelled(results: Results) -> Results:
    """A reference may return its only result alone, where the operator returns a tuple."""
    return {"output[0]" if label == "output" else label: each for label, each in results.items()}


def _is_equal(actual: Tensor, on_cpu: Tensor, keeps_dtype: bool) -> bool:
    if actual.dtype != on_cpu.dtype and (keeps_dtype or not actual.is_floating_point()):
        return False
    return actual.shape == on_cpu.shape and (
        torch.equal(actual, rounded := on_cpu.to(actual.dtype))
        or (actual.numel() <= LARGE and same_values(actual, rounded))
    )


def _title(call: Call, label: str) -> str:
    return f"{call.name}({call.shapes()})" + ("" if label == "output[0]" else f", {label}")


def _case(name: str, call: Call, compute: Callable[[Call], Tensor]) -> Case:
    def function(device: torch.device, *tensors: Tensor) -> Tensor:
        return compute(call.with_tensors(dict(zip(call.tensors, tensors, strict=True))).on(device))

    return Case(name, function, (CPU, *call.tensors.values()), outputs_on_device=True, compares_strides=False)


def _repeating(observed: Observed, run: Callable[[Call], Results], label: str, part: Part, judged: Case) -> Case:
    """The case for a repro script: the call as the device got it, or its part if the whole is too large."""
    layouts = observed.layouts.values()
    is_whole = sum(each.storage_elements * each.dtype.itemsize for each in layouts) <= LARGEST_DATA or not part.kept
    call = observed.call.placed(observed.layouts, CPU) if is_whole else part.call

    def on_device(call: Call) -> Tensor:
        result = _labelled(references.comparable(call, run(call)))[label]
        return part.of(result) if is_whole else result

    on_host = (call.tensors[path] for path, layout in observed.layouts.items() if layout.on_host)
    return dataclasses.replace(
        _case(judged.name, call, on_device),
        reference=lambda *_: judged.function(*judged.args),
        host_tensors=tuple(on_host),
    )


def _with_known_mask(observed: Observed, dropout: Dropout, verdict: Verdict) -> Observed:
    if problem := dropout.rate_problem():
        case = Case(_title(observed.call, "output[0]"), observed.call.run, ())
        verdict.add("output[0]", Finding(case, Outcome.WRONG_EAGER, f"{case.name}: {problem}", observed.describe()))
    product = dropout.as_product()
    layouts = {**product.layouts, "input": next(iter(observed.layouts.values()))}
    return Observed(product, layouts, {"output": dropout.output}, run=None)
