"""Signals, kill -9, a full disk, and going on afterwards."""

import resource
import signal

import psutil
import pytest

from lab import wait_until

SOURCE = """
    import os, pathlib, subprocess, time, pytest

    @pytest.mark.parametrize("n", range(6))
    def test_it(n):
        with open("started", "a") as started:
            print(n, file=started)
        if n == 3 and not pathlib.Path("pids").exists():
            child = subprocess.Popen(["sleep", "600"])
            pathlib.Path("pids.new").write_text(f"{os.getpid()} {child.pid}")
            os.rename("pids.new", "pids")
            time.sleep(600)
        assert n != 1
"""
OPTIONS = ["--npu-target=cpu", "--npu-max-reruns=0"]
WHOLE = {f"test_it[{n}]": "fail" if n == 1 else "pass" for n in range(6)}


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def interrupt(lab, number, *arguments):
    lab.write(SOURCE)
    process = lab.start(*OPTIONS, *arguments)
    wait_until((lab.path / "pids").exists, "the fourth test hangs")
    process.send_signal(number)
    done = lab.finish(process)
    for pid in (lab.path / "pids").read_text().split():
        wait_until(lambda pid=pid: gone(pid), f"process {pid} has ended")
    return done


@pytest.mark.parametrize(
    ("number", "arguments"), [(signal.SIGINT, []), (signal.SIGTERM, []), (signal.SIGTERM, ["-n0"])]
)
def test_a_signal_writes_the_reports_and_leaves_no_child(lab, number, arguments):
    done = interrupt(lab, number, *arguments)
    assert list(done.outcomes.values()) == ["pass", "fail", "pass", "not-run", "not-run", "not-run"]
    assert signal.Signals(number).name in done.results["test_it[5]"].message
    assert len(list(done.junit.iter("testcase"))) == 6
    assert done.status == 2
    assert not done.run.finished


def test_after_kill_9_only_what_is_missing_runs_and_only_under_the_same_configuration(lab):
    killed = interrupt(lab, signal.SIGKILL)
    journal = (killed.report / "results.jsonl").read_bytes()
    assert len(killed.results) == 3

    for other, said in ((["--npu-seed=5"], "seed was 0, is 5"), (["-k", "not 5"], "another selection of tests")):
        refused = lab.pytest(*OPTIONS, "--npu-resume", *other)
        assert refused.status == 4
        assert said in refused.output
        assert (killed.report / "results.jsonl").read_bytes() == journal

    (killed.report / "results.jsonl").write_bytes(journal + b'{"kind":"result","id":"test_it.py::te')
    resumed = lab.pytest(*OPTIONS, "--npu-resume")
    assert resumed.outcomes == WHOLE
    assert (lab.path / "started").read_text().split() == list("0123345")
    assert resumed.status == 1
    assert "earlier failures: 1" in resumed.last_line


def test_an_unfinished_journal_is_kept_and_a_second_run_is_refused(lab):
    lab.write(SOURCE)
    process = lab.start(*OPTIONS, "--npu-progress=0.01")
    wait_until((lab.path / "pids").exists, "the fourth test hangs")
    assert "Another run is writing" in lab.pytest(*OPTIONS).output
    process.terminate()
    first = lab.finish(process)
    assert "npu: 3 of 6 done, 1 failing so far, about" in first.output
    journal = (first.report / "results.jsonl").read_bytes()
    assert lab.pytest(*OPTIONS, "-n0").outcomes == WHOLE
    assert (first.report / "results.unfinished-1.jsonl").read_bytes() == journal


def test_a_full_disk_stops_the_run_and_keeps_what_was_taken(lab):
    lab.write("import pytest\n@pytest.mark.parametrize('n', range(60))\ndef test_it(n): ...")
    arguments = [*OPTIONS, "-p", "no:cacheprovider"]
    room = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))  # noqa: E731
    full = lab.finish(lab.start(*arguments, preexec_fn=room, env={"PYTHONDONTWRITEBYTECODE": "1"}))
    assert full.status == 1
    assert "results.jsonl" in full.output
    assert "Free some space, then continue with --npu-resume" in full.output
    assert "Traceback" not in full.output
    assert 0 < len(full.results) < 60
    resumed = lab.pytest(*arguments, "--npu-resume")
    assert list(resumed.outcomes.values()) == ["pass"] * 60
    assert f"{60 - len(full.results)} passed" in resumed.last_line
    assert resumed.status == 0
