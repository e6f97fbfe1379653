"""Ways in which a run could look healthy though it checked nothing."""

import pytest

SOURCE = """
    import torch

    def test_eager(npu_device):
        assert torch.ones(2, device=npu_device).sum() == 2

    def test_compiled(npu_compare):
        npu_compare(lambda a, b: a * b - a, torch.randn(64, 64), torch.randn(64, 64))
"""


@pytest.mark.parametrize(
    ("arguments", "env", "outcome", "cause"),
    [
        ([], {"TORCHDYNAMO_DISABLE": "1"}, "not-compiled", "TORCHDYNAMO_DISABLE=1"),
        (["-n0", "--npu-sim-fault=compile-error"], {}, "error-compiled", "compile"),
        (["--npu-sim-fault=crash-compiled:mul"], {}, "crash", "SIGSEGV"),
    ],
    ids=["no dynamo", "compile error", "crash"],
)
def test_a_broken_backend_fails_its_preflight_and_runs_no_further(lab, arguments, env, outcome, cause):
    lab.write(SOURCE)
    done = lab.pytest("--npu-backend=ascendc", *arguments, env=env)
    assert done.outcomes == {
        "test_preflight[ascendc]": outcome,
        "test_eager": "pass",
        "test_compiled[ascendc]": "not-run",
    }
    assert cause in done.results["test_compiled[ascendc]"].message
    assert "1 not-run" in done.last_line
    assert done.status == 1


def test_unrecognised_kernels_fail_the_preflight_alone(lab):
    lab.write(SOURCE)
    done = lab.pytest("--npu-backend=ascendc", "--npu-sim-fault=no-kernels")
    assert done.outcomes == {"test_preflight[ascendc]": "fail", "test_eager": "pass", "test_compiled[ascendc]": "pass"}
    assert "def call(" in done.results["test_preflight[ascendc]"].details
    assert done.results["test_compiled[ascendc]"].kernels == 0


def test_no_preflight_without_a_compiled_test_and_no_pass_with_an_idle_fault(lab):
    lab.write(SOURCE)
    done = lab.pytest("-k", "test_eager", "--npu-sim-fault=wrong-eager:erf")
    assert done.outcomes == {"test_eager": "pass"}
    assert done.status == 1
    assert "wrong-eager:erf never fired" in done.output
    assert list(done.junit.iter("error"))


def test_backend_none_checks_eager_mode(lab):
    lab.write(SOURCE)
    done = lab.pytest("--npu-backend=none", "--npu-sim-fault=wrong-eager:sub", "-n0")
    assert done.outcomes == {"test_eager": "pass", "test_compiled[none]": "wrong-eager"}


def test_a_run_of_skips_fails(lab):
    lab.write("import pytest\ndef test_it(): pytest.skip('why')")
    done = lab.pytest("--npu-target=cpu")
    assert done.status == 1
    assert "nothing was checked" in done.output
    assert "RUN FAILED" in done.last_line


def test_a_run_of_nothing_says_how_to_select_the_suites(lab):
    done = lab.pytest("--npu-target=cpu")
    assert done.status == 5
    assert "--pyargs npu_suites" in done.output


def test_a_file_that_cannot_be_collected_is_in_the_report(lab):
    lab.write("def test_it(): ...")
    lab.write("import no_such_module", "test_broken.py")
    done = lab.pytest("--npu-target=cpu")
    assert done.outcomes == {"test_broken.py": "fail", "test_it": "pass"}
    assert "no_such_module" in done.results["test_broken.py"].message
    assert done.status == 1


def test_tests_that_were_only_set_up_are_not_reported_as_passed(lab):
    lab.write("def test_it(): assert False")
    done = lab.pytest("--npu-target=cpu", "--setup-only", "-n", "2")
    assert "test_it.py::test_it" in done.output
    assert not done.report.exists()


def test_two_files_that_give_their_tests_one_id_are_refused(lab):
    for package, body in (("first", "pass"), ("second", "assert False")):
        lab.write("", f"site/{package}/__init__.py")
        lab.write(f"def test_it(): {body}", f"site/{package}/test_basic.py")
    lab.write("", "project/pytest.ini")
    options = ("--npu-target=cpu", "-n0", "--rootdir=project", "--pyargs", "first", "second")
    done = lab.pytest(*options, env={"PYTHONPATH": str(lab.path / "site")})
    assert done.status == 4
    assert "both hold a test with the id test_basic.py::test_it" in done.output
