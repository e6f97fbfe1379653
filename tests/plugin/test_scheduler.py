"""The scheduler with the real recorder and journal, but with no process: the tests send the workers' messages."""

from collections import defaultdict

import pytest

from npu_conformance.targets import Survey
from npu_reports.outcomes import Outcome
from npu_reports.records import RunInfo
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.machines.card_slots import CardSlots
from pytest_npu.machines.machine import MachineInfo
from pytest_npu.machines.process_monitor import ExitInfo
from pytest_npu.machines.remote import MachineLost
from pytest_npu.machines.worker_group import Route, WorkerGroup
from pytest_npu.scheduling import messages
from pytest_npu.scheduling.scheduler import Scheduler
from pytest_npu.session import pytest_reports
from pytest_npu.session.recorder import ResultRecorder


def item(name, backend=None, cards=1, fresh=False, group=None, suite=None):
    return ItemInfo(name, name, name, backend, cards, fresh, 10, group, suite, None, None, False)


class Monitor:
    def __init__(self):
        self.statuses, self.lost = {}, False

    def worker_environment(self, name, cards, backend, workers):
        return {"backend": backend}

    def exited(self):
        if self.lost:
            raise MachineLost("no route")
        return list(self.statuses)

    def kill(self, name, hung):
        return ExitInfo(self.statuses.pop(name, -9))


class Cluster:
    """The scheduler's transport and clock. A node is the worker's name."""

    def __init__(self, config, tests, hosts, cards):
        self.tests, self.time = tests, 1.0
        self.started, self.sent, self.backends = {}, defaultdict(list), {}
        recorder = ResultRecorder(config, RunInfo({"target": "sim"}), None, {})
        self.store, self.run = recorder.store, recorder.store.run
        machines = [MachineInfo(host, "sim", "", Survey(), list(range(cards)), 1, True) for host in hosts]
        self.groups = [WorkerGroup(Route(each.name, None), Monitor(), each, CardSlots(1), cards) for each in machines]
        first_workers = [(group, card) for group in self.groups for card in range(cards)]
        self.scheduler = Scheduler(config, self, first_workers, recorder, lambda: self.time)
        self.scheduler.start()

    def start_worker(self, name, group, env, config):
        self.started[name], self.backends[name] = config, env["backend"]
        return name

    def send(self, node, message):
        self.sent[node].append(message)

    def forget(self, node, cause): ...
    def has_unread_events(self): ...
    def is_stopping(self): ...

    def collect(self, *nodes, faults=None):
        for node in nodes:
            self.scheduler.on_message(node, messages.CardsProbed(faults or {}))
            self.scheduler.on_message(node, messages.TestsCollected(self.tests))
            self.scheduler.add_node_collection(node, [test.id for test in self.tests])
            self.scheduler.schedule()

    def given(self, node):
        return [self.tests[each.index].id for each in self.sent[node] if isinstance(each, messages.RunTest)]

    def begin(self, node):
        self.scheduler.on_message(node, messages.TimerRestarted(10))

    def finish(self, node, outcome=Outcome.PASS):
        test = next(test for test in self.tests if test.id == self.given(node)[-1])
        self.begin(node)
        self.scheduler.on_message(node, messages.TeardownStarted("passed", False))
        self.scheduler.on_message(node, messages.TestFinished(test.result(outcome), None, False))

    def exit(self, node, status=0):
        self.groups[0].monitor.statuses[node] = status
        self.scheduler.remove_node(node)

    def wait(self, seconds):
        self.time += seconds
        self.scheduler.check_workers()

    @property
    def outcomes(self):
        return {test: result.outcome.value for test, result in self.run.results.items()}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    from _pytest.config import _prepareconfig

    made = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pytest_reports, "log", lambda *_: None)

    def make(*tests, hosts="h", cards=1, options=(), ramp=0):
        config = _prepareconfig(["--npu-target=sim", *options])
        config.option.ramp = ramp
        made.append(Cluster(config, [item(each) if isinstance(each, str) else each for each in tests], hosts, cards))
        return made[-1]

    yield make
    for each in made:
        each.store.folder.release()
        if each.store.journal:
            each.store.journal.close()


def test_a_slow_test_does_not_delay_the_others(cluster):
    run = cluster("slow", "b", "c", "d", cards=2)
    run.collect("gw0", "gw1")
    for _ in range(3):
        run.finish("gw1")
    assert (run.given("gw0"), run.given("gw1")) == (["slow"], ["b", "c", "d"])
    assert run.sent["gw1"][-1] == messages.Exit()


def test_a_crash_is_recorded_on_its_test_and_the_card_gets_a_new_worker(cluster):
    run = cluster("a", "b", "c", cards=2)
    run.collect("gw0", "gw1")
    run.begin("gw1")
    run.exit("gw1", -11)
    run.collect("gw2")
    assert (run.outcomes, run.run.results["b"].message) == ({"b": "crash"}, "the worker was killed by SIGSEGV")
    assert (run.started["gw2"].device.cards, run.given("gw2")) == ([1], ["c"])


def test_a_crash_in_teardown_returns_the_reserved_test(cluster):
    run = cluster("a", "b")
    run.collect("gw0")
    run.begin("gw0")
    run.scheduler.on_message("gw0", messages.TeardownStarted("it had passed", False))
    assert run.sent["gw0"][-1] == messages.NextTest(1)
    run.exit("gw0", -6)
    run.collect("gw1")
    assert (run.run.results["a"].message, run.given("gw1")) == ("the worker was killed by SIGABRT in teardown", ["b"])


def test_a_test_that_has_not_begun_is_not_blamed_until_three_workers_died(cluster):
    run = cluster("a")
    run.collect("gw0")
    run.exit("gw0", -11)
    for node in ("gw1", "gw2"):
        assert not run.run.problems
        run.scheduler.on_message(node, messages.CardsProbed({}))
        run.exit(node, -11)
    assert (run.outcomes, run.run.problems) == ({}, ["Each worker was killed by SIGSEGV before it could run a test."])
    assert run.scheduler.tests_finished


def test_the_timeout_counts_from_the_start_of_the_test(cluster):
    run = cluster("a")
    run.collect("gw0")
    run.wait(100)
    run.begin("gw0")
    run.wait(9)
    assert run.outcomes == {}
    run.wait(2)
    assert run.outcomes == {"a": "timeout"}


@pytest.mark.parametrize(("second", "final"), [(Outcome.PASS, "flaky"), (Outcome.FAIL, "fail")])
def test_a_failure_is_rerun_once_in_a_fresh_process(cluster, second, final):
    run = cluster("a", "b")
    run.collect("gw0")
    run.finish("gw0", Outcome.FAIL)
    assert (run.outcomes, run.sent["gw0"][-1], list(run.started)) == ({}, messages.Exit(), ["gw0"])
    run.exit("gw0")
    run.collect("gw1")
    run.finish("gw1", second)
    assert (run.outcomes, run.given("gw1")) == ({"a": final}, ["a", "b"])


def test_a_card_that_keeps_failing_its_probe_is_retired(cluster):
    run = cluster("a")
    for node in ("gw0", "gw1", "gw2"):
        run.collect(node, faults={0: "dead"})
        run.exit(node)
    assert run.run.problems == ["Card 0 kept failing its probe and was retired: dead"]
    assert (run.outcomes, len(run.started)) == ({"a": "not-run"}, 3)


@pytest.mark.parametrize(("outcome", "given"), [(Outcome.PASS, ["check", "a"]), (Outcome.ERROR_COMPILED, ["check"])])
def test_a_backends_tests_wait_for_its_preflight(cluster, outcome, given):
    run = cluster(item("a", "inductor"), item("check", "inductor", suite="preflight"), cards=2)
    run.collect("gw0", "gw1")
    assert run.sent["gw1"] == []
    run.finish("gw0", outcome)
    assert run.given("gw0") + run.given("gw1") == given
    assert run.outcomes.get("a") == (None if outcome is Outcome.PASS else "not-run")


def test_a_process_serves_one_backend(cluster):
    run = cluster(item("a", "ascendc"), item("b", "triton"), options=["--npu-backend=ascendc,triton"])
    run.collect("gw0")
    run.finish("gw0")
    run.exit("gw0")
    run.collect("gw1")
    assert [(run.backends[node], run.given(node)) for node in run.started] == [("ascendc", ["a"]), ("triton", ["b"])]


def test_a_test_of_two_cards_waits_until_both_are_free(cluster):
    run = cluster("a", item("pair", cards=2), item("too many", cards=3), cards=2)
    run.collect("gw0", "gw1")
    run.exit("gw1")
    run.finish("gw0")
    assert list(run.started) == ["gw0", "gw1"]
    run.exit("gw0")
    run.collect("gw2")
    assert (run.started["gw2"].device.cards, run.given("gw2"), run.outcomes["too many"]) == (
        [0, 1],
        ["pair"],
        "skipped",
    )


def test_a_group_stays_on_one_worker(cluster):
    run = cluster(item("a1", group="a"), item("a2", group="a"), item("b1", group="b"), cards=2)
    run.collect("gw0", "gw1")
    run.finish("gw1")
    run.finish("gw0")
    assert (run.given("gw0"), run.given("gw1")) == (["a1", "a2"], ["b1"])


def test_the_test_of_a_lost_host_goes_to_another(cluster):
    run = cluster("a", "b", hosts="gh")
    run.collect("gw0", "gw1")
    run.begin("gw1")
    run.groups[1].monitor.lost = True
    run.wait(1)
    run.finish("gw0")
    assert (run.run.problems, run.given("gw0")) == (["The host h was lost: no route"], ["a", "b"])


def test_workers_that_collect_other_tests_stop_the_run(cluster):
    run = cluster("a", "b", cards=2)
    run.collect("gw0")
    run.scheduler.add_node_collection("gw1", ["a", "c"])
    assert "only one of them has b, c" in run.run.problems[0]


def test_ramp_spreads_the_first_workers(cluster):
    assert [config.start_delay for config in cluster("a", cards=4, ramp=8).started.values()] == [0, 2, 4, 6]


def test_two_workers_of_several_cards_never_share_one():
    slots, cards = CardSlots(per_card=2), [0, 1, 2]
    slots.take(pair := slots.find(cards, 2))
    assert slots.find(cards, 2) is None
    assert slots.find(pair, 1) == [0]
    slots.release(pair)
    assert slots.find(cards, 3) == cards
