"""What the harness adds to an eager sweep: python benchmarks/overhead.py [--operators N] [--seed N]

Runs the standard level's eager tests of a seeded sample of operators through pytest, on one worker. A bare loop then
makes the same inputs and computes each case on the CPU, in float64 and on the device. It compares nothing.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

from running import on_simulator, timed

FAMILIES = ("layouts", "sizes", "values", "forms", "nonfinite", "tiny")


def bare_loop(tests):
    import torch

    import npu_sim
    from npu_conformance.execute.inputs import CPU, Placement, place_arguments
    from npu_conformance.operators import all_operators
    from npu_conformance.utils.trees import map_leaves
    from npu_suites.helpers.ops_matrix import Samples

    npu_sim.install()
    warnings.simplefilter("ignore")
    operators = {op.name: op for op in all_operators()}
    started, computed = time.perf_counter(), 0
    for family, operator, dtype in tests:
        samples = Samples("standard", operators[operator], getattr(torch, dtype))
        for case in getattr(samples.inputs, family)() if family in FAMILIES else samples.eager():
            for place in (Placement(CPU), Placement(CPU, wide=True), Placement(torch.device("npu:0"))):
                args, kwargs = place_arguments(case, place)
                try:
                    map_leaves(lambda x: x.cpu() if isinstance(x, torch.Tensor) else x, case.function(*args, **kwargs))
                except (RuntimeError, TypeError):  # a widened call may mix dtypes that the operator will not
                    if not place.wide:
                        raise
            computed += 1
    return time.perf_counter() - started, computed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operators", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    selection = ["-p", "running", f"--tests=test_eager(_({'|'.join(FAMILIES)}))?", f"--operators={given.operators}"]
    selection += [f"--npu-seed={given.seed}", "--pyargs", "npu_suites.test_ops", "--npu-level=standard"]
    with tempfile.TemporaryDirectory() as folder:
        whole, results = on_simulator(folder, *selection, OMP_NUM_THREADS="1")
        tests = [(each.id.partition("[")[0].rpartition("_")[2], each.operator, each.dtype) for each in results]
        Path(folder, "tests.json").write_text(json.dumps(tests))
        bare_whole = timed([sys.executable, __file__, "--bare"], folder, OMP_NUM_THREADS="1")
        bare, computed = json.loads(Path(folder, "bare.json").read_text())
    in_tests, checked = sum(each.duration for each in results), sum(len(each.cases) for each in results)
    print(f"pytest:    {len(tests)} tests, {checked} cases, {whole:.1f} s ({in_tests:.1f} s in tests)")
    print(f"bare loop: {computed} cases, {bare_whole:.1f} s ({bare:.1f} s in the loop)")
    print(f"{whole / bare_whole:.2f} times for the whole run, {in_tests / bare:.2f} times in its tests")


if sys.argv[1:] == ["--bare"]:
    Path("bare.json").write_text(json.dumps(bare_loop(json.loads(Path("tests.json").read_text()))))
else:
    main()
