"""Names a group of failures by what most of its tests share."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from npu_reports.analysis.failure_evidence import Evidence, Label, function_of
from npu_reports.records import Symptom
from npu_reports.utils.text import counted, one_line, some_of

_CONDITIONS_SHOWN = 3


@dataclass
class Group:
    members: list[Evidence]  # they fail in one way
    operator: str = ""  # the one that is blamed
    label: Label | None = None  # what is blamed, if no operator is
    is_proven: bool = True  # a case that calls only that operator fails
    others: list[Evidence] = field(default_factory=list)  # of the same operator, which fail in other ways

    @cached_property
    def plainest(self) -> list[Evidence]:
        """Cases that call only the blamed operator show its fault. In the others, later steps have changed it."""
        return [failure for failure in self.members if failure.suspects == {self.operator}] or self.members

    def shared(self, phrases_of: Callable[[Evidence], Iterable[str]]) -> list[str]:
        counts = Counter(phrase for failure in self.plainest for phrase in dict.fromkeys(phrases_of(failure)) if phrase)
        return [phrase for phrase, count in counts.items() if count > len(self.plainest) / 2]

    def shared_symptom(self, name: str) -> list[str]:
        return self.shared(lambda failure: Symptom.split(failure.symptom(name)))


def name_of(group: Group) -> str:
    """Where, what and when, as in `cumsum: wrong values, large errors (first operand expanded)`."""
    conditions = f" ({'; '.join(found)})" if (found := _conditions(group)) else ""
    others = f", and {counted(len(group.others), 'other failure')} of this operator" if group.others else ""
    return one_line(f"{_place(group)}: {_effect(group)}{conditions}{others}", 700)


def _place(group: Group) -> str:
    members = group.members
    operators = sorted({failure.result.operator for failure in members if failure.result.operator})
    functions = list(dict.fromkeys(function_of(failure.result).rpartition("::")[2] for failure in members))
    if group.label:
        kind, name = group.label
        place = f"{len(operators)} operators in {functions[0]}" if kind == "test" else f"{kind} {name}"
    elif group.operator and (group.is_proven or len(operators) > 1):
        place = group.operator if group.is_proven else f"{some_of(operators, 2)}, which call {group.operator}"
    elif all(failure.result.operator for failure in members):
        place = some_of(operators) if len(operators) <= 3 else f"{len(operators)} operators"
    else:
        place = some_of(functions, 2)
    return f"{place}, compiled with {backend}" if (backend := members[0].backend) else place


def _effect(group: Group) -> str:
    kinds = Counter(failure.symptom(Symptom.MISMATCH) for failure in group.members)
    kind = kinds.most_common(1)[0][0]
    values = group.shared_symptom(Symptom.VALUES)
    if Symptom.SUBNORMAL in values:
        return Symptom.SUBNORMAL
    if values or any(failure.symptom(Symptom.VALUES) for failure in group.members):
        return ", ".join(filter(None, [kind, *values, *group.shared_symptom(Symptom.ELEMENTS)]))
    statement, count = Counter(failure.statement for failure in group.members).most_common(1)[0]
    example = statement.removeprefix("eager mode raised ") or group.members[0].outcome.value
    return ": ".join(filter(None, [kind, example if count == len(group.members) else f"such as {example}"]))


def _conditions(group: Group) -> list[str]:
    """The name of the case, the kind of its inputs, the kernel, and the dtypes if they are few."""
    inputs = group.shared_symptom(Symptom.INPUTS)
    inputs = [each for each in inputs if each not in [name for name in inputs if name.startswith("an axis")][1:]]
    found = [*group.shared(lambda failure: failure.case_phrases)[-2:], *inputs][:_CONDITIONS_SHOWN]
    found += [f"kernel {one_line(name, 80)}" for name in group.shared_symptom(Symptom.KERNELS)[:1]]
    if Symptom.SUBNORMAL in group.shared_symptom(Symptom.VALUES):
        found = []  # the values explain it, and the rest is how the tests happen to be made
    dtypes = sorted({failure.result.dtype or "" for failure in group.plainest})
    if all(dtypes) and len(dtypes) <= min(2, len(group.plainest) / 2) and group.label != ("dtype", dtypes[0]):
        found.append(f"in {' and '.join(dtypes)}")
    return list(dict.fromkeys(found))
