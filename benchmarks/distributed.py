"""Tests of several cards, on the simulator: python benchmarks/distributed.py mixed|faults|smoke [--runs N]

mixed   runs tests of 1, 2, 4 and 8 cards under `-n auto`, some with a dead or a hung rank. Each test must be reported
        once with its own outcome, no two groups may hold a card at one time, and no process may be left.
faults  shows that each test function of the `distributed` suite that the simulator can run fails under some fault.
smoke   times the suite's part of the smoke level.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil

from npu_reports.journal import read_journal

SUITE = ("--pyargs", *(f"npu_suites.test_distributed{part}" for part in ("", "_groups", "_compile", "_training")))
DEADLOCK_SECONDS = 1200
MIXED = """
import ctypes, json, os, time, pytest, torch, torch.distributed as dist

def work(rank, number, fault):
    card, started = int(os.environ["ASCEND_RT_VISIBLE_DEVICES"].split(",")[rank.index]), time.time()
    total = torch.tensor([number + rank.index], device=rank.device)
    dist.all_reduce(total)
    with open("uses", "a") as file:
        print(json.dumps([card, started, time.time()]), file=file)
    if fault and rank.index == 1:
        ctypes.string_at(0) if fault == "crash" else time.sleep(3600)
    dist.barrier()
    return total.item()

def case(number, cards, fault):
    marks = [pytest.mark.npu_cards(cards), *[pytest.mark.npu_timeout(20)] * (fault == "timeout")]
    return pytest.param(number, cards, fault, marks=marks, id=str(number))

@pytest.mark.parametrize(("number", "cards", "fault"), [case(number, *each) for number, each in enumerate({plan!r})])
def test_it(request, npu_device, number, cards, fault):
    if cards == 1:
        assert torch.full((4,), number, device=npu_device).sum() == 4 * number
    else:
        expected = cards * number + sum(range(cards))
        assert request.getfixturevalue("npu_ranks")(work, number, fault) == [expected] * cards
"""
# For each run: its faults, and a `-k` expression for tests that must all fail under them.
FAULT_RUNS = {
    "dropped-chunk:all_reduce dropped-chunk:all_gather dropped-chunk:send dropped-chunk:reduce_scatter": (
        "(test_distributed.py and all_reduce]) or all_reduce-MAX-int64 "
        "or all_reduce-AVG-bfloat16 or all_reduce-BXOR-int32 or test_dtype[2cards-all_gather-int8] "
        "or all_gather-float64 "
        "or all_gather-129 or all_reduce-both-strided or all_reduce-one_more or group[2cards-send_recv] "
        "or leaves_its_input or future or in_flight or whole_tensor or any_rank or losses[2cards-all_reduce] "
        "or all_gather_object or test_eager[2cards-chained] or one_process or others[1]"
    ),
    "skipped-call:barrier wrong-compiled:add": "barrier or test_compiled[2cards-all_reduce-ascendc]",
}


def pytest(folder, *arguments, **variables):
    command = [sys.executable, "-m", "pytest", "--npu-target=sim", "--npu-max-reruns=0", *arguments]
    environment = os.environ | variables
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=DEADLOCK_SECONDS
    )
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    return list(read_journal(Path(folder, "npu-report/results.jsonl")).results.values())


def processes_with(mark):
    found = psutil.process_iter(["environ", "cmdline"])
    return [each.info["cmdline"] for each in found if (each.info["environ"] or {}).get("BENCHMARK_RUN") == mark]


def mixed(folder, seed):
    plan = [(1, None)] * 60 + [(2, None)] * 16 + [(4, None)] * 6 + [(8, None)] * 2
    plan += [(2, "crash"), (4, "crash"), (2, "timeout")]
    random.Random(seed).shuffle(plan)
    Path(folder, "test_mixed.py").write_text(MIXED.format(plan=plan))
    pytest(folder, "--npu-sim-cards=8", "-n", "auto", BENCHMARK_RUN=folder)
    cases = ElementTree.parse(Path(folder, "npu-report/junit.xml")).iter("testcase")
    reported = sorted((case.get("name"), [each.get("type") for each in case if each.get("type")]) for case in cases)
    planned = sorted((f"test_mixed.py::test_it[{n}]", [fault] * bool(fault)) for n, (_, fault) in enumerate(plan))
    if reported != planned:
        sys.exit(f"The report is not what was planted: {[each for each in reported if each not in planned]}")
    uses = sorted(map(json.loads, Path(folder, "uses").read_text().splitlines()))
    if shared := [(a, b) for a, b in itertools.pairwise(uses) if a[0] == b[0] and b[1] < a[2]]:
        sys.exit(f"Two groups held a card at one time: {shared}")
    time.sleep(1)
    if left := processes_with(folder):
        sys.exit(f"Processes were left: {left}")
    return f"{len(plan)} tests, each reported once with its own outcome"


def faults(folder, seed):
    options = ("--npu-level=standard", "--npu-backend=ascendc", *SUITE)
    caught = set()
    for planted, selection in FAULT_RUNS.items():
        arguments = [f"--npu-sim-fault={fault}" for fault in planted.split()]
        results = pytest(
            folder, *arguments, *options, "-k", f"({selection}) and not (4cards or torch_npu or tensor_uneven)"
        )
        results = [each for each in results if each.suite == "distributed"]
        if missed := [each.id for each in results if not each.outcome.fails_run]:
            sys.exit(f"These did not fail under {planted}: {missed}")
        caught |= {each.id.partition("::")[2].partition("[")[0] for each in results}
    return f"{len(caught)} test functions fail under a fault: {', '.join(sorted(caught))}"


def smoke(folder, seed):
    results = pytest(folder, "--npu-backend=ascendc", *SUITE)
    if failed := [each.id for each in results if each.outcome != "pass"]:
        sys.exit(f"These did not pass: {failed}")
    return f"{len(results)} tests pass, of which the tests themselves take {sum(r.duration for r in results):.0f} s"


def main():
    benchmarks = {each.__name__: each for each in (mixed, faults, smoke)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--runs", type=int, default=1)
    given = parser.parse_args()
    for seed in range(given.runs):
        with tempfile.TemporaryDirectory() as folder:
            started = time.monotonic()
            said = benchmarks[given.benchmark](folder, seed)
            print(f"run {seed + 1}: {said}; {time.monotonic() - started:.0f} s in all", flush=True)


if __name__ == "__main__":
    main()
