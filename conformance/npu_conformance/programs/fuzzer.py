"""Checks generated programs in packs, confirms each failure alone, shrinks it, and groups duplicates."""

import dataclasses
import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from npu_conformance.cases import Case
from npu_conformance.check.checker import Checker, Evidence
from npu_conformance.check.property_search import Search
from npu_conformance.check.results import ComparisonFailed, Finding
from npu_conformance.execute.grad_modes import grad_mode
from npu_conformance.programs.generator import programs
from npu_conformance.programs.guide import Guide
from npu_conformance.programs.program import Program
from npu_conformance.programs.shrinker import simpler_programs
from npu_conformance.torch_internals import dynamo
from npu_conformance.torch_internals.backend_coverage import lines_reached
from npu_reports.outcomes import SEVERITY, Outcome

PROGRAMS_IN_A_PACK = 20
_CANDIDATES_FOR_A_PACK = 60
_DRAWN_AT_ONCE = 60
_SHRINKING_ROUNDS = 8
_TRIED_IN_A_ROUND = 14
_SHRINKING_SECONDS = 300  # for all defects of a test together. On a card, one compile may take a minute
_OUT_OF_TIME = "The time for shrinking has ended, so a smaller program may fail too."


@dataclass
class Defect:
    program: Program
    finding: Finding
    remark: str = ""
    repeats: int = 0


@dataclass
class Fuzzer:
    """Checks programs, and collects one smallest example of each distinct defect. `conclude` raises them."""

    checker: Checker
    shrinks: bool = True
    defects: list[Defect] = field(default_factory=list)
    judged: int = 0
    guide: Guide = field(default_factory=Guide)
    shrinking_seconds: float = _SHRINKING_SECONDS  # what is left of them

    def check(self, pack: Sequence[Program]) -> None:
        names = [f"program {self.judged + number}" for number in range(1, len(pack) + 1)]
        self.judged += len(pack)
        for program, finding in self._failures(self.checker, pack, names):
            if known := self._known(program):
                known.repeats += 1
            else:
                started = time.monotonic()
                self.defects.append(self._explained(program, finding, pack, started + self.shrinking_seconds))
                self.shrinking_seconds -= time.monotonic() - started

    def search(self, theme: str, seed: int, seconds: float) -> None:
        """Favours programs that reach new code of the backend, and skips those that hold a defect already found."""
        deadline = time.monotonic() + seconds
        fresh = (program for program in self._novel(theme, seed) if not self._known(program))
        while not self.judged or time.monotonic() < deadline:
            pack = self.guide.choose(list(itertools.islice(fresh, _CANDIDATES_FOR_A_PACK)), PROGRAMS_IN_A_PACK)
            with lines_reached() as lines:
                self.check(pack)
            self.guide.learn(pack, lines)
        self.checker.evidence.note(f"{len(self.guide.reached)} lines of the backend were reached")

    def conclude(self) -> None:
        """Raise CheckFailed with every distinct defect, the most severe first."""
        self.checker.evidence.note(f"{self.judged} programs were judged")
        if not self.defects:
            return
        first, *others = sorted(self.defects, key=lambda defect: -SEVERITY[defect.finding.outcome])
        details = [*_described(first), *first.finding.details]
        for defect in others:
            details += ["", f"also {defect.finding.outcome}: {defect.finding.summary}", *_described(defect)]
        raise ComparisonFailed(first.finding, details) from first.finding.cause

    def _novel(self, theme: str, seed: int) -> Iterator[Program]:
        """Programs that differ enough from earlier ones. Hypothesis draws many near-copies, each costing a compile."""
        for batch in itertools.count():
            seen: set[tuple[str, str]] = set()
            for program in Search(self.checker.target, seed + batch, _DRAWN_AT_ONCE).draw(programs(theme)):
                pairs = set(itertools.pairwise(["", *(each.template.text for each in program.statements)]))
                if 2 * len(pairs - seen) > len(pairs):
                    seen |= pairs
                    yield program

    def _known(self, program: Program) -> Defect | None:
        return next((defect for defect in self.defects if defect.program.features <= program.features), None)

    def _explained(self, program: Program, finding: Finding, pack: Sequence[Program], deadline: float) -> Defect:
        if not self.shrinks:
            return Defect(program, finding)
        if time.monotonic() >= deadline:
            return Defect(program, finding, _OUT_OF_TIME)
        if not (alone := self._alone(program)):
            columns = [each.cases("the program") for each in pack]
            with _grad_mode_of(pack):
                in_pack = _for_columns(self.checker, columns).pack_as_one_call(columns)
            finding = dataclasses.replace(finding, cpu_ref=None, in_pack=in_pack)
            return Defect(program, finding, "It is right alone, and wrong in its pack.")
        for _ in range(_SHRINKING_ROUNDS):
            if not (simpler := self._simpler_failure(program, alone.outcome, deadline)):
                break
            program, alone = simpler
        return Defect(program, alone, _OUT_OF_TIME if time.monotonic() >= deadline else "")

    def _simpler_failure(self, program: Program, outcome: Outcome, deadline: float) -> tuple[Program, Finding] | None:
        candidates = simpler_programs(program)[:_TRIED_IN_A_ROUND] if time.monotonic() < deadline else []
        if candidates and outcome in (Outcome.WRONG_COMPILED, Outcome.IMPRECISE):  # an error would fail the whole pack
            packed = self._failures(self._scratch_checker, candidates, list(map(str, range(len(candidates)))))
            candidates = sorted(
                (each for each, found in packed if found.outcome is outcome), key=lambda each: each.size
            )
        for candidate in itertools.takewhile(lambda _: time.monotonic() < deadline, candidates):
            if (finding := self._alone(candidate)) and finding.outcome is outcome:
                return candidate, finding
        return None

    def _alone(self, program: Program) -> Finding | None:
        return next((finding for _, finding in self._failures(self._scratch_checker, [program], ["the program"])), None)

    @property
    def _scratch_checker(self) -> Checker:
        return dataclasses.replace(self.checker, evidence=Evidence())

    @staticmethod
    def _failures(checker: Checker, pack: Sequence[Program], names: list[str]) -> list[tuple[Program, Finding]]:
        columns = [program.cases(name) for program, name in zip(pack, names, strict=True)]
        with _grad_mode_of(pack):
            findings = _for_columns(checker, columns).findings(columns)
        if inconclusive := {each.case for each in findings if each.outcome is Outcome.INCONCLUSIVE}:
            checker.evidence.note(f"inconclusive, so they show nothing: {sorted(case.name for case in inconclusive)}")
        findings = [each for each in findings if each.outcome is not Outcome.INCONCLUSIVE]
        dynamo.forget_compiled_code()
        owners = {case: program for program, column in zip(pack, columns, strict=True) for case in column}
        failures: dict[Program, Finding] = {}
        for finding in sorted(findings, key=lambda finding: -SEVERITY[finding.outcome]):
            failures.setdefault(owners[finding.case], finding)
        return list(failures.items())


def _grad_mode_of(pack: Sequence[Program]) -> AbstractContextManager[object]:
    """Programs with no mode of their own run in the caller's."""
    modes = {program.grad_mode for program in pack}
    if len(modes) > 1:
        raise ValueError("the programs of one pack are compiled together, so they need the same grad mode")
    return grad_mode(modes.pop()) if modes - {"grad"} else nullcontext()


def _for_columns(checker: Checker, columns: Sequence[Sequence[Case]]) -> Checker:
    dynamic = None if any(len(column) > 1 for column in columns) else False
    return dataclasses.replace(checker, dynamic=dynamic, confirms=False)


def _described(defect: Defect) -> list[str]:
    repeats = f"{defect.repeats} more programs that failed hold the same statements." if defect.repeats else ""
    return [*repr(defect.program).splitlines(), *filter(None, [defect.remark, repeats])]
