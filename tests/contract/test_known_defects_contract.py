"""The minimal program of each known defect fails on the released wheel, and is right: it passes on the CPU."""

import pytest
import torch

from npu_reports.defects import PROGRAM_PREAMBLE, shipped_defects
from npu_reports.utils.text import counted

BACKENDS = ("ascendc", "triton", "triton_experimental")
ONLY_ON_A5 = [defect.name for defect in shipped_defects() if defect.conditions.get("chip") == ("Ascend950*",)]
FOR_ANY_DEVICE = [defect for defect in shipped_defects() if "npu" not in defect.program]


@pytest.mark.parametrize("on_a5", [False, True], ids=["default chip", "A5"])
def test_each_program_fails_as_it_is_listed(lab, on_a5):
    defects = [defect for defect in shipped_defects() if (defect.name in ONLY_ON_A5) == on_a5]
    only_on_a5 = " or ".join(ONLY_ON_A5)
    selection = ["--npu-sim-chip=Ascend950PR_9579", "-k", only_on_a5] if on_a5 else ["-k", f"not ({only_on_a5})"]
    backends = [name for name in BACKENDS if any(name in defect.backends for defect in defects)]
    selection += ["--pyargs", "npu_suites.test_defects", "--npu-level=full", f"--npu-backend={','.join(backends)}"]
    done = lab.pytest("--npu-target=emulator", *selection)
    results = [result for result in done.run.results.values() if result.suite == "defects"]
    assert [(each.id, each.outcome.value, each.message) for each in results if each.outcome != "expected"] == []
    assert {each.id.partition("[")[2].removesuffix("]").partition("-")[0] for each in results} == {
        defect.name for defect in defects
    }
    assert done.status == 0
    assert f"Known defects: {len(defects)} in {counted(len(results), 'test')}," in done.output


def test_without_the_shipped_expectations_they_fail(lab):
    selection = ("--pyargs", "npu_suites.test_defects", "--npu-level=full", "-k", "npugraphs")
    done = lab.pytest("--npu-target=emulator", "--npu-backend=none", "--npu-no-shipped-expectations", "-n0", *selection)
    assert done.results
    assert all(result.outcome.fails_run for result in done.results.values())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("defect", FOR_ANY_DEVICE, ids=lambda defect: defect.name)
def test_each_program_passes_on_the_cpu(defect, monkeypatch):
    # What is checked is the program's assertion, so no kernel need be generated.
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    exec(PROGRAM_PREAMBLE.replace("import torch_npu\n", "").replace('"npu"', '"cpu"') + defect.program, {})
