"""--npu-budget: which tests it chooses, and that its report cannot be taken for a whole one."""

import pytest

from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from pytest_npu.collection.item_info import ItemInfo
from pytest_npu.scheduling.budget import Budget
from pytest_npu.scheduling.durations import Durations


def item(function, operator=None, dtype=None, backend=None, weight=1, file="f"):
    name = f"{file}.py::{function}[{'-'.join(filter(None, (operator, dtype, backend)))}]"
    return ItemInfo(name, name, name, backend, 1, False, 10, None, None, operator, dtype, False, weight)


def chosen(tests, seconds, earlier=(), slowness=lambda test: 1):
    """The tests that one worker starts, if each takes `slowness` times its estimate."""
    durations = Durations({result.id: result for result in earlier})
    budget, results, elapsed, started = Budget(seconds, 1, tests, durations), {}, 0, []
    while batch := budget.next_batch(elapsed, results):
        for test in batch:
            if elapsed < seconds:
                results[test.id] = Result(test.id, Outcome.PASS, durations.expected(test) * slowness(test))
                elapsed += results[test.id].duration
                started.append(test)
    return started


def test_every_operator_kind_and_dtype_comes_before_any_repeat():
    operators, functions, dtypes = [f"op{n}" for n in range(30)], list("abcde"), ["f32", "f16", "i8"]
    tests = [item(function, operator, dtype) for function in functions for operator in operators for dtype in dtypes]
    first = chosen(tests, 4.5)
    assert len(first) <= len(tests) // 10
    assert {test.operator for test in first} == set(operators)
    assert len({(test.id.partition("[")[0], test.dtype) for test in first}) == len(functions) * len(dtypes)


def test_an_earlier_failure_comes_first_even_if_it_is_slow_and_a_weight_comes_next():
    tests = [*(item("a", f"op{n}") for n in range(50)), item("a", "common", weight=4), item("a", "broken")]
    first = chosen(tests, 10, [Result(tests[-1].id, Outcome.WRONG_EAGER, 3)])
    assert [test.operator for test in first[:2]] == ["broken", "common"]


def test_a_test_that_cannot_end_in_time_is_not_started():
    slow, quick = item("a", "slow"), item("a", "quick")
    assert chosen([slow, quick], 10, [Result(slow.id, Outcome.PASS, 11)]) == [quick]


@pytest.mark.parametrize("factor", [1, 10])
def test_eager_mode_and_the_backend_share_the_time_however_slow_a_compile_is(factor):
    tests = [item(f"f{n % 10}", f"op{n // 10}", "f32", backend) for n in range(5000) for backend in (None, "ascendc")]
    started = chosen(tests, 600, slowness=lambda test: factor if test.backend else 1)
    assert 0.45 < sum(2 * factor for test in started if test.backend) / 600 < 0.55


def test_a_small_file_gets_time_beside_many_operators():
    operators = [item("a", f"op{n}", "f32", weight=4, file="ops") for n in range(1600)]
    started = chosen([*operators, *(item(f"b{n}", file="api") for n in range(100))], 20)
    assert 0.15 < sum(test.id.startswith("api") for test in started) / len(started) < 0.25


SOURCE = """
    import os, time, pytest

    @pytest.mark.parametrize("number", range(200))
    def test_waits(number):
        time.sleep(float(os.environ.get("WAIT", 0)))
        assert number != 137
"""
CPU = ("--npu-target=cpu", "--npu-backend=none")


def test_the_smoke_level_comes_before_the_rest_of_its_file(lab):
    lab.write("""
        import time, pytest

        standard = [pytest.param(number, marks=pytest.mark.npu_level("standard")) for number in range(300)]

        @pytest.mark.parametrize("number", [*standard, "smoke"])
        def test_waits(number):
            time.sleep(1)
    """)
    done = lab.pytest(*CPU, "--npu-level=standard", "--npu-budget=20s")
    ran = [name for name, outcome in done.outcomes.items() if outcome == "pass"]
    assert "test_waits[smoke]" in ran and len(ran) < 21


def test_a_partial_run_says_so_everywhere_and_can_be_completed(lab):
    lab.write(SOURCE)
    whole = lab.pytest(*CPU)
    done = lab.pytest(*CPU, "--npu-budget=20s", env={"WAIT": "0.5"})
    left_out = [result for result in done.results.values() if result.is_left_out]
    assert (len(done.results), done.outcomes["test_waits[137]"], done.status) == (200, "fail", 1)
    assert 150 < len(left_out) < 200
    assert f"PARTIAL: {len(left_out)} left out" in done.last_line
    assert f"--npu-budget left out {len(left_out)} of 200 tests" in (done.report / "index.html").read_text()
    assert "PARTIAL" in done.junit.get("name")
    assert (done.report / "whole/results.jsonl").exists()
    resumed = lab.pytest(*CPU, "--npu-resume")
    assert (resumed.outcomes, "PARTIAL" in resumed.output) == (whole.outcomes, False)


@pytest.mark.parametrize(("arguments", "status"), [(["--npu-budget=0.001s"], 1), (["--npu-budget=1h", "-n0"], 4)])
def test_a_budget_that_lets_nothing_run_is_not_green(lab, arguments, status):
    lab.write("def test_it(): ...")
    assert lab.pytest(*CPU, *arguments).status == status


def test_a_budget_that_holds_everything_gives_a_whole_run(lab):
    lab.write("""
        import pytest
        def test_plain(): ...
        @pytest.mark.npu_cards(2)
        def test_two(npu_devices): assert len(npu_devices) == 2
        @pytest.mark.npu_fresh_process
        def test_fresh(): ...
    """)
    done = lab.pytest("--npu-target=sim", "--npu-backend=none", "--npu-budget=1h 30min", "-n2")
    assert (done.status, list(done.outcomes.values()), "PARTIAL" in done.output) == (0, ["pass"] * 3, False)
