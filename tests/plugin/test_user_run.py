"""One run of a user's file on the simulator, and all that it should report."""

import shlex
import subprocess
import sys

import pytest

SOURCE = """
    import os, pytest, torch

    def test_matrix(npu_compare, npu_dtype, npu_backend):
        x, y = torch.randn(2, 64, 64).to(npu_dtype)
        npu_compare(lambda a, b: a * b - a, x, y)

    @pytest.mark.npu_dtypes("fp16", torch.int32)
    def test_narrowed(npu_dtype): ...

    @pytest.mark.npu_dtypes("int8")
    def test_left_out(npu_dtype): ...

    @pytest.mark.npu_backends("triton")
    def test_other_backend(npu_backend): ...

    @pytest.mark.npu_level("standard")
    def test_higher_level(): ...

    def test_wrong_eager(npu_compare):
        npu_compare(torch.sin, torch.randn(4, 6).T)

    def test_wrong_compiled(npu_compare):
        npu_compare(lambda x: x.tanh() + 1, torch.randn(40))

    def test_no_kernel(npu_compare):
        npu_compare(torch.mm, torch.randn(8, 8), torch.randn(8, 8))

    def test_unsupported(npu_device):
        torch.ones(2, device=npu_device).cosh()

    def test_fallback(npu_device):
        torch.ones(2, device=npu_device).sinh()

    def test_compile(npu_compile, npu_device):
        x = torch.ones(64, 64, device=npu_device)
        assert npu_compile(lambda a, b: a * b - a, mode="reduce-overhead")(x, x + 1).sum() == 4096

    def test_device_tensors_and_names(npu_compare, npu_device):
        weight = torch.randn(8, 8, device=npu_device)
        npu_compare(lambda x: torch.mm(x.to(npu_device), weight), torch.randn(8, 8, device=npu_device))

    @pytest.fixture
    def bad_teardown():
        yield
        raise RuntimeError("in teardown")

    def test_fails_twice(bad_teardown):
        assert False, "<b>&\\x00\\x1b]]>"

    @pytest.mark.parametrize("n", range(2))
    def test_skipped(n):
        pytest.skip("not today")

    @pytest.mark.xfail(reason="known")
    def test_xfail():
        assert False

    def test_unsendable(record_property, subtests):
        record_property("dtype", torch.float16)
        with subtests.test(dtype=torch.float16):
            assert False, "in a subtest \\ud800"
"""
OPTIONS = ["--npu-backend=AscendC", "--npu-dtype=fp32 torch.half", "--npu-max-reruns=0", "--junitxml=out/copy.xml"]
FAULTS = "--npu-sim-fault=wrong-eager:sin,wrong-compiled:tanh,unsupported:cosh,cpu-fallback:sinh"
EXPECTED = {
    "test_preflight[ascendc]": "pass",
    "test_matrix[float32-ascendc]": "pass",
    "test_matrix[float16-ascendc]": "pass",
    "test_narrowed[float16]": "pass",
    "test_left_out[int8]": "skipped",
    "test_other_backend[triton]": "skipped",
    "test_wrong_eager[ascendc]": "wrong-eager",
    "test_wrong_compiled[ascendc]": "wrong-compiled",
    "test_no_kernel[ascendc]": "pass",
    "test_unsupported": "unsupported",
    "test_fallback": "pass",
    "test_compile[ascendc]": "pass",
    "test_device_tensors_and_names[ascendc]": "pass",
    "test_fails_twice": "fail",
    "test_skipped[0]": "skipped",
    "test_skipped[1]": "skipped",
    "test_xfail": "expected",
    "test_unsendable": "fail",
}


@pytest.fixture(scope="module")
def done(module_lab):
    module_lab.write(SOURCE)
    return module_lab.pytest(*OPTIONS, FAULTS)


def test_outcomes(done):
    assert done.outcomes == EXPECTED
    assert done.status == 1
    assert done.run.finished


def test_a_run_without_workers_gives_the_same(lab, done):
    lab.write(SOURCE)
    alone = lab.pytest(*OPTIONS, FAULTS, "-n0")
    assert alone.outcomes == EXPECTED
    assert [case.get("name") for case in alone.junit.iter("testcase")] == [
        case.get("name") for case in done.junit.iter("testcase")
    ]
    assert alone.results["test_wrong_eager[ascendc]"].cases == done.results["test_wrong_eager[ascendc]"].cases


def test_junit_has_each_test_once_with_its_outcome(done):
    cases = list(done.junit.iter("testcase"))
    assert len(cases) == len({case.get("name") for case in cases}) == len(EXPECTED)
    failed = [each.get("type") for case in cases for each in case if each.tag in ("failure", "error")]
    assert sorted(failed) == ["fail", "fail", "unsupported", "wrong-compiled", "wrong-eager"]
    assert (done.report.parent / "out/copy.xml").read_bytes() == (done.report / "junit.xml").read_bytes()


def test_junit_properties_name_the_environment(done):
    properties = {each.get("name"): each.get("value") for each in done.junit.iter("property")}
    assert properties.keys() >= {"chip", "torch", "torch_npu", "cann"}
    assert [properties[key] for key in ("target", "backend", "level", "seed")] == ["sim", "ascendc", "smoke", "0"]


def test_a_simulated_run_says_so(done):
    assert "npu: SIMULATED" in done.output
    assert "SIMULATED" in done.last_line
    assert "SIMULATED" in done.junit.find("testsuite").get("name")


def test_figures_and_kernels_are_recorded(done):
    passed = done.results["test_matrix[float16-ascendc]"]
    [case] = passed.cases
    assert 0 < case.eager_error <= case.bound
    assert case.compiled_error <= case.bound
    assert case.difference is not None
    assert (passed.kernels, passed.dtype, passed.backend, passed.cards) == (1, "float16", "ascendc", [0])
    assert done.results["test_no_kernel[ascendc]"].kernels == 0
    assert done.results["test_compile[ascendc]"].kernels == 1
    assert done.results["test_fallback"].fallbacks == ["aten::sinh"]


def test_summary_has_a_table_and_skips_by_reason(done):
    rows = [line.split() for line in done.output.splitlines()]
    assert ["backend", "dtype", "pass", "pass,", "no", "kernel"] in [row[:6] for row in rows]
    assert ["ascendc", "float16", "1"] in [row[:3] for row in rows]
    assert ["2", "not", "today"] in rows


def test_the_printed_command_repeats_the_failure(done, module_lab):
    failure = done.results["test_wrong_eager[ascendc]"]
    assert failure.rerun in done.output
    again = module_lab.pytest(*shlex.split(failure.rerun)[1:], "-n0", report="npu-report/rerun")
    assert again.results["test_wrong_eager[ascendc]"].details == failure.details
    assert "wrong-compiled:tanh never fired" in again.output


@pytest.mark.parametrize("test", ["test_wrong_eager[ascendc]", "test_wrong_compiled[ascendc]"])
def test_repro_script_fails_while_the_defect_is_there(done, module_lab, test):
    script = done.results[test].attachments[0]
    assert f"[[ATTACHMENT|npu-report/{script}]]" in (done.report / "junit.xml").read_text()

    def status(**variables):
        return subprocess.run(
            [sys.executable, done.report / script], env=module_lab.environment(**variables)
        ).returncode

    assert (status(), status(NPU_SIM_MACHINE="{}")) == (1, 0)
