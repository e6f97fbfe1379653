"""Runs the serialization suite on two released wheels, one on each side of the fix for legacy loads.

torch-npu 2.10.0.post6 puts every tensor of a legacy file on the host unless `map_location` is a string or a device,
and `pickle.loads` goes through that loader. 2.10.0.post7 does not. Exits with 1 unless the suite tells them apart.
Their torch 2.10.0 comes from conda-forge, which has a CPU build, so this needs micromamba.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from stand_in import StandIn, StandInError

from npu_emulator.setup.cache import cached, run_step
from npu_reports.journal import read_journal
from npu_reports.outcomes import Outcome

BROKEN, FIXED = "2.10.0.post6", "2.10.0.post7"
FROM_CONDA = ("python=3.11", "pytorch=2.10.0=cpu_generic*", "numpy", "pip")
NEEDS = ("pytest", "pytest-xdist", "hypothesis", "junitparser", "expecttest", "packaging", "psutil", "pyyaml")
NEEDS += ("defusedxml", "msgspec")
CHECKOUT = Path(__file__).resolve().parents[2]
THE_DEFECT = {
    "test_copy[pickle-tensor]",
    "test_copy[pickle-parameter]",
    "test_load[legacy-full-none-buffer-tensor]",
    "test_load[legacy-full-dict-buffer-tensor]",
    "test_load[legacy-full-callable-buffer-tensor]",
}


def python_with_torch() -> Path:
    def install(folder: Path) -> None:
        print("Installing torch 2.10.0 from conda-forge, once.", file=sys.stderr)
        channel = ("--override-channels", "--channel=conda-forge")
        create = ("micromamba", "create", "--yes", "--quiet", f"--prefix={folder / 'env'}", *channel)
        run_step("Cannot install torch. This needs micromamba.", *create, *FROM_CONDA)
        pip = (folder / "env/bin/python", "-m", "pip", "install", "--quiet")
        run_step("Cannot install pytest.", *pip, f"--constraint={CHECKOUT / 'constraints.txt'}", *NEEDS)

    return cached("conda", (FROM_CONDA, NEEDS), install) / "env/bin/python"


def smoke_outcomes(python: Path, version: str, report: Path) -> dict[str, Outcome]:
    """As observed, whatever the shipped expectations make of them."""
    options = ("--npu-target=ascend", "--npu-backend=none", f"--npu-report={report}")
    (report / "results.jsonl").unlink(missing_ok=True)
    stand_in = StandIn.create(str(python), version)
    finished = stand_in.run("-m", "pytest", "--pyargs", "npu_suites.test_serialization", *options, cwd=CHECKOUT)
    if not (report / "results.jsonl").exists():
        raise StandInError(f"pytest did not start on torch-npu {version}:\n{finished.stdout}{finished.stderr}")
    results = read_journal(report / "results.jsonl").results
    return {test.partition("::")[2]: result.observed or result.outcome for test, result in results.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reports", type=Path, default=Path("npu-report"), help="gets a report folder for each wheel")
    reports = parser.parse_args().reports.absolute()
    python = python_with_torch()
    broken, fixed = (smoke_outcomes(python, version, reports / version) for version in (BROKEN, FIXED))

    print(f"{BROKEN:14}{FIXED:14}(the real wheels on a stand-in for CANN, with no Ascend card)")
    for test in sorted(broken.keys() & fixed.keys()):
        if {broken[test], fixed[test]} != {Outcome.PASS}:
            print(f"{broken[test].value:14}{fixed[test].value:14}{test}")
    print(f"{sum(broken[test] is fixed.get(test) is Outcome.PASS for test in broken)} other tests pass on both.")

    told_apart = {test for test in broken if (broken[test], fixed.get(test)) == (Outcome.FAIL, Outcome.PASS)}
    for test in sorted(THE_DEFECT - told_apart):
        print(f"{test} must fail on {BROKEN} and pass on {FIXED}.")
    for test in sorted(told_apart - THE_DEFECT):
        print(f"{test} has nothing to do with the defect, but fails on {BROKEN} alone.")
    return int(told_apart != THE_DEFECT)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except StandInError as error:
        sys.exit(str(error))
