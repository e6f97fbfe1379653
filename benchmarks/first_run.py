"""How busy 16 workers stay in a first run of the shipped suites: python benchmarks/first_run.py RUN...

It runs no test. It replays the durations of the given runs, in the order that the scheduler takes from the shipped
estimates. Give it runs that had one worker and no earlier report, and from which the estimates were not made.
The ideal is the work divided by the workers, or the longest test. Starting the workers is not counted.
"""

import heapq
import sys

from npu_reports.folder import load_run
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.scheduling.durations import Durations

WORKERS = 16


def share_of_ideal(durations):
    ends = [0.0] * WORKERS
    for seconds in durations:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(sum(durations) / WORKERS, *durations) / max(ends)


results = {test: result for path in sys.argv[1:] for test, result in load_run(path).results.items()}
tests = [
    ItemInfo(test, "", "", each.backend, 1, False, 0, None, None, None, None, False) for test, each in results.items()
]
tests.sort(key=lambda test: test.id.partition("::")[0])  # files in the order of their collection
long = Durations({}).long_tests(tests, WORKERS)
print(f"{len(tests):,} tests, {sum(each.duration for each in results.values()):.0f} s, {len(long)} expected to be long")
for name, order in (("no estimates", tests), ("shipped estimates", sorted(tests, key=lambda t: -long.get(t.id, 0)))):
    print(f"{name}: {share_of_ideal([results[test.id].duration for test in order]):.0%} of ideal")
