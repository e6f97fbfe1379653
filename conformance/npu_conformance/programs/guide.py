"""Chooses the programs that are most likely to reach code of the backend that no earlier program reached."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

from npu_conformance.programs.program import Program


class Guide:
    """Learns which statements, in which dtypes, were present when a pack reached new lines.

    A pack is one compile, so its new lines are shared among its statements, and those that were tried least get most.
    A statement's value is its lines per try. One that was never tried is assumed to be as good as the best.
    """

    def __init__(self) -> None:
        self.reached: set[Hashable] = set()
        self._gain: defaultdict[Hashable, float] = defaultdict(float)
        self._tries: Counter[Hashable] = Counter()

    def learn(self, pack: Sequence[Program], lines: Collection[Hashable]) -> None:
        # The first compile reaches the backend's set-up, which no statement has earned.
        new = len(set(lines) - self.reached) if self.reached else 0
        self.reached.update(lines)
        self._tries.update(part for program in pack for part in _parts(program))
        weights = {part: self._tries[part] ** -2 for program in pack for part in _parts(program)}
        total = sum(weights.values())
        for part, weight in weights.items():
            self._gain[part] += new * weight / total

    def choose(self, candidates: Sequence[Program], count: int) -> list[Program]:
        values = {part: self._gain[part] / tries for part, tries in self._tries.items()}
        untried = max(values.values(), default=0) or 1
        chosen: list[Program] = []
        left = list(candidates)
        while left and len(chosen) < count:
            best = max(left, key=lambda program: sum(values.get(part, untried) for part in _parts(program)))
            left.remove(best)
            chosen.append(best)
            values.update(dict.fromkeys(_parts(best), 0))  # once in a pack is enough
        return chosen


def _parts(program: Program) -> set[Hashable]:
    dtype = program.tensors[0].dtype
    return {part for each in program.statements for part in (each.template.text, (each.template.text, dtype))}
