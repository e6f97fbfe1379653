"""What 32,000 entries add to a run of 100,000 tests: reading the file, matching each test, and finding unused entries.

Run: python benchmarks/expectations_matching.py
"""

from __future__ import annotations

import random
import tempfile
import time
from pathlib import Path

from reports_data import ENVIRONMENT, identities

from npu_reports.expectations.matching import load_expectations

TESTS = [(test, backend) for test, _, _, backend in identities(100_000)]
LISTED = random.Random(0).sample([test for test, _ in TESTS], 32_000)


def entries(tests: list[str], size: int) -> str:
    groups = [tests[start : start + size] for start in range(0, len(tests), size)]
    return "version = 1\n" + "".join(
        f'\n[[expect]]\ntest = {group if size > 1 else repr(group[0])}\noutcome = "wrong-eager"\nreason = "No. {n}"\n'
        for n, group in enumerate(groups)
    )


def measure(label: str, text: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "known.toml")
        path.write_text(text)
        wall, started = time.perf_counter(), time.process_time()
        expectations = load_expectations([path], ENVIRONMENT, shipped=False)
        loaded = time.process_time()
        matched = sum(expectations.match(test, backend) is not None for test, backend in TESTS)
        assert matched >= len(LISTED) and not expectations.unmatched([test for test, _ in TESTS])
        ended = time.process_time()
    print(
        f"{label}: {time.perf_counter() - wall:.2f} s, {ended - started:.2f} s CPU "
        f"(reading {loaded - started:.2f}, matching {ended - loaded:.2f})"
    )


if __name__ == "__main__":
    measure("32,000 ids in entries of 20", entries(LISTED, 20))
    measure("32,000 entries of one id", entries(LISTED, 1))
    measure("32,000 entries of one pattern", entries([f"*{test.partition('::')[2][:-2]}*" for test in LISTED], 1))
