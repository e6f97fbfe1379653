"""Whether `diff` mistakes noise for more time or memory: runs of one build, each compared with the one before.

    python benchmarks/cost_noise.py FOLDER --npu-target=sim --npu-backend=ascendc --npu-shard=1/6 -n2

The first run has an empty compile cache, so the pairs are also compared backwards. Runs in FOLDER are not repeated.
"""

import itertools
import os
import subprocess
import sys
from pathlib import Path

from npu_reports.analysis.costs import TIME_FACTOR, TIME_MARGIN
from npu_reports.commands.diff import Kind, diff_runs
from npu_reports.folder import JOURNAL, load_run

RUNS = 6


def measured(folder, number, arguments):
    if not (folder / str(number) / JOURNAL).exists():
        command = [sys.executable, "-m", "pytest", "--pyargs", "npu_suites", f"--npu-report={number}", *arguments]
        environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    return load_run(folder / str(number))


def compare(old, new):
    changes = diff_runs(old, new).changes
    pairs = [(old.results[test], each) for test, each in new.results.items() if each.device_seconds is not None]
    limits = [(before.device_seconds + before.warm_up_seconds) * TIME_FACTOR + TIME_MARGIN for before, _ in pairs]
    nearest = max(after.device_seconds / limit for (_, after), limit in zip(pairs, limits, strict=True))
    return (
        f"{len(pairs)} tests, {sum(after.device_seconds for _, after in pairs):.1f} s: "
        f"{len(changes[Kind.SLOWER])} slower, {len(changes[Kind.MORE_MEMORY])} with more memory. "
        f"The nearest took {nearest:.0%} of its limit, and "
        f"{sum(before.peak_memory != after.peak_memory for before, after in pairs)} peaks differ at all"
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    runs = [measured(folder, number, sys.argv[2:]) for number in range(1, RUNS + 1)]
    for number, (old, new) in enumerate(itertools.pairwise(runs), 1):
        print(f"{number} -> {number + 1}: {compare(old, new)}\n{number + 1} -> {number}: {compare(new, old)}")
