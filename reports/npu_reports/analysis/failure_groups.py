"""Sorts failures into groups that probably share a cause. docs/reports.md describes the steps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from npu_reports.analysis.failure_evidence import (
    WRONG_RESULTS,
    Evidence,
    Label,
    failure_outcome,
    function_of,
    labels_of,
)
from npu_reports.analysis.failure_names import Group, name_of
from npu_reports.outcomes import SEVERITY, Outcome
from npu_reports.records import Result, Symptom

Key = TypeVar("Key")
_UNTESTED = (Outcome.SKIPPED, Outcome.NOT_RUN)
_OF_VALUES = ("", Symptom.WRONG_VALUES, Symptom.WRONG_GRADIENTS, Symptom.WRONG_ARGUMENT)
_ACCEPTED = "eager mode accepted"
# Unrelated operators share these, so they are blamed only if they fail alone.
_EVERYWHERE = {"to_copy", "copy", "clone", "resize", "fill", "zero", "zeros", "ones", "empty", "new_zeros", "new_empty"}
_EVERYWHERE |= {"scalar_tensor", "local_scalar_dense", "unsafe_view", "add", "sub", "mul", "div", "where", "cat"}
_MANY = 3  # operators that must fail before a dtype, a card or an input family is blamed
_OFTEN = 0.2  # the share of its tests that must fail
_CONTRAST = 3  # how many times more often than the other tests
_MOST = 0.8


@dataclass
class Cause:
    outcome: Outcome  # the most severe of its tests
    backend: str | None
    summary: str
    results: list[Result]

    def __str__(self) -> str:
        outcomes = sorted(set(map(failure_outcome, self.results)), key=SEVERITY.__getitem__, reverse=True)
        return f"{', '.join(outcomes)}: {self.summary}"


def causes_of(results: Collection[Result]) -> list[Cause]:
    """Of the failures of a run. A test that did not run is a consequence, and no cause."""
    failures = [result for result in results if result.outcome.fails_run and result.outcome is not Outcome.NOT_RUN]
    return group_by_cause(failures, results)


def group_by_cause(failures: Iterable[Result], everything: Collection[Result]) -> list[Cause]:
    """The groups, largest first. `everything` is the whole run: its passes tell which labels go with failing."""
    tested = _Tested(everything)
    groups: list[Group] = []
    kinds = _split(map(Evidence, failures), _kind)
    for (how, *_), members in kinds.items():
        if how == "values":
            # A subnormal number that is lost in one step is an ordinary wrong value some steps later.
            flushed = kinds.get(("message", members[0].backend, Symptom.SUBNORMAL), [])
            groups += _joined_by_label(_by_operator(members, flushed), tested)
        elif how == "form":
            groups += _joined_by_case(_joined_by_label(_by_operator(members), tested))
        elif how == "message":
            groups.append(Group(members, _shared_operator(members)))
        elif how == "case":
            groups += _by_case(members)
        else:
            groups += _by_test(members)
    causes = [_cause(group) for group in _joined_by_operator(groups)]
    return sorted(causes, key=lambda cause: -len(cause.results))


def _kind(failure: Evidence) -> tuple[str | None, ...]:
    """Failures of different kinds are grouped apart. The first item says how those of this kind are told apart."""
    mismatch, backend = failure.symptom(Symptom.MISMATCH), failure.backend
    if failure.symptom(Symptom.VALUES) == Symptom.SUBNORMAL:
        return "message", backend, Symptom.SUBNORMAL
    if failure.statement.startswith(_ACCEPTED):
        return ("case",)
    if failure.outcome in WRONG_RESULTS and failure.suspects:
        return ("values", backend) if mismatch in _OF_VALUES else ("form", backend, mismatch)
    if failure.outcome in WRONG_RESULTS or failure.statement.startswith(("AssertionError", "assert ", "Failed")):
        return "test", backend
    if failure.outcome is Outcome.UNEXPECTED_PASS:
        return "message", failure.outcome, failure.result.reason
    return "message", backend, failure.signature or failure.outcome


def _split(failures: Iterable[Evidence], key: Callable[[Evidence], Key]) -> dict[Key, list[Evidence]]:
    parts = defaultdict(list)
    for failure in failures:
        parts[key(failure)].append(failure)
    return parts


def _by_operator(failures: list[Evidence], related: Iterable[Evidence] = ()) -> list[Group]:
    """An operator that fails alone explains every failed case that calls it. Else the most shared one is blamed."""
    alone = Counter(name for each in (*failures, *related) if len(each.suspects) == 1 for name in each.suspects)
    weights: dict[str, float] = defaultdict(float)
    for failure in failures:
        if not failure.suspects & alone.keys():
            for name in failure.suspects:
                weights[name] += 1 / len(failure.suspects)

    def blamed(failure: Evidence) -> str:
        def rank(name: str) -> tuple[object, ...]:
            is_own = name == failure.operator
            if name in alone:
                return 2, is_own, alone[name], name
            return int(name not in _EVERYWHERE), round(weights[name], 6), is_own, name

        return max(failure.suspects, key=rank)

    return [Group(members, name, is_proven=name in alone) for name, members in _split(failures, blamed).items()]


class _Tested:
    """How many tests of the run have each label. Most runs never ask."""

    def __init__(self, results: Collection[Result]) -> None:
        self._results = results

    @cached_property
    def counts(self) -> Counter[tuple[str | None, Label | None]]:
        """By backend, or None for all tests, and by label, or None for any."""
        counts: Counter[tuple[str | None, Label | None]] = Counter()
        for result in (each for each in self._results if each.outcome not in _UNTESTED):
            counts.update((side, label) for side in {None, result.backend} for label in (None, *labels_of(result)))
        return counts


def _joined_by_label(groups: list[Group], tested: _Tested) -> Iterator[Group]:
    """Many operators that fail in one dtype, on one card or for one input family have one cause."""
    while len(groups) >= _MANY:
        within: dict[Label, list[Group]] = defaultdict(list)
        failed: Counter[Label | None] = Counter({None: sum(len(group.members) for group in groups)})
        for group in groups:
            for label, count in Counter(each for one in group.members for each in labels_of(one.result)).items():
                failed[label] += count
                if count >= _MOST * len(group.members):
                    within[label].append(group)
        scores = {label: _score(label, inside, failed, tested) for label, inside in within.items()}
        if not any(scores.values()):
            break
        label = max(scores, key=scores.__getitem__)
        yield Group([failure for group in within[label] for failure in group.members], label=label)
        joined = set(map(id, within[label]))
        groups = [group for group in groups if id(group) not in joined]
    yield from groups


def _score(label: Label, inside: list[Group], failed: Counter[Label | None], tested: _Tested) -> float:
    """The failures that the label explains, times the share of its tests that fail. 0 if it may be chance."""
    if len(inside) < _MANY:
        return 0
    backend = inside[0].members[0].backend
    total, others = tested.counts[backend, label], tested.counts[backend, None] - tested.counts[backend, label]
    rate = failed[label] / max(total, 1)
    if not others or rate < max(_OFTEN, _CONTRAST * (failed[None] - failed[label]) / others):
        return 0
    return sum(len(group.members) for group in inside) * rate


def _joined_by_case(groups: Iterable[Group]) -> Iterator[Group]:
    """Operators share the code that prepares an output. So the same wrong form for the same case has one cause."""
    by_case = defaultdict(list)
    for group in groups:
        by_case["".join(group.shared(lambda failure: failure.case_phrases[-1:]))].append(group)
    for case, alike in by_case.items():
        yield from [Group([each for one in alike for each in one.members])] if case and len(alike) >= _MANY else alike


def _by_case(failures: list[Evidence]) -> list[Group]:
    """Invalid calls that were accepted: by what was invalid, where many operators accept the same."""
    operators = defaultdict(set)
    for failure in failures:
        operators[tuple(failure.case_phrases[-1:])].add(failure.operator)

    def key(failure: Evidence) -> tuple[str, ...]:
        phrase = tuple(failure.case_phrases[-1:])
        return phrase if len(operators[phrase]) >= _MANY else ()

    return [Group(members, _shared_operator(members)) for members in _split(failures, key).values()]


def _by_test(failures: list[Evidence]) -> list[Group]:
    """The tests of one function stay together. Functions are joined if their first failures read alike."""
    by_function = _split(failures, lambda failure: function_of(failure.result))

    def key(failure: Evidence) -> str:
        first = by_function[function_of(failure.result)][0]
        is_bare = (
            first.signature.removeprefix("AssertionError").lstrip(": ").startswith("assert") or not first.signature
        )
        return function_of(first.result) if is_bare or first.signature == "AssertionError" else first.signature

    return [Group(members, _shared_operator(members)) for members in _split(failures, key).values()]


def _shared_operator(failures: list[Evidence]) -> str:
    """The operator that most of these cases call, if one of them is about that operator or calls no other."""
    counts = Counter(name for failure in failures for name in failure.suspects)
    plain = {name for each in failures for name in each.suspects if len(each.suspects) == 1 or name == each.operator}
    name = max(sorted(plain), key=counts.__getitem__, default="")
    return name if counts[name] >= _MOST * len(failures) else ""


def _joined_by_operator(groups: list[Group]) -> list[Group]:
    """One faulty operator fails in several ways: its wrong dtype, for example, is an error in the next operator."""
    joined: dict[object, Group] = {}
    # The first group names them all, so it is the one with the most cases that call nothing else.
    for group in sorted(groups, key=lambda group: -sum(len(each.suspects) <= 1 for each in group.members)):
        first = joined.setdefault((group.operator, group.members[0].backend) if group.operator else id(group), group)
        if first is not group:
            first.others += group.members
    return list(joined.values())


def _cause(group: Group) -> Cause:
    members = group.members + group.others
    outcome = max((failure.outcome for failure in members), key=SEVERITY.__getitem__)
    return Cause(outcome, members[0].backend, name_of(group), [failure.result for failure in members])
