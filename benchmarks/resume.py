"""Resuming after kill -9, on the simulator: python benchmarks/resume.py

Runs a mix of passing, failing, flaky, crashing and skipped tests unbroken, and again killed at ten random moments.
Checks that the outcomes are the same, and prints how many times a test started in each.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from npu_reports.journal import read_journal

TESTS = 200
SOURCE = f"""
import os, time, pytest

@pytest.mark.parametrize("n", range({TESTS}))
def test_it(npu_device, n):
    with open("started", "a") as started:
        print(n, file=started)
    time.sleep(0.1)
    if n % 70 == 30:
        os.abort()
    if n % 20 == 7:
        pytest.skip("not this one")
    assert n % 60 != 11
    # Flaky, but not by chance: it passes only once the journal has it as a first failure.
    assert n != 99 or any('"attempt"' in line and "[99]" in line for line in open("npu-report/results.jsonl"))
"""
COMMAND = [sys.executable, "-m", "pytest", "--npu-target=sim", "-n", "auto", "--npu-resume"]


def starts(folder):
    path = Path(folder, "started")
    return len(path.read_text().split()) if path.exists() else 0


def run(kills, chance):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_mix.py").write_text(SOURCE)
        for after in sorted(chance.sample(range(TESTS - 10), kills)):
            with subprocess.Popen(COMMAND, cwd=folder, stdout=subprocess.DEVNULL) as process:
                while starts(folder) < after and process.poll() is None:
                    time.sleep(0.01)
                time.sleep(chance.uniform(0, 0.3))
                process.kill()
            if process.returncode != -9:
                sys.exit("The run ended before it could be killed.")
        subprocess.run(COMMAND, cwd=folder, stdout=subprocess.DEVNULL)
        results = read_journal(Path(folder, "npu-report/results.jsonl")).results
        return {test: result.outcome.value for test, result in results.items()}, starts(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    (unbroken, once), (resumed, again) = run(0, chance), run(options.kills, chance)
    if resumed != unbroken or len(unbroken) != TESTS:
        sys.exit(f"The outcomes differ: {sorted(resumed.items() ^ unbroken.items())}")
    print(f"the same outcomes after {options.kills} kills: {', '.join(sorted(set(resumed.values())))}")
    print(f"tests started: {once} unbroken, {again} with kills: {again / once:.2f} times as many")


if __name__ == "__main__":
    main()
