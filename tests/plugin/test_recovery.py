"""Whatever a test does to its process is charged to that test, and the run goes on."""

from collections import Counter

import psutil
import pytest

SOURCE = """
    import ctypes, os, pathlib, subprocess, sys, time, npu_sim, pytest, torch

    def first_time(name):
        new = not pathlib.Path(name).exists()
        with open(name, "a") as runs:
            print(os.getpid(), file=runs)
        return new

    def test_segfault():
        first_time("segfault.runs")
        for name, own_session in (("child", False), ("stray", True)):
            child = subprocess.Popen(["sleep", "600"], start_new_session=own_session)
            pathlib.Path(f"{name}.pid").write_text(str(child.pid))
        if os.fork() == 0:  # keeps the pipe to the controller open
            time.sleep(600)
        os.write(2, b"last words\\n")
        ctypes.string_at(0)

    def test_exit():
        os._exit(0)

    @pytest.fixture(scope="class")
    def dies():
        yield
        os.abort()

    class TestDeathInTeardown:
        def test_first(self, dies): ...
        def test_last(self, dies): assert 1 == 2

    @pytest.mark.npu_timeout(1)
    def test_hang_with_the_gil():
        first_time("hang.runs")
        ctypes.PyDLL(None).sleep(600)
        ctypes.PyDLL(None).sleep(600)

    def test_poison(npu_device):
        npu_sim.poison()

    def test_silent_poison(npu_device):
        npu_sim.poison(silent=True)

    def test_flaky():
        assert not first_time("flaky.runs")

    def test_real():
        first_time("real.runs")
        assert False

    def test_past_the_cap():
        first_time("capped.runs")
        assert False

    kept = []

    def test_leak(npu_device):
        kept.append(torch.ones(1000, device=npu_device))

    def test_fills_a_cache(npu_device):
        if first_time("cache.runs"):
            kept.append(torch.ones(1000, device=npu_device))

    @pytest.mark.parametrize("n", range(3))
    def test_healthy(npu_device, n):
        first_time("healthy.runs")
        assert torch.ones(4, device=npu_device).sum() == 4
"""


@pytest.fixture(scope="module")
def done(module_lab):
    module_lab.write(SOURCE)
    # No -n, to show that one worker is the default. xdist's own limit would end the run at the second crash.
    return module_lab.pytest("--npu-cards=1", "--npu-max-reruns=2", "--max-worker-restart=1")


def runs(done, name):
    return (done.report.parent / f"{name}.runs").read_text().split()


def test_each_fault_is_on_its_own_test(done):
    assert done.outcomes == {
        "test_segfault": "crash",
        "test_exit": "crash",
        "TestDeathInTeardown::test_first": "pass",
        "TestDeathInTeardown::test_last": "crash",
        "test_hang_with_the_gil": "timeout",
        "test_poison": "device-lost",
        "test_silent_poison": "device-lost",
        "test_flaky": "flaky",
        "test_real": "fail",
        "test_past_the_cap": "fail",
        "test_leak": "leak",
        "test_fills_a_cache": "pass",
        **{f"test_healthy[{n}]": "pass" for n in range(3)},
    }
    assert "10 failed, 5 passed" in done.last_line


def test_junit_tells_them_apart(done):
    types = Counter(each.get("type") for each in done.junit.iter() if each.tag in ("failure", "error"))
    assert types == {"crash": 3, "timeout": 1, "device-lost": 2, "flaky": 1, "fail": 2, "leak": 1}
    assert len(list(done.junit.iter("testcase"))) == 15


def test_a_crash_comes_with_signal_stack_and_stderr(done):
    crash = done.results["test_segfault"]
    assert "SIGSEGV" in crash.message
    assert "in test_segfault" in crash.details
    assert "last words" in crash.details
    assert "in test_hang_with_the_gil" in done.results["test_hang_with_the_gil"].details


def test_a_death_in_teardown_keeps_the_failure_before_it(done):
    death = done.results["TestDeathInTeardown::test_last"]
    assert "SIGABRT in teardown" in death.message
    assert "assert 1 == 2" in death.details


def test_children_die_with_their_worker(done):
    for name in ("child", "stray"):
        pid = int((done.report.parent / f"{name}.pid").read_text())
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_each_replacement_has_the_card_of_the_dead(done):
    assert {tuple(result.cards) for result in done.results.values()} == {(1,)}


def test_only_what_may_be_flaky_or_leaking_runs_again(done):
    assert len(set(runs(done, "flaky"))) == len(set(runs(done, "real"))) == 2
    assert len(runs(done, "segfault")) == len(runs(done, "hang")) == len(runs(done, "capped")) == 1
    assert len(runs(done, "cache")) == 2
    assert len(runs(done, "healthy")) == 3
    assert "--npu-max-reruns" in done.results["test_past_the_cap"].notes[0]


FOUR = "import pytest\n@pytest.mark.parametrize('n', range(4))\ndef test_it(npu_device, n): ..."


def test_a_dead_card_is_retired_and_fails_the_run(lab):
    lab.write(FOUR)
    done = lab.pytest("--npu-sim-fault=dead-card:0")
    assert [(result.outcome, result.cards) for result in done.results.values()] == [("pass", [1])] * 4
    assert "Card 0 kept failing its probe" in done.run.problems[0]
    assert done.status == 1


def test_with_no_card_left_the_rest_is_not_run(lab):
    lab.write(FOUR)
    done = lab.pytest("--npu-sim-fault=dead-card:0", "--npu-sim-cards=1")
    assert [(result.outcome, result.message) for result in done.results.values()] == [
        ("not-run", "no card was left")
    ] * 4
    assert done.status == 1


def test_a_crash_while_collecting_ends_the_run(lab):
    lab.write("import os\nos.abort()")
    done = lab.pytest("--npu-target=cpu")
    assert done.status == 1
    assert "Each worker was killed by SIGABRT before it could run a test" in done.run.problems[0]
    assert "test_it.py" in done.run.problems[0]


def test_without_workers_a_hang_is_interrupted_and_a_poisoned_process_stops(lab):
    lab.write("""
        import time, npu_sim, pytest
        @pytest.mark.npu_timeout(0.2)
        def test_hang(): time.sleep(600)
        def test_poison(): npu_sim.poison(silent=True)
        def test_after(): ...
    """)
    done = lab.pytest("--npu-target=sim", "-s")
    assert "in this process" in done.output
    assert done.outcomes == {"test_hang": "timeout", "test_poison": "device-lost", "test_after": "not-run"}


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_each_compile_renews_the_time_limit(lab, workers):
    lab.write("""
        import time, pytest, torch

        def compile_often(npu_compile, count):
            for _ in range(count):
                torch.compiler.reset()
                npu_compile(lambda x: x + 1)(torch.ones(1))
                time.sleep(1)

        def test_imports(npu_compile): compile_often(npu_compile, 1)

        @pytest.mark.npu_timeout(4)
        def test_many(npu_compile): compile_often(npu_compile, 6)

        @pytest.mark.npu_timeout(1)
        def test_hang(npu_compile):
            compile_often(npu_compile, 1)
            time.sleep(600)
    """)
    done = lab.pytest("--npu-target=cpu", "--npu-backend=eager", "--npu-max-reruns=0", workers)
    assert (done.outcomes["test_many[eager]"], done.outcomes["test_hang[eager]"]) == ("pass", "timeout")


def test_exitfirst_leaves_the_rest_not_run(lab):
    lab.write("def test_a(): assert False\ndef test_b(): ...")
    done = lab.pytest("--npu-target=cpu", "-x")
    assert done.outcomes == {"test_a": "fail", "test_b": "not-run"}
    assert done.status == 1


def test_a_worker_that_keeps_growing_is_replaced(lab):
    lab.write("""
        import os, pytest

        kept = []

        @pytest.fixture(scope="session")
        def log():
            with open(f"{os.getpid()}.log", "w") as file:
                yield file
                print("torn down", file=file)

        @pytest.mark.parametrize("number", range(310))
        def test_it(log, number):
            print(number, file=log)
            if number == 250:
                kept.append(b"x" * (1100 << 20))
    """)
    run = lab.pytest("--npu-target=cpu", "--npu-backend=none")
    assert Counter(run.outcomes.values()) == {"pass": 310}
    logs = sorted(path.read_text().splitlines() for path in lab.path.glob("*.log"))
    assert logs == [[*map(str, numbers), "torn down"] for numbers in (range(300), range(300, 310))]


def test_a_worker_may_take_its_time_to_unconfigure(lab):
    lab.write("def test_one(): pass")
    conftest = """
        import pathlib, time

        def pytest_unconfigure(config):
            if hasattr(config, "workerinput"):
                time.sleep(6)  # execnet waits for five seconds
                pathlib.Path("finished").touch()
    """
    lab.write(conftest, "conftest.py")
    done = lab.pytest("--npu-target=sim", "--npu-cards=1")
    assert done.outcomes == {"test_one": "pass"}
    assert (lab.path / "finished").exists()
