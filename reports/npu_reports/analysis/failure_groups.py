"""Sorts failures into groups that probably share a cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from npu_reports.utils.text import one_line
from npu_reports.verdict import actual_outcome

# The messages of these differ in their figures alone, so what the failing tests share says more.
_BY_VALUE = (Outcome.WRONG_EAGER, Outcome.WRONG_COMPILED, Outcome.IMPRECISE)
_UNTESTED = (Outcome.SKIPPED, Outcome.NOT_RUN)
_INCIDENTAL = re.compile(
    r"'[^' ]*'|\"[^\" ]*\"|(?<!\w)/\S+|\b0x[0-9a-f]+"
    r"|(?<![\w.])-?(?!\d{6}\b)\d+(?:\.\d+)?(?:e[-+]?\d+)?"  # numbers, but not the six digits of a CANN error code
    r"|(?<=aclnn)[A-Z]\w+|(?<=aten::)[\w.]+|(?<=aten\.)[\w.]+"
)
_SEVERAL = re.compile(r"…(?:,? ?…)+")

_Trait = tuple[str, str]


@dataclass
class Cause:
    outcome: Outcome
    backend: str | None
    summary: str
    results: list[Result]


def group_by_cause(failures: Iterable[Result], everything: Collection[Result]) -> list[Cause]:
    """The groups, largest first. `everything` is the whole run: passes tell which trait goes with failing."""
    by_kind: dict[tuple[Outcome, str | None], list[Result]] = defaultdict(list)
    for result in failures:
        by_kind[actual_outcome(result), result.backend].append(result)
    tested: Counter[tuple[str | None, _Trait]] = Counter()
    if any(outcome in _BY_VALUE for outcome, _ in by_kind):
        ran = (result for result in everything if result.outcome not in _UNTESTED)
        tested.update((result.backend, trait) for result in ran for trait in _traits(result))

    causes = []
    for (outcome, backend), results in by_kind.items():
        failed = Counter(trait for result in results for trait in _traits(result))
        rates = {trait: (count / max(tested[backend, trait], 1), count) for trait, count in failed.items() if count > 1}
        groups: dict[_Trait | str, list[Result]] = defaultdict(list)
        for result in results:
            shared = [trait for trait in _traits(result) if trait in rates] if outcome in _BY_VALUE else []
            best = max(shared, key=rates.__getitem__, default=None)
            # Any two failures share some card or dtype. It counts only if its tests fail often.
            groups[
                best if best and (best[0] == "operator" or rates[best][0] >= 0.2) else _normalised_message(result)
            ].append(result)
        causes += [Cause(outcome, backend, _summary(key, group), group) for key, group in groups.items()]
    return sorted(causes, key=lambda cause: -len(cause.results))


def card_names(result: Result) -> list[str]:
    return [f"{result.host}:{card}" if result.host else str(card) for card in result.cards]


def _traits(result: Result) -> list[_Trait]:
    traits = [(kind, name) for kind, name in (("operator", result.operator), ("dtype", result.dtype)) if name]
    return traits + [("card", name) for name in card_names(result)]


def _normalised_message(result: Result) -> str:
    """The message without what differs from one test to the next."""
    message = one_line(result.message, 200)
    for name in (result.operator, result.dtype):
        if name and name in message:
            message = re.sub(rf"(?<![a-zA-Z]){re.escape(name)}(?![a-zA-Z])", "…", message)
    return _SEVERAL.sub("…", _INCIDENTAL.sub("…", message))[:120]


def _summary(key: _Trait | str, results: list[Result]) -> str:
    text = one_line(results[0].message, 200)
    if any(result.message != results[0].message for result in results):
        text = f"such as: {text}"
    return text if isinstance(key, str) else f"{key[0]} {one_line(key[1], 80)}, {text}".removesuffix(", ")
