"""How well the reports group failures: under five planted faults, and against the known defects on the emulator.

    python benchmarks/failure_groups.py planted FOLDER --draw 1 [pytest's arguments]
    python benchmarks/failure_groups.py emulator FOLDER --npu-shard=1/12 [pytest's arguments]

A FOLDER that already holds a run is only grouped again. As a pytest plugin, this file thins out the standard level:
it keeps every test of a faulty operator, one in 4 of those that call such an operator, and one in 100 of the rest.
"""

import argparse
import functools
import os
import random
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path

from npu_reports.analysis.failure_groups import causes_of
from npu_reports.expectations.matching import load_expectations
from npu_reports.folder import JOURNAL, load_run
from npu_sim.faults.catalogue import CATALOGUE, Site

# These fail no test, or cost a new worker or a time limit for each test.
LEFT_OUT = ("cpu-fallback", "hang", "crash", "poison")
# For the faults that suit any operator, which would otherwise all be in tanh.
OPERATORS = ("tanh", "erf", "atan", "sinh", "asinh", "expm1", "log2", "tan")
GENERAL = ("wrong-eager", "wrong-element", "imprecise", "wrong-dtype", "wrong-strides", "clobber-input", "error")


def draw_faults(seed, compiled):
    """Five faults, each in another operator."""
    generator, drawn = random.Random(seed), {}
    sites = (Site.OPERATOR, Site.KERNEL) if compiled else (Site.OPERATOR,)
    faults = [fault for fault in CATALOGUE.values() if fault.site in sites and not fault.name.startswith(LEFT_OUT)]
    for fault in generator.sample(faults, len(faults)):
        operator = generator.choice(OPERATORS) if fault.name in GENERAL else fault.default_operator
        drawn.setdefault(operator, f"{fault.name}:{operator}")
    return list(drawn.values())[:5]


@functools.cache
def called_by(name):
    import torch

    from npu_conformance.operators import all_operators
    from npu_conformance.oracle.reference import CpuReference

    try:
        [operator] = [each for each in all_operators() if each.name == name]
        return CpuReference(operator.cases(torch.float32, 1)[0], "npu").operators
    except Exception:  # a module, or an operator with no float32
        return set()


def pytest_collection_modifyitems(config, items):
    planted = {text.partition(":")[2] for text in config.option.npu_sim_fault}
    planted |= {name.removesuffix("_backward") for name in planted}
    names = {name.strip("_").removeprefix("native_").removeprefix("safe_") for name in planted}

    def kept(item):
        operator = "".join(mark.args[0] for mark in item.iter_markers("npu_operator"))
        if operator.removeprefix("nn.functional.").partition(".")[0].strip("_").lower() in names:
            return True
        return zlib.crc32(item.name.encode()) % (4 if operator and called_by(operator) & planted else 100) == 0

    items[:] = filter(kept, items)


def run_in(folder, *arguments):
    if not (folder / JOURNAL).exists():
        common = ["--pyargs", "npu_suites", "--npu-level=standard", "--npu-max-reruns=0", "--npu-report=.", "-q"]
        folder.mkdir(parents=True, exist_ok=True)
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "pytest", *common, "--tb=no", *arguments]
        subprocess.run(command, cwd=folder, env={**os.environ, "PYTHONPATH": path}, stdout=subprocess.DEVNULL)
    run = load_run(folder)
    causes = causes_of(run.results.values())
    print(f"{len(run.results):,} tests, of which {sum(len(cause.results) for cause in causes):,} failed")
    for cause in causes:
        print(f"{len(cause.results):6}  {cause}")
    print(f"{len(causes)} groups")
    return run, causes


def compare_with_known_defects(run, causes):
    """For each failure: how much of its group has its defect, and how much of its defect is in its group."""
    known = load_expectations([], run.info.environment)
    pairs = [
        (number, entry.reason)
        for number, cause in enumerate(causes)
        for result in cause.results
        if (entry := known.match(result.id, result.backend))
    ]
    both, groups, defects = Counter(pairs), Counter(each[0] for each in pairs), Counter(each[1] for each in pairs)
    pure = sum(both[pair] / groups[pair[0]] for pair in pairs) / len(pairs)
    whole = sum(both[pair] / defects[pair[1]] for pair in pairs) / len(pairs)
    print(f"{len(pairs):,} listed failures: {len(defects)} defects, in {len(groups)} groups")
    print(f"B-cubed precision {pure:.2f}, recall {whole:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("kind", choices=("planted", "emulator"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draw", type=int, default=1, help="the seed that chooses the faults")
    parser.add_argument("--fault", action="append", help="plant these instead")
    options, rest = parser.parse_known_args()
    if options.kind == "planted":
        faults = options.fault or draw_faults(options.draw, "--npu-backend=none" not in rest)
        print("planted:", *faults)
        planting = [f"--npu-sim-fault={fault}" for fault in faults]
        run_in(options.folder, "--npu-target=sim", "-p", "failure_groups", *planting, *rest)
    else:
        target = ["--npu-target=emulator", "--npu-no-shipped-expectations"]
        compare_with_known_defects(*run_in(options.folder, *target, *rest))
