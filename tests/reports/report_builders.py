"""Short ways to make results, runs and report folders."""

from npu_reports.folder import JOURNAL, write_reports
from npu_reports.journal import write_journal
from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures, Result, Run, RunInfo

ENVIRONMENT = {
    "target": "ascend",
    "chip": "Ascend910B3",
    "torch": "2.9.0+cpu",
    "torch_npu": "2.9.0.post1",
    "cann": "8.3.RC1",
    "backend": "ascendc",
    "level": "smoke",
    "seed": "0",
    "precision": "default",
}
AWKWARD = "</script><b id=markup>&amp;]]>\"'$x \x00\x07\x1b[31mred\x1b[0m \ud800 \uffff 精度 \u2028"


def op(operator, outcome="pass", dtype="float32", backend=None, **fields):
    test = f"test_compiled[{operator}-{dtype}-{backend}]" if backend else f"test_eager[{operator}-{dtype}]"
    labels = {"suite": "ops", "operator": operator, "dtype": dtype, "backend": backend}
    return Result(f"npu_suites/test_ops.py::{test}", Outcome(outcome), **labels, **fields)


def full_result():
    return op(
        "tanh",
        "wrong-compiled",
        backend="ascendc",
        duration=1.5,
        message="compiled is off by 0.25",
        details="worst element [3, 1]\n\nshapes (4, 2)",
        output="printed 精度",
        observed=Outcome.IMPRECISE,
        reason="a reason",
        host="node1",
        cards=[2, 3],
        cases=[CaseFigures("sample 1: x", 1e-07, 0.25, 0.24, 1e-05, 2), CaseFigures("sample 0", 0.0, None, None, 0.0)],
        kernels=2,
        fallbacks=["aten::a", "aten::b"],
        used_device=False,
        notes=["a note"],
        properties={"ticket": "T-1"},
        unverified=True,
        rerun="pytest 'npu_suites/test_ops.py::test_compiled[tanh-float32-ascendc]' --npu-seed=0",
        attachments=["repro/tanh.py"],
    )


def run_of(*results, unreached=(), problems=(), notices=(), stand_in="", shard=None, finished=True, **environment):
    info = RunInfo({**ENVIRONMENT, **environment}, stand_in, {"keyword": ""}, shard, "2026-01-02T03:04:05Z", "node1")
    selected = [*(result.id for result in results), *unreached]
    return Run(info, selected, {result.id: result for result in results}, {}, list(problems), list(notices), finished)


def saved(run, folder):
    write_journal(folder / JOURNAL, run)
    write_reports(run, folder)
    return folder
