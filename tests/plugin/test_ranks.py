"""`npu_ranks` in a user's tests. One run on the simulator has every way in which a rank can end."""

from pathlib import Path

import psutil
import pytest

from lab import wait_until

SIM = ("--npu-target=sim", "--npu-backend=none", "--npu-max-reruns=0")
COMMON = """
import ctypes, os, subprocess, sys
from pathlib import Path
import pytest, torch, torch.distributed as dist

pytestmark = pytest.mark.npu_cards(2)

def note(pid):
    with open("pids", "a") as file:
        print(pid, file=file)

def total(rank, scale=1):
    note(os.getpid())
    x = torch.tensor([rank.index + 1.0], device="npu") * scale
    dist.all_reduce(x)
    return {"sum": x, "card": x.device.index, "pid": os.getpid()}

def hold_the_gil():
    mutex = ctypes.create_string_buffer(128)
    while True:
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)

def misbehave(rank, how):
    note(os.getpid())
    if rank.index == 1:
        note(subprocess.Popen(["sleep", "1000"]).pid)
        print("last words", flush=True)
        Path("misbehaving").touch()
        actions = {"raise": lambda: {}["missing"], "crash": lambda: ctypes.string_at(0), "exit": lambda: os._exit(0)}
        actions.get(how, hold_the_gil)()
    dist.barrier()
"""
TESTS = """
PIDS = []

@pytest.mark.parametrize("scale", [1, 2])
def test_kept(npu_ranks, scale):
    results = npu_ranks(total, scale=torch.tensor(scale))
    assert [(each["sum"].item(), each["sum"].is_cpu, each["card"]) for each in results] == [
        (3 * scale, True, 0), (3 * scale, True, 1)
    ]
    PIDS.append([each["pid"] for each in results])
    assert PIDS[0] == PIDS[-1]

@pytest.mark.parametrize("how", ["raise", "crash", "exit", pytest.param("hang", marks=pytest.mark.npu_timeout(8))])
class TestEnd:
    def test_it(self, npu_ranks, how):
        npu_ranks(misbehave, how)

def unanswered(rank):
    if rank.index == 1:
        unanswered.work = dist.isend(torch.ones(1, device="npu"), 0)
    return os.getpid()

def test_fails_after_its_ranks(npu_ranks):
    PIDS.append(npu_ranks(unanswered))
    assert False

def test_healthy_again(npu_ranks):
    results = npu_ranks(total)
    assert results[0]["sum"] == 3 and results[0]["pid"] not in PIDS[-1]

def draw(rank):
    return torch.rand(1).item(), torch.rand(1, device="npu").item()

def test_seeded(npu_ranks):
    assert npu_ranks(draw) == npu_ranks(draw) == [draw(None)] * 2

def disagree(rank):
    dist.all_reduce(torch.ones(2 + rank.index, device="npu"))

def test_disagreement(npu_ranks):
    npu_ranks(disagree)

def skip(rank):
    pytest.skip("not today")

def test_skip(npu_ranks):
    npu_ranks(skip)

def poison(rank):
    import npu_sim
    if rank.index:
        npu_sim.poison(silent=True)

def leave(rank):
    dist.destroy_process_group()

def test_group_destroyed(npu_ranks):
    npu_ranks(leave)
    assert npu_ranks(total)[0]["sum"] == 3

def variable(rank):
    return os.environ.get("OURS"), rank.size

def test_variables(npu_ranks, monkeypatch):
    monkeypatch.setenv("OURS", "a")
    assert npu_ranks.using(size=1)(variable) == [("a", 1)]

def test_lambda(npu_ranks):
    npu_ranks(lambda rank: 0)

def unpicklable(rank):
    return lambda: 0

def test_result(npu_ranks):
    npu_ranks(unpicklable)

def test_size(npu_ranks):
    npu_ranks.using(size=3)

def test_poison(npu_ranks):
    npu_ranks(poison)

@pytest.mark.npu_cards(3)
def test_three(npu_ranks): ...
"""


def alive(lab):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in map(int, (lab.path / "pids").read_text().split()) if is_running(pid)]


@pytest.fixture(scope="module")
def run(module_lab):
    module_lab.write(COMMON + TESTS, "deep/test_it.py")
    module_lab.write("def test_no_marker(npu_ranks): ...", "test_other.py")
    manual = (Path(__file__).parents[2] / "docs/distributed.md").read_text()
    module_lab.write(manual.partition("```python\n")[2].partition("```")[0], "test_manual.py")
    return module_lab.pytest(*SIM, "--import-mode=importlib")


@pytest.mark.parametrize(
    "name", ["kept[1]", "kept[2]", "healthy_again", "seeded", "group_destroyed", "variables", "total"]
)
def test_passes(run, name):
    assert run.outcomes[f"test_{name}"] == "pass", run.results[f"test_{name}"].details


@pytest.mark.parametrize(
    ("how", "outcome", "message", "frame"),
    [
        ("raise", "fail", "rank 1 raised KeyError: 'missing'", "in misbehave"),
        ("crash", "crash", "rank 1 was killed by SIGSEGV", "in misbehave"),
        ("exit", "crash", "rank 1 exited with status 0", "last words"),
        ("hang", "timeout", "rank 1 was in hold_the_gil (test_it.py:", "in misbehave"),
    ],
)
def test_the_rank_that_caused_a_failure_is_named_with_its_stack(run, how, outcome, message, frame):
    result = run.results[f"TestEnd::test_it[{how}]"]
    assert (result.outcome, message in result.message) == (outcome, True), result.message
    assert frame in result.details.partition("\n  rank 1 ")[2].partition("\n  rank 0 ")[0]
    assert "[rank 1] last words" in result.output


@pytest.mark.parametrize(
    ("name", "outcome", "message"),
    [
        ("disagreement", "fail", "the ranks disagree: in all_reduce"),
        ("skip", "skipped", "not today"),
        ("poison", "device-lost", "rank 1 returned, but then the device no longer computes"),
        ("lambda", "fail", "Define the function at the top level"),
        ("result", "fail", "the result cannot be sent"),
        ("size", "fail", "size must be from 1 to 2"),
        ("no_marker", "fail", "add @pytest.mark.npu_cards(2)"),
        ("three", "skipped", "needs 3 cards, and this run has 2"),
    ],
)
def test_other_endings(run, name, outcome, message):
    result = run.results[f"test_{name}"]
    assert (result.outcome, message in result.message) == (outcome, True), result.message


def test_no_process_is_left(run, module_lab):
    wait_until(lambda: not alive(module_lab), "the ranks and their children have ended")


def test_a_hung_rank_ends_when_pytest_is_killed(lab):
    lab.write(COMMON + "def test_it(npu_ranks): npu_ranks(misbehave, 'hang')")
    process = lab.start(*SIM, "-n0")
    wait_until((lab.path / "misbehaving").exists, "rank 1 hangs")
    assert len(alive(lab)) >= 2
    process.kill()
    wait_until(lambda: not alive(lab), "the ranks and their children have ended")
    lab.finish(process)
