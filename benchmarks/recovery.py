"""Recovery at scale, on the simulator: python benchmarks/recovery.py

Runs 1,000 tests on 8 cards twice, healthy and with planted crashes, hangs and poisonings. Checks that each test is in
the JUnit file once and that each fault is on its own test, and prints what the faults cost.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from running import usual_environment

SOURCE = """
import ctypes, os, time, npu_sim, pytest, torch

FAULTS = {faults!r}

@pytest.fixture
def teardown(n):
    yield
    if FAULTS.get(n) == "crash" and n % 3 == 0:
        os.abort()

def case(n):
    return pytest.param(n, marks=[pytest.mark.npu_timeout(5)] * (FAULTS.get(n) == "timeout"))

@pytest.mark.parametrize("n", [case(n) for n in range({tests})])
def test_it(npu_device, teardown, n):
    assert torch.full((4,), n, device=npu_device).sum() == 4 * n
    if FAULTS.get(n) == "crash" and n % 3:
        ctypes.string_at(0)
    while FAULTS.get(n) == "timeout":
        (ctypes.PyDLL(None).sleep if n % 2 else time.sleep)(600)
    if FAULTS.get(n) == "device-lost":
        npu_sim.poison(silent=bool(n % 2))
"""


def run(tests, cards, faults):
    """Seconds taken. Exits if the report is not exactly what was planted."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_planted.py").write_text(SOURCE.format(faults=faults, tests=tests))
        command = [sys.executable, "-m", "pytest", "--npu-target=sim", f"--npu-sim-cards={cards}", "-n", "auto"]
        started = time.monotonic()
        output = subprocess.run(command, cwd=folder, env=usual_environment(), capture_output=True, text=True).stdout
        seconds = time.monotonic() - started
        cases = ElementTree.parse(Path(folder, "npu-report/junit.xml")).iter("testcase")
        reported = sorted((case.get("name"), [each.get("type") for each in case if each.get("type")]) for case in cases)
    planted = sorted((f"test_planted.py::test_it[{n}]", [faults[n]] if n in faults else []) for n in range(tests))
    if reported != planted:
        sys.exit(f"{output}\nThe report is not what was planted: {[each for each in reported if each not in planted]}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"tests": 1000, "cards": 8, "crashes": 50, "hangs": 10, "poisonings": 20, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    kinds = ["crash"] * options.crashes + ["timeout"] * options.hangs + ["device-lost"] * options.poisonings
    faults = dict(zip(random.Random(options.seed).sample(range(options.tests), len(kinds)), kinds, strict=True))
    healthy, faulty = run(options.tests, options.cards, {}), run(options.tests, options.cards, faults)
    print(f"{options.tests} tests, each reported once; {len(faults)} faults, each on its own test; no other failure")
    print(f"healthy {healthy:.0f} s, with faults {faulty:.0f} s: {faulty / healthy:.1f} times as long")


if __name__ == "__main__":
    main()
