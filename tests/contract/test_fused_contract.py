"""The fused tests that need the `emulator` target or an A5 chip."""

import pytest

OPTIONS = ("-n0", "--npu-target=emulator", "--npu-backend=none", "--npu-level=standard")


def test_the_meta_kernels_of_100_operators_meet_their_wrappers(lab):
    done = lab.pytest(*OPTIONS, "--pyargs", "npu_suites.test_fused_meta")
    results = done.run.results.values()
    assert {result.outcome.value for result in results} == {"pass", "expected"}
    assert len({result.operator for result in results}) >= 100


@pytest.mark.parametrize(("chip", "outcome"), [("Ascend950PR_9579", "pass"), ("Ascend910B4", "skipped")])
def test_mx_quantisation_runs_on_a5_alone(lab, chip, outcome):
    done = lab.pytest(*OPTIONS, f"--npu-sim-chip={chip}", "--pyargs", "npu_suites.test_fused", "-k", "mx_quant")
    assert {result.outcome.value for result in done.run.results.values()} == {outcome}
