"""Who runs where: pinning, profiles, shards and other hosts."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from pytest_npu.collection.selection import shard_of

CONFTEST = """
    import json, os, pathlib, sys, time, pytest

    assert "torch" not in sys.modules
    AT_START = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")

    @pytest.fixture(autouse=True)
    def where(request, record_property):
        import torch
        record_property("where", json.dumps({
            "visible": AT_START, "count": torch.npu.device_count(), "pid": os.getpid(), "parent": os.getppid(),
            "cache": os.environ["TORCHINDUCTOR_CACHE_DIR"], "drawn": torch.rand(()).item(),
        }))

    @pytest.fixture
    def together():
        pathlib.Path(f"up-{os.getpid()}").touch()
        while len(list(pathlib.Path().glob("up-*"))) < 2:
            time.sleep(0.01)

    def pytest_terminal_summary(terminalreporter):
        terminalreporter.write_line(f"torch in the controller: {'torch' in sys.modules}")
"""
PAIR = "import pytest\n@pytest.mark.parametrize('n', range(2))\ndef test_pair(together, n): ...\n"


def where(result):
    return json.loads(result.properties["where"])


@pytest.fixture(scope="module")
def done(module_lab):
    module_lab.write(CONFTEST, "conftest.py")
    module_lab.write(
        PAIR
        + """
import multiprocessing, warnings, torch

@pytest.mark.npu_cards(2)
def test_two(npu_devices):
    assert torch.ones(1, device=npu_devices[0]).to(npu_devices[1]).device == npu_devices[1] != npu_devices[0]

@pytest.mark.npu_cards(3)
def test_three(npu_devices): ...

def test_warns():
    warnings.warn("from torch", torch.jit.TracerWarning)
"""
    )
    return module_lab.pytest(
        "-n", "auto", "--npu-sim-cards=8", "--npu-cards=4,7", env={"ASCEND_RT_VISIBLE_DEVICES": "2,4,7"}
    )


def test_each_worker_is_bound_to_one_of_the_callers_cards_before_any_conftest(done):
    pair = [done.results[f"test_pair[{n}]"] for n in range(2)]
    assert {(where(each)["visible"], where(each)["count"], *each.cards) for each in pair} == {("4", 1, 4), ("7", 1, 7)}
    assert "gw0 on card 4, gw1 on card 7" in done.output


def test_a_test_of_two_cards_gets_them_and_one_of_three_skips_with_the_count(done):
    assert (done.outcomes["test_two"], where(done.results["test_two"])["visible"]) == ("pass", "4,7")
    assert (done.outcomes["test_three"], done.results["test_three"].message) == (
        "skipped",
        "needs 3 cards, and this run has 2",
    )
    assert done.status == 0


def test_the_controller_loads_no_torch(done):
    assert "TracerWarning: from torch" in done.output
    assert "torch in the controller: False" in done.output


def test_inputs_follow_the_seed_and_the_id_alone(lab, done):
    lab.write(CONFTEST, "conftest.py")
    lab.write(PAIR.replace("together, ", ""))
    drawn = [where(done.results[f"test_pair[{n}]"])["drawn"] for n in range(2)]
    assert drawn[0] != drawn[1]
    assert where(lab.pytest("--npu-seed=0", "-k", "1").results["test_pair[1]"])["drawn"] == drawn[1]
    assert where(lab.pytest("--npu-seed=1", "-k", "1").results["test_pair[1]"])["drawn"] != drawn[1]


def test_each_backend_and_each_fresh_test_has_processes_of_its_own(lab):
    lab.write(CONFTEST, "conftest.py")
    lab.write("""
        import pytest
        @pytest.mark.parametrize("n", range(2))
        def test_compiles(npu_backend, n): ...
        @pytest.mark.npu_fresh_process
        def test_fresh(): ...
    """)
    done = lab.pytest("--npu-backend=ascendc,triton")
    assert set(done.outcomes.values()) == {"pass"}
    processes = {}
    for name, result in done.results.items():
        if "preflight" not in name:
            processes.setdefault(result.backend, set()).add((where(result)["pid"], where(result)["cache"]))
    [ascendc], [triton], [fresh] = processes["ascendc"], processes["triton"], processes[None]
    assert len({ascendc[0], triton[0], fresh[0]}) == 3
    assert ascendc[1] != triton[1]


def test_loadfile_keeps_a_file_together_and_outlives_a_crash(lab):
    lab.write(CONFTEST, "conftest.py")
    lab.write("import os\ndef test_a1(): os.abort()\ndef test_a2(): ...\ndef test_a3(): ...", "test_a.py")
    lab.write("def test_b1(): ...\ndef test_b2(): ...", "test_b.py")
    done = lab.pytest("--npu-target=sim", "-n2", "--dist=loadfile")
    assert done.outcomes == {"test_a1": "crash", **dict.fromkeys(("test_a2", "test_a3", "test_b1", "test_b2"), "pass")}
    for one, other in (("test_a2", "test_a3"), ("test_b1", "test_b2")):
        assert where(done.results[one])["pid"] == where(done.results[other])["pid"]


def test_workers_that_collect_differently_fail_the_run(lab):
    lab.write("import os, pytest\n@pytest.mark.parametrize('n', [os.getpid(), 0])\ndef test_it(n): os.abort()")
    done = lab.pytest("--npu-target=cpu")
    assert "Workers collected different tests" in done.run.problems[0]
    assert sorted(done.outcomes.values()) == ["crash", "not-run"]


def test_shards_are_even_disjoint_and_independent_of_order():
    ids = [f"test_it[{n}]" for n in range(103)]
    shards = [shard_of(ids, index, 4) for index in range(1, 5)]
    assert sorted(map(len, shards)) == [25, 26, 26, 26]
    assert set().union(*shards) == set(ids)
    assert shard_of(ids[::-1], 2, 4) == shards[1]


def test_a_shard_runs_its_part(lab):
    lab.write("import pytest\n@pytest.mark.parametrize('n', range(9))\ndef test_it(n): ...")
    done = lab.pytest("--npu-target=cpu", "--npu-shard=2/3", "-n0")
    assert set(done.run.results) == shard_of([f"test_it.py::test_it[{n}]" for n in range(9)], 2, 3)
    assert done.run.info.shard == (2, 3)


SERVER = """
import socket, sys, execnet.gateway_base, execnet.script.socketserver as server
server.execmodel = execnet.gateway_base.get_execmodel("thread")
server.startserver(socket.socket(fileno=int(sys.argv[1])))
"""


@pytest.fixture
def servers(lab):
    """Starts one of execnet's socket servers on a loopback address, and gives its --tx spec and its process."""
    with ExitStack() as stack:

        def start(address, **variables):
            with socket.create_server((address, 0)) as listener:
                command = [sys.executable, "-c", SERVER, str(listener.fileno())]
                server = subprocess.Popen(
                    command, pass_fds=[listener.fileno()], env=lab.environment(**variables), cwd="/"
                )
                stack.callback(server.wait)
                stack.callback(server.kill)
                return f"socket={address}:{listener.getsockname()[1]}", server

        yield start


def test_workers_on_other_hosts_are_pinned_per_host_and_replaced(lab, servers):
    (one, first), (two, second) = servers("127.0.0.1", ASCEND_RT_VISIBLE_DEVICES="1"), servers("127.0.0.2")
    lab.write(CONFTEST, "conftest.py")
    lab.write(PAIR + "import os\ndef test_crash(): os.abort()\ndef test_after(): ...")
    done = lab.pytest("--npu-target=sim", "--dist=load", f"--tx={one}", f"--tx={two}", "test_it.py")
    pair = [where(done.results[f"test_pair[{n}]"]) for n in range(2)]
    assert {(each["parent"], each["visible"]) for each in pair} == {(first.pid, "1"), (second.pid, "0")}
    assert (done.outcomes["test_crash"], done.outcomes["test_after"]) == ("crash", "pass")
    assert "SIGABRT" in done.results["test_crash"].message
    assert "Traceback" not in done.output


def test_a_lost_host_fails_the_run_and_its_tests_go_elsewhere(lab, servers):
    (spec, server) = servers("127.0.0.1")
    lab.write(CONFTEST, "conftest.py")
    lab.write(f"""
        import os, time, pytest
        @pytest.mark.parametrize("n", range(2))
        def test_it(together, n):
            if os.getppid() == {server.pid}:
                os.kill({server.pid}, 9)
                time.sleep(600)
    """)
    done = lab.pytest("--npu-target=sim", "--dist=load", f"--tx={spec}", "--tx=popen")
    assert set(done.outcomes.values()) == {"pass"}
    assert "The host 127.0.0.1 was lost" in done.run.problems[0]
    assert done.status == 1


def test_tests_that_took_long_start_first_and_the_rest_keep_their_order(lab):
    lab.write("""
        import pytest

        @pytest.mark.parametrize("n", range(40))
        def test_it(n, worker_id):
            with open(f"order-{worker_id}", "a") as order:
                order.write(f"{n} ")
    """)
    seconds = {n: {25: 500, 39: 900}.get(n, 1) for n in range(40)}
    assert lab.pytest("--npu-target=cpu", "-n0").status == 0
    journal = lab.path / "npu-report/results.jsonl"
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    for n, result in enumerate(line for line in lines if line["kind"] == "result"):
        result["duration"] = seconds[n]
    journal.write_text("".join(f"{json.dumps(line)}\n" for line in lines))

    assert lab.pytest("--npu-target=cpu", "-n", "2").status == 0
    orders = [list(map(int, path.read_text().split())) for path in lab.path.glob("order-gw*")]
    assert 39 in [order[0] for order in orders]
    assert all(order == sorted(order, key=lambda n: (-seconds[n], n)) for order in orders)

    refused = lab.pytest("--npu-target=cpu", "--npu-durations-from=missing")
    assert refused.status == 4
    assert "--npu-durations-from" in refused.output and "missing" in refused.output
    assert len(refused.run.results) == 40  # the last report is still there
