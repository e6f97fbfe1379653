"""What a tenth of the standard level's time catches: python benchmarks/budget.py defects | faults

It plans a budgeted run under ascendc, in which each test takes its estimated time. `defects` counts the listed defects
of the wheel for which a planned test has an entry. `faults` runs faults.py on the planned tests alone. The planner sees
neither the entries nor the faults. This file is also the pytest plugin of those runs.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from running import usual_environment

from npu_reports.defects import shipped_defects
from npu_reports.expectations.matching import Listing, shipped_entries
from pytest_npu.collection.item_info import canonical_id, info_of
from pytest_npu.scheduling.budget import Budget
from pytest_npu.scheduling.durations import Durations

HERE, SHARE = Path(__file__).parent, 0.1
ENVIRONMENT = {"target": "emulator", "backend": "ascendc", "level": "standard", "chip": "Ascend910B4"}
ENVIRONMENT |= {"torch": "2.13.0", "torch_npu": "2.13.0", "cann": "9.1.0", "precision": "default"}


def pytest_collection_finish(session):
    if not session.config.option.collectonly:
        return
    tests, durations = [info_of(item) for item in session.items], Durations({})
    seconds, elapsed, planned = SHARE * sum(map(durations.expected, tests)), 0, []
    budget = Budget(seconds, 1, tests, durations)
    while batch := budget.next_batch(elapsed, {}):
        for test in batch:
            elapsed += durations.expected(test)
            planned += [test.id] if elapsed <= seconds else []
    Path(os.environ["BUDGET_PLAN"]).write_text(json.dumps([planned, {test.id: test.backend for test in tests}]))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.option.collectonly:
        planned = set(json.loads(Path(os.environ["BUDGET_PLAN"]).read_text())[0])
        ids = (re.sub(r"-?under [\w-]+(?=\])", "", canonical_id(item)).removesuffix("[]") for item in items)
        items[:] = [item for item, test in zip(items, ids, strict=True) if test in planned]


def count_defects(planned, backends):
    listing, reasons = Listing(shipped_entries(), ENVIRONMENT), {defect.reason for defect in shipped_defects()}

    def found_by(tests):
        return {entry.reason for test in tests for entry, _ in listing.all_for(test, backends[test])} & reasons

    caught, whole = len(found_by(planned)), len(found_by(backends))
    print(f"{caught} of the {whole} listed defects that the whole level finds: {caught / whole:.0%}")


def main():
    target = {"defects": "emulator", "faults": "sim"}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder, "plan.json")
        variables = usual_environment(PYTEST_PLUGINS="budget", BUDGET_PLAN=str(plan))
        command = [sys.executable, "-m", "pytest", "--collect-only", "-qq", "--pyargs", "npu_suites"]
        command += [f"--npu-target={target}", "--npu-backend=ascendc", "--npu-level=standard"]
        subprocess.run(command, cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL)
        planned, backends = json.loads(plan.read_text())
        print(f"{len(planned):,} of {len(backends):,} tests, {sum(map(bool, map(backends.get, planned)))} compiled")
        if target == "emulator":
            count_defects(planned, backends)
        else:
            subprocess.run([sys.executable, HERE / "faults.py", "--level=standard"], env=variables, check=True)


if __name__ == "__main__":
    main()
