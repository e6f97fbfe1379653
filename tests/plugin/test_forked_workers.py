"""A replacement worker is a fork of a process that has imported torch, unless that could make a difference."""

import json
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")

# Each test ends its worker. The first ones give the server time to import torch.
SOURCE = """
    import ctypes, json, os, time, psutil, pytest, torch

    def is_forked():
        return "serve" in psutil.Process().cmdline()

    def server_is_ready():
        controller = next(each for each in psutil.Process().parents() if "--npu-target=sim" in each.cmdline())
        servers = [each.cmdline() for each in controller.children() if each.status() != psutil.STATUS_ZOMBIE]
        return all(os.path.exists(line[-2] + "/fork.socket") for line in servers if "serve" in line)

    def test_first():
        os._exit(1)

    def test_waits():
        while not server_is_ready():
            time.sleep(0.05)
        time.sleep(0.2)
        os._exit(1)

    @pytest.mark.parametrize("end", ["exit", "signal", "hang", "none"])
    @pytest.mark.npu_timeout(3)
    def test_later(npu_device, end):
        seen = {"forked": is_forked(), "directory": os.getcwd(), "seed": SEED}
        seen |= {"cards": torch.npu.device_count(), "threads": torch.get_num_threads(), "environment": dict(os.environ)}
        with open(f"{end}.json", "w") as file:
            json.dump(seen, file)
        os.write(2, b"last words")
        {"exit": lambda: os._exit(7), "signal": os.abort, "hang": lambda: time.sleep(600), "none": int}[end]()

    SEED = torch.initial_seed()
"""


def run(lab, conftest=""):
    lab.write(SOURCE)
    lab.write(conftest, "conftest.py")
    done = lab.pytest("--npu-target=sim", "--npu-cards=1", env={"OMP_NUM_THREADS": "1"})
    assert not done.run.problems
    later = [done.outcomes[f"test_later[{end}]"] for end in ("exit", "signal", "hang", "none")]
    assert later == ["crash", "crash", "timeout", "pass"]
    return done, [json.loads((lab.path / f"{end}.json").read_text()) for end in ("exit", "signal", "hang", "none")]


def test_a_fork_is_bound_and_reported_as_a_new_process_is(lab):
    done, seen = run(lab)
    assert [(each["forked"], each["cards"], each["threads"]) for each in seen] == [(True, 1, 1)] * 4
    assert {each["directory"] for each in seen} == {str(lab.path)}
    assert {each["environment"]["ASCEND_RT_VISIBLE_DEVICES"] for each in seen} == {"1"}
    assert len({each["seed"] for each in seen}) == 4
    exited, aborted, hung = (done.results[f"test_later[{end}]"] for end in ("exit", "signal", "hang"))
    assert (exited.message, aborted.message) == ("the worker exited with status 7", "the worker was killed by SIGABRT")
    assert "last words" in aborted.details and "in test_later" in hung.details


@pytest.mark.parametrize(
    "conftest",
    [
        "import torch",
        "import os\nos.environ['TORCH_SHOW_CPP_STACKTRACES'] = str(int('PYTEST_XDIST_WORKER' in os.environ))",
        "import sys\nassert 'torch' not in sys.modules",
    ],
    ids=["imports torch", "sets a variable", "must come before torch"],
)
def test_workers_start_as_new_processes_if_a_conftest_depends_on_the_order(lab, conftest):
    _, seen = run(lab, conftest)
    assert [each["forked"] for each in seen] == [False] * 4
