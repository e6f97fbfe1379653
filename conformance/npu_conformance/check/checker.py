"""The three-way check: runs each case on the CPU, eagerly and compiled, and reports the differences."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from npu_conformance.cases import Case, joined, named_arguments
from npu_conformance.check.classify import Side, classify
from npu_conformance.check.custom_operators import fake_kernel_problems, own_reference_problems
from npu_conformance.check.results import (
    CaseResults,
    ComparisonFailed,
    Compilation,
    Finding,
    RunResult,
    describe_inputs,
    inconclusive_findings,
)
from npu_conformance.errors import CheckFailed, NotEmulated, OutsideLimits, first_line, with_root_cause
from npu_conformance.execute.compiled import compile_for, with_own_code
from npu_conformance.execute.inputs import Placement
from npu_conformance.execute.outputs import Call, Runner, each_call, run_cases
from npu_conformance.oracle.allowances import Allowed
from npu_conformance.oracle.judge import Oracle
from npu_conformance.oracle.metadata import stride_mismatches
from npu_conformance.oracle.mismatches import Comparison
from npu_conformance.oracle.reference import CpuReference, same_values
from npu_conformance.targets import Target
from npu_conformance.torch_internals.dynamo import CompileMonitor, why_not_compiled
from npu_reports.outcomes import SEVERITY, Outcome
from npu_reports.records import CaseFigures
from npu_reports.utils.text import first_lines

PACK_SIZE = 32
_OTHER_FINDINGS_SHOWN = 8
T = TypeVar("T")


@dataclass
class Evidence:
    """What the checks of one test measured. It goes into the test's result."""

    cases: list[CaseFigures] = field(default_factory=list)
    kernels: int | None = None  # None if nothing was compiled
    fallback_kernels: int = 0  # written by another code generator, after the backend's own failed
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def count_kernels(self, monitor: CompileMonitor, target: Target, backend: str) -> None:
        self.kernels = (self.kernels or 0) + monitor.kernels(target.kernel_pattern(backend))
        self.fallback_kernels += monitor.kernels(target.fallback_kernel_pattern(backend))


@dataclass
class Checker:
    """Checks cases on one device. Each `check` method raises CheckFailed for the most severe failure.

    With a backend, several cases share one compiled function, which is called a pack. With none, only eager mode is
    checked. The only state is `evidence`, which collects the figures of every case.
    """

    target: Target
    device: torch.device
    backend: str | None = None
    precision: str = "default"
    evidence: Evidence = field(default_factory=Evidence)
    pack_size: int = PACK_SIZE
    dynamic: bool | None = False  # for torch.compile. The shapes in a column may differ only with None or True
    confirms: bool = True  # the first wrong case of a pack is compiled again alone
    # For the shipped suites, which have a test for each trait. Any check allows for flushed subnormal numbers.
    allows_every_trait: bool = False

    def check(self, cases: Sequence[Case], *further_values: Sequence[Case | None]) -> None:
        """Check cases. Each of `further_values` repeats some of them with other numbers, and reuses their kernels."""
        self.check_columns([list(filter(None, column)) for column in zip(cases, *further_values, strict=True)])

    def check_columns(self, columns: Sequence[Sequence[Case]]) -> None:
        """Check columns. A column is a sequence of calls of one function, which share one compiled graph."""
        self._conclude(*self._run(columns))

    def check_call(self, case: Case, compiled: Callable[..., Any] | None, how: Compilation | None) -> bool:
        """Check one call of a function that the caller has compiled, and may have called before.

        Returns whether it passed only under a bound that may hide an error of one step among many.
        """
        findings: list[Finding] = []
        checked = self._run_eager([case], findings)
        if checked and compiled:
            checked[0].compiled_with = how
            try:
                self._run_compiled(checked, each_call(compiled))
            except Exception as error:
                findings.append(self._finding(error, Side.COMPILED, checked[0].cpu_ref, how))
        self._conclude(checked, findings)
        return checked[0].oracle.was_lenient

    def check_strides(self, cases: Sequence[Case]) -> None:
        """Compare the strides of eager outputs with the CPU's, and nothing else."""
        findings: list[Finding] = []
        checked = self._run_eager(cases, findings)
        for results in checked:
            results.eager.comparison = Comparison(list(stride_mismatches(results.cpu_ref, results.eager.outputs)))
        self._conclude(checked, findings)

    def check_repeatable(self, cases: Sequence[Case]) -> None:
        """As `check` in eager mode. A second run of each case must also give the same bits as the first."""
        findings: list[Finding] = []
        checked = self._run_eager(cases, findings)
        for results in (each for each in checked if not each.cpu_ref.random):
            [again] = run_cases([results.case], Placement(self.device), each_call(results.case.function))
            for key, first in results.eager.outputs.values.items():
                if not same_values(first, again.values[key]):
                    summary = f"{results.case.name}: eager {key} differs between two runs on the same inputs"
                    findings.append(Finding(results.case, Outcome.WRONG_EAGER, summary, describe_inputs(results.case)))
        self._conclude(checked, findings)

    def findings(self, columns: Sequence[Sequence[Case]]) -> list[Finding]:
        """As `check_columns`, but returns every failure."""
        return self._failures(*self._run(columns))

    def pack_as_one_call(self, columns: Sequence[Sequence[Case]]) -> Finding | None:
        """The compiled failure of this pack as a single case, from which a repro script can be written."""
        calls = [joined(cases) for cases in _rows(columns)]
        findings = dataclasses.replace(self, evidence=Evidence()).findings([calls])
        return next((finding for finding in findings if finding.compiled_with), None)

    def _run(self, cases: Sequence[Sequence[Case]]) -> tuple[list[CaseResults], list[Finding]]:
        findings: list[Finding] = []
        columns = list(filter(None, (self._run_eager(column, findings) for column in cases)))
        if self.backend:
            for start in range(0, len(columns), self.pack_size):
                self._check_pack(columns[start : start + self.pack_size], findings)
        return [results for column in columns for results in column], findings

    def _run_eager(self, cases: Sequence[Case], findings: list[Finding]) -> list[CaseResults]:
        """The results of the cases that ran. Each other case adds to `findings`."""
        checked = []
        for case in cases:
            try:
                if results := self._run_eager_case(case, findings):
                    checked.append(results)
            except CheckFailed as error:
                if error.outcome is Outcome.DEVICE_LOST:
                    raise
                details = [*error.details, *describe_inputs(case)]
                findings.append(Finding(case, error.outcome, error.summary, details, error.__cause__))
        return checked

    def _run_eager_case(self, case: Case, findings: list[Finding]) -> CaseResults | None:
        cpu_ref = CpuReference(case, self.device.type)
        if limit := self._limit(cpu_ref):
            findings.append(Finding(case, Outcome.SKIPPED, limit))
            return None
        try:
            with self.target.raising_gaps():
                [outputs] = run_cases([case], Placement(self.device), each_call(case.function))
                may_be_custom = case.reference or cpu_ref.custom_calls
                problems = list(fake_kernel_problems(case, self.device)) if may_be_custom else []
        except Exception as error:
            findings.append(self._finding(error, Side.EAGER, cpu_ref))
            return None
        for problem in dict.fromkeys([*problems, *own_reference_problems(cpu_ref)]):
            findings.append(Finding(case, Outcome.FAIL, f"{case.name}: {problem}", describe_inputs(case)))
        allowed = Allowed(self.device, self.allows_every_trait)
        oracle = Oracle(cpu_ref, self.device, self.precision, self.target.reduced_precision(), allowed)
        return CaseResults(oracle, RunResult(outputs, oracle.judge(outputs)))

    def _limit(self, cpu_ref: CpuReference) -> str | None:
        """The documented limit of the target that excludes this case."""
        arguments = [value for _, value in named_arguments(cpu_ref.case.args, cpu_ref.case.kwargs)]
        returned = {key: value for key, value in cpu_ref.result.values.items() if not key.is_input}
        for value in (
            *arguments,
            *(each for key, each in returned.items() if key not in cpu_ref.result.numbers),
        ):
            if isinstance(value, torch.Tensor):
                limit = self.target.tensor_limit(value)
            elif isinstance(value, torch.dtype):
                limit = self.target.dtype_limit(value)
            else:
                limit = self.target.argument_limit(value)
            if limit:
                return limit
        limit = self.target.nonfinite_limit()
        return limit if limit and not all(value.isfinite().all() for value in returned.values()) else None

    def _check_pack(self, columns: list[list[CaseResults]], findings: list[Finding]) -> None:
        try:
            self._run_pack(columns)
        except Exception as error:
            finding = self._finding(error, Side.COMPILED, columns[0][0].cpu_ref, columns[0][0].compiled_with)
        else:
            wrong = [results for column in columns for results in column if results.compiled_mismatches]
            if self.confirms and len(columns) > 1 and wrong:
                wrong[0].remark = self._compile_alone(wrong[0], columns)
            return
        # Outside the except block, or each further error would have this one as its cause.
        if len(columns) > 1:
            # Bisect, so that the other cases are still checked when one does not compile.
            known, is_gap = len(findings), finding.outcome is Outcome.SKIPPED
            self._check_pack(columns[: len(columns) // 2], findings)
            self._check_pack(columns[len(columns) // 2 :], findings)
            # A half that the emulator cannot run explains a gap of the pack, but not an error.
            if any(is_gap or each.outcome is not Outcome.SKIPPED for each in findings[known:]):
                return
            finding.cpu_ref, finding.in_pack = None, self.pack_as_one_call(_repeatable_cases(columns))
            finding.details.insert(0, f"Only when packed with {len(columns) - 1} other cases: each half compiles.")
        findings.append(finding)

    def _compile_alone(self, wrong: CaseResults, columns: list[list[CaseResults]]) -> str:
        """Compile one wrong case without the rest of its pack, and return a sentence on what happened."""
        alone = dataclasses.replace(wrong, compiled=None)
        try:
            dataclasses.replace(self, evidence=Evidence())._run_pack([[alone]])
        except Exception as error:
            return f"Compiled alone, it raises {first_line(error)}"
        if alone.compiled_mismatches:
            return "It is also wrong when compiled alone."
        wrong.only_in_pack, wrong.in_pack = True, self.pack_as_one_call(_repeatable_cases(columns))
        return f"It is right when compiled alone, and wrong only in its pack of {len(columns)} cases."

    def _run_pack(self, columns: list[list[CaseResults]]) -> None:
        assert self.backend is not None
        functions = [column[0].case.function for column in columns]

        def pack(calls: list[Call]) -> list[Any]:
            return [functions[index](*args, **kwargs) for index, (args, kwargs) in enumerate(calls)]

        # After a graph break, the remaining cases would silently run in eager mode.
        arguments = {"fullgraph": True, "dynamic": self.dynamic}
        for column in columns:
            for row, results in enumerate(column):
                earlier = [each.case for each in column[:row]] if self.dynamic is not False else []
                results.compiled, results.compiled_with = None, Compilation(self.backend, arguments, earlier)
        compiled = compile_for(self.target, self.backend, with_own_code(pack), **arguments)
        for number, row_results in enumerate(_rows(columns)):
            self._run_compiled(row_results, compiled, count=number == 0)

    def _run_compiled(self, checked: list[CaseResults], run: Runner, count: bool = True) -> None:
        assert self.backend is not None
        with self.target.raising_gaps(), CompileMonitor() as monitor:
            returned = run_cases([results.case for results in checked], Placement(self.device), run)
        monitor.require_graph()
        kernels = monitor.kernel_names(self.target.kernel_pattern(self.backend))
        if count:
            self.evidence.count_kernels(monitor, self.target, self.backend)
        for results, outputs in zip(checked, returned, strict=True):
            if results.compiled is None:  # otherwise it only fills its position in the pack
                comparison = results.oracle.judge(outputs, results.eager.outputs)
                results.compiled, results.kernels = RunResult(outputs, comparison), len(kernels)
                results.kernel_names = kernels

    def _finding(self, error: Exception, side: Side, cpu_ref: CpuReference, how: Compilation | None = None) -> Finding:
        case, outcome = cpu_ref.case, classify(error, side, self.target)
        if isinstance(error, (CheckFailed, NotEmulated)):
            return Finding(case, outcome, error.summary if isinstance(error, CheckFailed) else str(error))
        if outcome is Outcome.NOT_COMPILED:
            return Finding(case, outcome, f"{case.name}: {why_not_compiled(error)}", cause=error)
        summary = f"{case.name}: {side.value} raised {with_root_cause(error)}"
        if outcome is Outcome.DEVICE_LOST:  # no later result of the device can be trusted
            raise CheckFailed(outcome, summary, describe_inputs(case)) from error
        repeatable = cpu_ref if how or side is Side.EAGER else None  # a script needs to know how to compile
        return Finding(case, outcome, summary, describe_inputs(case), error, repeatable, compiled_with=how)

    def _failures(self, checked: list[CaseResults], findings: list[Finding]) -> list[Finding]:
        """Record the figures and the skipped cases, and return the failures."""
        for results in checked:
            self.evidence.cases.append(results.figures())
            findings += results.findings()
            for note in results.cpu_ref.notes:
                self.evidence.note(note)
        findings += inconclusive_findings(checked, self.evidence.note)
        limits = [finding.summary for finding in findings if finding.outcome is Outcome.SKIPPED]
        for limit in dict.fromkeys(limits):
            self.evidence.note(f"{limits.count(limit)} cases left out: {limit}")
        return [finding for finding in findings if finding.outcome is not Outcome.SKIPPED]

    def _conclude(self, checked: list[CaseResults], findings: list[Finding]) -> None:
        conclude(self._failures(checked, findings))
        if findings and not checked:
            raise OutsideLimits(findings[0].summary)
        if not checked:
            raise CheckFailed(Outcome.FAIL, "there was no case to check")


def conclude(failures: list[Finding]) -> None:
    """Raise the most severe of the failures, if there is any."""
    if failures:
        first, *others = sorted(failures, key=lambda finding: -SEVERITY[finding.outcome])
        also = first_lines([f"also {each.outcome}: {each.summary}" for each in others], _OTHER_FINDINGS_SHOWN)
        raise ComparisonFailed(first, first.details + also) from first.cause


def _rows(columns: Sequence[Sequence[T]]) -> list[list[T]]:
    """The members of each call of a pack. A shorter column repeats its last member."""
    rows = range(max(map(len, columns), default=0))
    return [[column[min(row, len(column) - 1)] for column in columns] for row in rows]


def _repeatable_cases(columns: list[list[CaseResults]]) -> list[list[Case]]:
    return [[results.case for results in column] for column in columns if not column[0].cpu_ref.random]
