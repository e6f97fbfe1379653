"""Failures that a run has seen, or could have seen, and must not lose."""

import pytest

CPU = ("--npu-target=cpu", "--npu-backend=none")
REPEATS = """
    import os, sys, pytest, torch

    kept, attempts = [], []

    def calls(device, name):
        kept.append((name, torch.zeros(1024, device=device)))
        return sum(each == name for each, _ in kept)

    def test_wrong_on_repeat(npu_compare, npu_device):
        count = calls(npu_device, "compare")
        npu_compare.using(reference=lambda x: x + 1)(lambda x: x + count, torch.ones(3))

    def test_not_close_on_repeat(npu_device):
        torch.testing.assert_close(torch.ones(1) * calls(npu_device, "close"), torch.ones(1))

    def test_cannot_run_twice(npu_device):
        if calls(npu_device, "twice") > 1:
            raise RuntimeError("registered already")

    @pytest.mark.flaky(reruns=2)
    def test_passes_in_the_third_attempt():
        attempts.append(1)
        assert len(attempts) > 2

    @pytest.mark.flaky(reruns=1, only_rerun="OSError")
    def test_always_wrong(npu_compare):
        npu_compare.using(reference=torch.cos)(torch.sin, torch.randn(8))

    @pytest.mark.parametrize("status", [0, 3, "text", ValueError(), None], ids=["0", "3", "text", "error", "returns"])
    def test_fork(status):
        if (child := os.fork()) == 0:
            if status is None:
                return
            raise status if isinstance(status, Exception) else SystemExit(status)
        expected = status if isinstance(status, int) else bool(status)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == expected

    def test_flood():
        os.write(1, b"first\\n")
        for _ in range(50):
            os.write(1, "字".encode() * 100_000)
        os.write(1, b"last\\n")
        assert False

    def test_subtests_skip(subtests):
        for _ in range(2):
            with subtests.test():
                pytest.skip("no card")

    def test_one_subtest_runs(subtests):
        with subtests.test():
            pytest.skip("no card")
        with subtests.test():
            pass
"""


@pytest.fixture(scope="module", params=["-n1", "-n0"])
def repeats(module_lab, request):
    module_lab.write(REPEATS)
    return module_lab.pytest("--npu-target=sim", "--npu-backend=none", "--npu-max-reruns=0", request.param)


def test_a_wrong_result_in_the_leak_check_counts(repeats):
    assert repeats.outcomes["test_wrong_on_repeat[none]"] == "wrong-eager"
    assert "in run 2 of the test" in repeats.results["test_wrong_on_repeat[none]"].message
    assert repeats.results["test_wrong_on_repeat[none]"].attachments
    assert repeats.outcomes["test_not_close_on_repeat"] == "fail"
    assert repeats.outcomes["test_cannot_run_twice"] == "pass"
    assert "registered already" in repeats.results["test_cannot_run_twice"].notes[0]


def test_the_flaky_marker_is_obeyed(repeats):
    assert repeats.outcomes["test_passes_in_the_third_attempt"] == "flaky"
    assert "passed in attempt 3" in repeats.results["test_passes_in_the_third_attempt"].message
    assert repeats.outcomes["test_always_wrong[none]"] == "wrong-eager"
    assert "only_rerun" in " ".join(repeats.results["test_always_wrong[none]"].notes)


def test_a_forked_child_ends_with_its_own_status(repeats):
    assert [outcome for name, outcome in repeats.outcomes.items() if name.startswith("test_fork")] == ["pass"] * 5


def test_long_output_loses_its_middle(repeats):
    assert "first\n" in repeats.output
    assert "bytes of output were cut" in repeats.output
    assert len(repeats.output.encode()) < 2 * 2**20
    assert repeats.results["test_flood"].output.endswith("字last\n")


def test_a_test_whose_subtests_all_skip_is_skipped(repeats):
    assert (repeats.outcomes["test_subtests_skip"], repeats.outcomes["test_one_subtest_runs"]) == ("skipped", "pass")
    assert repeats.results["test_subtests_skip"].message == "no card"


def test_a_run_of_skips_and_unrun_xfails_fails(lab):
    lab.write("""
        import pytest
        @pytest.mark.xfail(run=False)
        def test_marked(): assert 0
        def test_called(): pytest.xfail("no card")
        def test_skips(): pytest.skip("no card")
        @pytest.mark.xfail
        def test_runs(): assert 0
    """)
    done = lab.pytest(*CPU, "-k", "not test_runs")
    assert (done.status, "nothing was checked" in done.output) == (1, True)
    assert lab.pytest(*CPU).status == 0


@pytest.mark.parametrize("workers", ["-n1", "-n0"])
def test_the_text_of_pytest_exit_is_shown(lab, workers):
    lab.write("import pytest\ndef test_a(): pytest.exit('card is too hot', returncode=0)\ndef test_b(): pass")
    done = lab.pytest(*CPU, workers)
    assert done.status != 0
    assert "card is too hot" in done.output
    assert "card is too hot" in done.results["test_b"].message


def test_a_test_cannot_make_the_run_exit_with_0_or_keep_an_old_junit_file(lab):
    lab.write("import os\ndef test_a(): assert 0\ndef test_b(): os._exit(0)")
    lab.write("<testsuites/>", "ci.xml")
    assert lab.pytest(*CPU, "--junitxml=ci.xml", "--collect-only").status == 0
    assert (lab.path / "ci.xml").exists()
    done = lab.pytest(*CPU, "-s", "--junitxml=ci.xml")
    assert (done.status, "os._exit(0)" in done.output) == (1, True)
    assert not (lab.path / "ci.xml").exists()


@pytest.mark.parametrize("workers", ["-n1", "-n0"])
def test_a_listed_collection_error_is_expected(lab, workers):
    lab.write("def test_it(): ...")
    lab.write("import no_such_module", "test_broken.py")
    lab.write('version = 1\n[[expect]]\ntest = "test_broken.py"\noutcome = "fail"\nreason = "absent"', "known.toml")
    done = lab.pytest(*CPU, workers, "--npu-expect=known.toml")
    assert (done.status, done.outcomes) == (0, {"test_broken.py": "expected", "test_it": "pass"})
    assert "nothing was checked" in lab.pytest(*CPU, workers, "--npu-expect=known.toml", "test_broken.py").output


def test_coverage_is_measured_in_the_worker_that_we_add(lab):
    lab.write("def used():\n    return 1\n\ndef unused():\n    return 2", "kernel.py")
    lab.write("import kernel\ndef test_it(): assert kernel.used()")
    done = lab.pytest(*CPU, "--cov=kernel", "--cov-report=term-missing")
    assert done.status == 0
    assert ["kernel.py", "4", "1", "75%", "5"] in [line.split() for line in done.output.splitlines()]
