"""The whole standard level on the simulator: python benchmarks/standard_level.py [SEED...] [--keep DIR]

The first seed starts from cold caches, and later ones find what it left. Prints each run's time, and the resident
memory of its largest worker in each fifth of it.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from running import cold_caches

from npu_reports.journal import read_journal


def largest_worker(controller):
    sizes = [0]
    for child in controller.children():
        with contextlib.suppress(psutil.Error):
            sizes.append(child.memory_info().rss)
    return max(sizes)


def run(folder, seed, report, caches):
    command = [sys.executable, "-m", "pytest", "--pyargs", "npu_suites", "--npu-target=sim", "--npu-backend=ascendc"]
    command += ["--npu-level=standard", f"--npu-seed={seed}", f"--npu-report={report}", "-n", "auto"]
    started, sizes = time.monotonic(), []
    environment = {**psutil.Process().environ(), **caches}
    controller = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    while controller.poll() is None:
        sizes.append(largest_worker(controller))
        time.sleep(1)
    minutes, results = (time.monotonic() - started) / 60, read_journal(report / "results.jsonl").results.values()
    peaks = [max(sizes[len(sizes) * part // 5 : len(sizes) * (part + 1) // 5]) / 2**30 for part in range(5)]
    compiled = sum(result.duration for result in results if result.backend) / 60
    print(f"seed {seed}: exit {controller.returncode}, {dict(Counter(result.outcome.value for result in results))}")
    print(f"  {minutes:.1f} minutes; {compiled:.1f} worker-minutes in compiled tests")
    print(f"  largest worker: {', '.join(f'{peak:.2f}' for peak in peaks)} GiB", flush=True)
    return controller.returncode


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("seeds", nargs="*", type=int, default=[0], metavar="SEED")
parser.add_argument("--keep", type=Path, help="a new folder for the caches and each seed's report")
given = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    kept = (given.keep or Path(folder)).absolute()
    caches = cold_caches(kept / "caches")
    sys.exit(max([run(folder, seed, kept / f"seed-{seed}", caches) for seed in given.seeds]))
