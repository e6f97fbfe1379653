"""The minimal program of each known defect fails on the released wheel, and is right: it passes on the CPU."""

import pytest
import torch

from npu_reports.defects import PROGRAM_PREAMBLE, shipped_defects

BACKENDS = ("ascendc", "triton", "triton_experimental")
FOR_ANY_DEVICE = [defect for defect in shipped_defects() if "npu" not in defect.program]


def test_each_program_fails_as_it_is_listed(lab):
    selection = ("--pyargs", "npu_suites.test_defects", "--npu-level=full")
    done = lab.pytest("--npu-target=emulator", f"--npu-backend={','.join(BACKENDS)}", *selection)
    results = [result for result in done.run.results.values() if result.suite == "defects"]
    assert [(each.id, each.outcome.value, each.message) for each in results if each.outcome != "expected"] == []
    assert {each.id.partition("[")[2].removesuffix("]").partition("-")[0] for each in results} == {
        defect.name for defect in shipped_defects()
    }
    assert done.status == 0
    assert f"Known defects: {len(shipped_defects())} in {len(results)} tests" in done.output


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
