"""`--npu-budget`: chooses the tests that add most for their time."""

import heapq
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping

from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.scheduling.durations import Durations, split_id

_SMALLEST_BATCH = 0.03  # of the budget. Small, so that wrong estimates cost little
_SECONDS_AROUND_A_TEST = 0.01
_SECONDS_TO_START_A_WORKER = 5

_Rank = tuple[float, int, str]
_Part = tuple[str, str | None]  # a file and a backend


def features(test: ItemInfo) -> list[Hashable]:
    """What a test exercises: its function, and its operator or each of its parameters."""
    function, parameters = split_id(test.id, test.backend)
    kind = function, test.backend
    if test.operator:
        operator = test.operator, test.backend
        return [kind, (kind, test.dtype), operator, (operator, test.dtype), (operator, kind)]
    return [kind, *((kind, parameter) for parameter in parameters)]


def _part(test: ItemInfo) -> _Part:
    return test.id.partition("::")[0], test.backend


class Budget:
    """Hands out the waiting tests in batches, the most valuable first.

    A test's value is the sum over its features. A feature counts a quarter as much each time that the number of chosen
    tests with it has doubled. Tests are chosen by value for each second, after those that failed in the earlier run.
    Each file gets its own time for eager mode and for each backend, or the many quick tests of operators would take
    all of it. That share grows with the square root of its number of tests, because a long part repeats itself more.

    Within a batch they keep their order, because neighbours share fixtures and kinds of worker. The times that this
    run has measured correct the estimates for the next batch, because a card may compile ten times slower.
    """

    def __init__(self, seconds: float, workers: int, tests: Iterable[ItemInfo], durations: Durations) -> None:
        self._seconds, self._workers, self._durations = seconds, workers, durations
        self.waiting = {test.id: test for test in tests}
        self._features = {test.id: features(test) for test in self.waiting.values()}
        self._sizes = Counter(map(_part, self.waiting.values()))
        self._uses: Counter[Hashable] = Counter()
        self._chosen: list[ItemInfo] = []
        self._first_batch_at = math.inf

    def next_batch(self, elapsed: float, results: Mapping[str, Result]) -> list[ItemInfo]:
        """Empty if no waiting test fits in the time that is left."""
        left, slowness = self._seconds - elapsed, self._slowness(results)
        self._first_batch_at = min(self._first_batch_at, elapsed)
        room = self._workers * max(min(elapsed - self._first_batch_at, left / 2), self._seconds * _SMALLEST_BATCH)
        costs = {test.id: self._cost(test) * slowness[bool(test.backend)] for test in self.waiting.values()}
        batch = [self._choose(test) for test in list(self.waiting.values()) if test.is_preflight]
        fitting = [test for test in self.waiting.values() if costs[test.id] <= left]
        heaps: dict[_Part, list[_Rank]] = defaultdict(list)
        for test in list(filter(self._has_failed, fitting)) or fitting:
            heapq.heappush(heaps[_part(test)], self._rank(test, costs[test.id]))
        spent = self._spent(results)
        while room > 0 and (parts := [part for part, heap in heaps.items() if heap]):
            heap = heaps[min(parts, key=lambda part: spent[part] / math.sqrt(self._sizes[part]))]
            test = self.waiting[(stored := heapq.heappop(heap))[-1]]
            if (rank := self._rank(test, costs[test.id])) != stored:  # a value only falls, so most need no update
                heapq.heappush(heap, rank)
                continue
            batch.append(self._choose(test))
            room -= costs[test.id]
            spent[_part(test)] += costs[test.id]
        return batch

    def _choose(self, test: ItemInfo) -> ItemInfo:
        self._chosen.append(self.waiting.pop(test.id))
        self._uses.update(self._features[test.id])
        return test

    def _rank(self, test: ItemInfo, cost: float) -> _Rank:
        """Lowest first. The hash spreads equal tests over the alphabet."""
        value = test.weight * sum(0.25 ** self._uses[each].bit_length() for each in self._features[test.id])
        return -value / cost, zlib.crc32(ascii(test.id).encode()), test.id

    def _has_failed(self, test: ItemInfo) -> bool:
        return test.id in self._durations.earlier and self._durations.earlier[test.id].outcome.fails_run

    def _cost(self, test: ItemInfo) -> float:
        return self._durations.expected(test) + (_SECONDS_TO_START_A_WORKER if test.fresh else _SECONDS_AROUND_A_TEST)

    def _spent(self, results: Mapping[str, Result]) -> defaultdict[_Part, float]:
        """The seconds that each part has had."""
        spent: defaultdict[_Part, float] = defaultdict(float)
        for test in self._chosen:
            spent[_part(test)] += results[test.id].duration if test.id in results else self._cost(test)
        return spent

    def _slowness(self, results: Mapping[str, Result]) -> dict[bool, float]:
        """Measured over expected time, for compiled tests and for the others."""
        measured, expected = dict.fromkeys((False, True), 1.0), dict.fromkeys((False, True), 1.0)
        for test in self._chosen:
            if (result := results.get(test.id)) and result.outcome is not Outcome.SKIPPED and not test.is_preflight:
                measured[bool(test.backend)] += result.duration
                expected[bool(test.backend)] += self._durations.expected(test)
        return {compiled: measured[compiled] / expected[compiled] for compiled in measured}
