"""The three-way check: reference, eager and compiled."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from npu_conformance.cases import Case, joined, named_arguments
from npu_conformance.check.results import (
    CaseResults,
    ComparisonFailed,
    Compilation,
    Finding,
    RunResult,
    describe_inputs,
)
from npu_conformance.errors import CheckFailed, NotEmulated, OutsideLimits, first_line, with_root_cause
from npu_conformance.execute.inputs import Placement
from npu_conformance.execute.outputs import Call, Runner, each_call, observe
from npu_conformance.oracle.judge import Comparison, Oracle, stride_mismatches
from npu_conformance.oracle.reference import CpuReference
from npu_conformance.targets.base import Target
from npu_conformance.torch_internals import dynamo
from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures
from npu_reports.verdict import SEVERITY

PACK_SIZE = 32
_OTHER_FINDINGS_SHOWN = 8
T = TypeVar("T")


@dataclass
class Evidence:
    """What the checks of one test measured."""

    cases: list[CaseFigures] = field(default_factory=list)
    kernels: int | None = None
    fallback_kernels: int = 0
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def count_kernels(self, kernels: int, fallback_kernels: int = 0) -> None:
        self.kernels = (self.kernels or 0) + kernels
        self.fallback_kernels += fallback_kernels


@dataclass
class Checker:
    """Checks cases on one device. With no backend it checks eager mode alone. Each method raises CheckFailed."""

    target: Target
    device: torch.device
    backend: str | None = None
    precision: str = "default"
    evidence: Evidence = field(default_factory=Evidence)
    pack_size: int = PACK_SIZE
    dynamic: bool | None = False  # for torch.compile. Only with None or True may a column's shapes differ
    confirms: bool = True  # a pack's first suspect is compiled again alone

    def check_call(self, case: Case, compiled: Callable[..., Any] | None, how: Compilation | None) -> None:
        """Check one call of a function that the caller has compiled, and may have called before."""
        findings: list[Finding] = []
        all_results = self._run_eager([case], findings)
        if all_results and compiled:
            all_results[0].compiled_with = how
            try:
                self._run_compiled(all_results, each_call(compiled))
            except Exception as error:
                findings.append(self._compiled_error(error, all_results[0]))
        self._conclude(all_results, findings)

    def check(self, cases: Sequence[Case], *further_values: Sequence[Case | None]) -> None:
        """Check cases, packed into few compiles.

        Each of `further_values` repeats `cases`, or some of them, with other numbers, and reuses their kernels.
        """
        self.check_columns([list(filter(None, column)) for column in zip(cases, *further_values, strict=True)])

    def check_columns(self, columns: Sequence[Sequence[Case]]) -> None:
        """A column is the calls of one function, in order, which one compiled graph serves."""
        self._conclude(*self._examine(columns))

    def findings(self, columns: Sequence[Sequence[Case]]) -> list[Finding]:
        """As `check_columns`, for a caller that wants every failure."""
        return self._failures(*self._examine(columns))

    def pack_as_one_call(self, columns: Sequence[Sequence[Case]]) -> Finding | None:
        """What compiled code gets wrong in this pack, in the form from which a repro script can be written."""
        calls = [joined(cases) for cases in _turns(columns)]
        findings = dataclasses.replace(self, evidence=Evidence()).findings([calls])
        return next((finding for finding in findings if finding.compiled_with), None)

    def _examine(self, cases: Sequence[Sequence[Case]]) -> tuple[list[CaseResults], list[Finding]]:
        findings: list[Finding] = []
        columns = list(filter(None, (self._run_eager(column, findings) for column in cases)))
        if self.backend:
            for start in range(0, len(columns), self.pack_size):
                self._check_pack(columns[start : start + self.pack_size], findings)
        return [results for column in columns for results in column], findings

    def check_strides(self, cases: Sequence[Case]) -> None:
        """Compare the strides of eager outputs with the CPU's, and nothing else."""
        findings: list[Finding] = []
        all_results = self._run_eager(cases, findings)
        for results in all_results:
            results.eager.comparison = Comparison(stride_mismatches(results.cpu_ref, results.eager.outputs))
        self._conclude(all_results, findings)

    @property
    def _oracle(self) -> Oracle:
        return Oracle(self.device, self.precision, self.target.reduced_precision())

    def _run_eager(self, cases: Sequence[Case], findings: list[Finding]) -> list[CaseResults]:
        all_results = []
        for case in cases:
            try:
                cpu_ref = CpuReference(case, self.device.type)
            except CheckFailed as failure:
                findings.append(Finding(failure.outcome, failure.summary, case.describe_inputs(), failure.__cause__))
                continue
            if limit := self._limit(cpu_ref):
                findings.append(Finding(Outcome.SKIPPED, limit))
                continue
            try:
                with self.target.raising_gaps():
                    [seen] = observe([case], Placement(self.device), each_call(case.function))
            except NotEmulated as gap:
                findings.append(Finding(Outcome.SKIPPED, str(gap)))
            except Exception as error:
                unsupported = self.target.is_unsupported(error)
                outcome = Outcome.UNSUPPORTED if unsupported else Outcome.ERROR_EAGER
                findings.append(self._error(outcome, "eager mode", error, cpu_ref))
            else:
                all_results.append(CaseResults(cpu_ref, RunResult(seen, self._oracle.judge(cpu_ref, seen))))
        return all_results

    def _limit(self, cpu_ref: CpuReference) -> str | None:
        arguments = [value for _, value in named_arguments(cpu_ref.case.args, cpu_ref.case.kwargs)]
        returned = [
            value for name, value in cpu_ref.cpu.values.items() if not isinstance(cpu_ref.cpu.outputs.get(name), str)
        ]
        for value in (*arguments, *returned):
            if isinstance(value, torch.Tensor):
                limit = self.target.tensor_limit(value)
            elif isinstance(value, torch.dtype):
                limit = self.target.dtype_limit(value)
            else:
                limit = self.target.argument_limit(value)
            if limit:
                return limit
        limit = self.target.nonfinite_limit()
        return limit if limit and not all(value.isfinite().all() for value in cpu_ref.cpu.values.values()) else None

    def _check_pack(self, columns: list[list[CaseResults]], findings: list[Finding]) -> None:
        try:
            self._run_pack(columns)
        except Exception as error:
            finding = self._compiled_error(error, columns[0][0])
        else:
            suspects = [results for column in columns for results in column if results.compiled_mismatches]
            if self.confirms and len(columns) > 1 and suspects:
                suspects[0].remark = self._verdict_alone(suspects[0], columns)
            return
        # Outside the except block, or each further error would have this one as its cause.
        if len(columns) > 1:
            # Halve it, so that one case that does not compile leaves no other unchecked.
            known, is_gap = len(findings), finding.outcome is Outcome.SKIPPED
            self._check_pack(columns[: len(columns) // 2], findings)
            self._check_pack(columns[len(columns) // 2 :], findings)
            # A half that the emulator cannot run explains a gap of the pack, but no error.
            if any(is_gap or each.outcome is not Outcome.SKIPPED for each in findings[known:]):
                return
            finding.cpu_ref, finding.in_pack = None, self.pack_as_one_call(_repeatable_cases(columns))
            finding.details.insert(0, f"Only when packed with {len(columns) - 1} other cases: each half compiles.")
        findings.append(finding)

    def _verdict_alone(self, suspect: CaseResults, columns: list[list[CaseResults]]) -> str:
        alone = dataclasses.replace(suspect, compiled=None)
        try:
            dataclasses.replace(self, evidence=Evidence())._run_pack([[alone]])
        except Exception as error:
            return f"Compiled alone, it raises {first_line(error)}"
        if alone.compiled_mismatches:
            return "It is also wrong when compiled alone."
        suspect.only_in_pack = True
        suspect.in_pack = self.pack_as_one_call(_repeatable_cases(columns))
        return f"It is right when compiled alone, and wrong only in its pack of {len(columns)} cases."

    def _run_pack(self, columns: list[list[CaseResults]]) -> None:
        assert self.backend is not None
        for results in (results for column in columns for results in column):
            results.compiled = None
        functions = [column[0].cpu_ref.case.function for column in columns]

        def pack(calls: list[Call]) -> list[Any]:
            return [functions[index](*args, **kwargs) for index, (args, kwargs) in enumerate(calls)]

        # A graph break would let the cases after it run eagerly, unnoticed.
        how = Compilation(self.backend, {"fullgraph": True, "dynamic": self.dynamic})
        for column in columns:
            for turn, results in enumerate(column):
                earlier = [each.cpu_ref.case for each in column[:turn]] if self.dynamic is not False else []
                results.compiled_with = dataclasses.replace(how, earlier_calls=earlier)
        compiled = dynamo.compile_for(self.target, self.backend, dynamo.with_own_code(pack), **how.arguments)
        for turn, all_results in enumerate(_turns(columns)):
            self._run_compiled(all_results, compiled, count=turn == 0)

    def _run_compiled(self, all_results: list[CaseResults], run: Runner, count: bool = True) -> None:
        assert self.backend is not None
        with self.target.raising_gaps(), dynamo.CompileMonitor() as watch:
            all_outputs = observe([results.cpu_ref.case for results in all_results], Placement(self.device), run)
        watch.require_graph()
        kernels = watch.kernels(self.target, self.backend)
        if count:
            self.evidence.count_kernels(kernels, watch.fallback_kernels(self.target, self.backend))
        for results, seen in zip(all_results, all_outputs, strict=True):
            if results.compiled is None:  # otherwise it only keeps its place in the pack
                results.compiled = RunResult(seen, self._oracle.judge(results.cpu_ref, seen, results.eager.outputs))
                results.kernels = kernels

    def _compiled_error(self, error: Exception, results: CaseResults) -> Finding:
        if isinstance(error, NotEmulated):
            return Finding(Outcome.SKIPPED, str(error))
        if isinstance(error, CheckFailed):
            return Finding(error.outcome, error.summary)
        if reason := dynamo.dynamo_gave_up(error):
            return Finding(Outcome.NOT_COMPILED, f"{results.cpu_ref.case.name}: {reason}", [], error)
        finding = self._error(Outcome.ERROR_COMPILED, "compiled code", error, results.cpu_ref)
        how = results.compiled_with  # without it, a script could only repeat the eager call
        return dataclasses.replace(finding, compiled_with=how, cpu_ref=results.cpu_ref if how else None)

    def _error(self, outcome: Outcome, side: str, error: Exception, cpu_ref: CpuReference) -> Finding:
        summary = f"{cpu_ref.case.name}: {side} raised {with_root_cause(error)}"
        if self.target.poisons(error):  # whatever the device returns from here on means nothing
            raise CheckFailed(Outcome.DEVICE_LOST, summary, describe_inputs(cpu_ref)) from error
        return Finding(outcome, summary, describe_inputs(cpu_ref), error, cpu_ref)

    def _failures(self, all_results: list[CaseResults], findings: list[Finding]) -> list[Finding]:
        """Also records the figures, and what could not be judged."""
        for results in all_results:
            self.evidence.cases.append(results.figures())
            findings += results.findings()
            for note in results.cpu_ref.notes:
                self.evidence.note(note)
        limits = [finding.summary for finding in findings if finding.outcome is Outcome.SKIPPED]
        for limit in dict.fromkeys(limits):
            self.evidence.note(f"{limits.count(limit)} cases left out: {limit}")
        return [finding for finding in findings if finding.outcome is not Outcome.SKIPPED]

    def _conclude(self, all_results: list[CaseResults], findings: list[Finding]) -> None:
        if failures := self._failures(all_results, findings):
            first, *others = sorted(failures, key=lambda finding: -SEVERITY[finding.outcome])
            details = first.details + [
                f"also {each.outcome}: {each.summary}" for each in others[:_OTHER_FINDINGS_SHOWN]
            ]
            if len(others) > _OTHER_FINDINGS_SHOWN:
                details.append(f"and {len(others) - _OTHER_FINDINGS_SHOWN} more")
            raise ComparisonFailed(first, details) from first.cause
        if findings and not all_results:
            raise OutsideLimits(findings[0].summary)
        if not all_results:
            raise CheckFailed(Outcome.FAIL, "there was no case to check")


def _turns(columns: Sequence[Sequence[T]]) -> list[list[T]]:
    """The members of each call of a pack. A column that has ended repeats its last one."""
    turns = range(max(map(len, columns), default=0))
    return [[column[min(turn, len(column) - 1)] for column in columns] for turn in turns]


def _repeatable_cases(columns: list[list[CaseResults]]) -> list[list[Case]]:
    return [[results.cpu_ref.case for results in column] for column in columns if not column[0].cpu_ref.random]
