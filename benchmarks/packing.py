"""What packing and warm caches gain: python benchmarks/packing.py [--operators N] [--seed N]

Runs the standard level's compiled float32 test of a seeded sample of operators three times, on two workers: packed
with cold caches, packed again, and with cold caches and a compile for each sample.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from running import cold_caches, on_simulator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--operators", type=int, default=100)
parser.add_argument("--seed", type=int, default=0)
given = parser.parse_args()
SELECTION = ["-p", "running", "--tests=test_compiled", f"--operators={given.operators}", f"--npu-seed={given.seed}"]
SELECTION += ["--pyargs", "npu_suites.test_ops", "--npu-level=standard", "--npu-dtype=float32", "-n", "2"]


def measure(name, folder, caches, *options):
    seconds, results = on_simulator(folder, *SELECTION, *options, **caches)
    tests = [result for result in results if result.operator]
    checks = {(result.id, case.name) for result in tests for case in result.cases}
    in_tests = sum(result.duration for result in tests) / 2
    rate = f"{len(checks) / seconds:.1f} a second"
    print(f"{name:14}{len(checks)} checks, {seconds:.0f} s ({in_tests:.0f} s in tests), {rate}", flush=True)
    return seconds, in_tests, checks


with tempfile.TemporaryDirectory() as folder:
    caches = cold_caches(Path(folder, "packed"))
    cold = measure("packed, cold", folder, caches)
    warm = measure("packed, warm", folder, caches)
    alone = measure("alone, cold", folder, cold_caches(Path(folder, "alone")), "--npu-pack=1")
if not cold[2] == warm[2] == alone[2]:
    sys.exit("The runs did not check the same cases.")
for name, slow, fast in (("packing", alone, cold), ("warm caches", cold, warm)):
    print(f"{name}: {slow[0] / fast[0]:.1f} times for the whole run, {slow[1] / fast[1]:.1f} times in its tests")
