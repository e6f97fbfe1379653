"""Writes the estimates of duration that ship with the suites: python benchmarks/durations.py RUN...

Give it runs of the standard level with cold caches. Each test function gets the mean of its usual tests, and a test
that takes much longer gets a figure of its own. Skipped tests do not count.
"""

import json
import statistics
import sys
from collections import defaultdict

from npu_reports.folder import load_run
from npu_reports.outcomes import Outcome
from pytest_npu.activation import suites_folder
from pytest_npu.scheduling.durations import ESTIMATES_FILE, estimate_keys

LONG_SECONDS, LONG_FACTOR = 4, 3

functions = defaultdict(dict)
for path in reversed(sys.argv[1:]):  # the first run that has a test wins
    for result in load_run(path).results.values():
        if result.id.startswith("npu_suites/") and result.outcome not in (Outcome.SKIPPED, Outcome.NOT_RUN):
            own, function = estimate_keys(result.id, result.backend)
            functions[function][own] = result.duration
estimates = {}
for function, tests in functions.items():
    limit = max(LONG_SECONDS, LONG_FACTOR * statistics.median(tests.values()))
    estimates[function] = statistics.mean(seconds for seconds in tests.values() if seconds <= limit)
    estimates |= {test: seconds for test, seconds in tests.items() if seconds > limit}
rounded = {name: float(f"{seconds:.2g}") for name, seconds in sorted(estimates.items())}
(suites_folder() / ESTIMATES_FILE).write_text(json.dumps(rounded, indent=0) + "\n")
print(f"{len(functions)} functions, and {len(estimates) - len(functions)} long tests")
