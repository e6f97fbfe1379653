"""What packing and warm caches gain: python benchmarks/packing.py [--operators N] [--seed N]

Runs the standard level's compiled float32 test of a seeded sample of operators four times, on two workers: packed
with cold caches, packed again, with `--npu-pack=1`, and with a compile for each sample. The last two start cold. With
`--npu-pack=1`, samples that differ only in their values still go through one compiled function.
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
    each = measure("each, cold", folder, cold_caches(Path(folder, "each")), "--npu-pack=1", "--compile-each-sample")
if not cold[2] == warm[2] == alone[2] == each[2]:
    sys.exit("The runs did not check the same cases.")
for name, slow, fast in (
    ("against a compile for each sample", each, cold),
    ("against --npu-pack=1", alone, cold),
    ("warm caches", cold, warm),
):
    print(f"{name}: {slow[0] / fast[0]:.1f} times for the whole run, {slow[1] / fast[1]:.1f} times in its tests")
