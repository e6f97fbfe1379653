"""Which tests need more time on the device, or more of its memory, than noise explains."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from npu_reports.records import Result

Pair = tuple[Result, Result]  # one test that passed in both runs
# A figure has grown if it is above the old one times the factor, plus the margin.
TIME_FACTOR, TIME_MARGIN = 2.0, 0.5
MEMORY_FACTOR, MEMORY_MARGIN = 1.5, 8 << 20  # the peak of a backward pass can differ by a third between runs


class Growth(NamedTuple):
    name: str
    old: float
    new: float
    tests: int = 1


def slower(pairs: list[Pair]) -> Iterator[Growth]:
    """Single tests; then operators and the whole run, since many short tests can each stay within the margin."""
    rest: dict[str | None, list[Growth]] = defaultdict(list)
    for old, new in pairs:
        if old.device_seconds is not None and new.device_seconds is not None:
            # Any part of a warm-up may have been the device's. Assume the case in which the test grew least.
            test = Growth(new.id, old.device_seconds + (old.warm_up_seconds or 0), new.device_seconds)
            if _took_longer(test):
                yield test
            else:
                rest[new.operator].append(test)
    others = rest.pop(None, [])
    for operator, tests in rest.items():
        if _took_longer(total := _total(f"operator {operator}", tests)):
            yield total
        else:
            others += tests
    if _took_longer(total := _total("all other tests", others)):
        yield total


def _total(name: str, tests: list[Growth]) -> Growth:
    return Growth(name, sum(test.old for test in tests), sum(test.new for test in tests), len(tests))


def _took_longer(growth: Growth) -> bool:
    return growth.new > growth.old * TIME_FACTOR + TIME_MARGIN


def needing_more_memory(pairs: list[Pair]) -> Iterator[Growth]:
    for old, new in pairs:
        if old.peak_memory is not None and (new.peak_memory or 0) > old.peak_memory * MEMORY_FACTOR + MEMORY_MARGIN:
            yield Growth(new.id, old.peak_memory, new.peak_memory or 0)
