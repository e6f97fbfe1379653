"""The stopwatch, on a clock that the tests move."""

import subprocess
import sys
import types

import pytest
import torch

from npu_conformance.cases import Case
from npu_conformance.torch_internals.measuring import around_each_compile
from npu_conformance.utils import stopwatch
from npu_conformance.utils.stopwatch import STOPWATCH, host_work


@pytest.fixture
def spend(monkeypatch):
    spent = []
    monkeypatch.setattr(stopwatch, "_clock", lambda: sum(spent))
    monkeypatch.setattr(stopwatch, "_SCHEDULER_STATISTICS", "")
    STOPWATCH.start()
    yield spent.append
    STOPWATCH.stop()


def measured():
    STOPWATCH.stop()
    return STOPWATCH.seconds, STOPWATCH.warm_up


def test_work_on_the_host_is_left_out(spend):
    spend(1)
    with pytest.raises(KeyError), host_work, host_work:
        spend(10)
        raise KeyError
    spend(2)
    assert measured() == (3, 0)


def test_an_import_and_a_child_process_are_warm_up(spend, monkeypatch):
    with host_work:
        pass
    spend(1)
    monkeypatch.setitem(sys.modules, "imported_by_a_test", types.ModuleType("imported_by_a_test"))
    with host_work:
        pass
    spend(2)
    subprocess.run([sys.executable, "-S", "-c", "import time\nwhile time.process_time() < 0.05: pass"], check=True)
    with host_work:
        pass
    spend(4)
    assert measured() == (4, 3)


def test_waiting_for_a_core_is_left_out(spend, monkeypatch, tmp_path):
    monkeypatch.setattr(stopwatch, "_SCHEDULER_STATISTICS", tmp_path / "schedstat")
    (tmp_path / "schedstat").write_text("5 1000000000 1")
    STOPWATCH.start()
    spend(5)
    (tmp_path / "schedstat").write_text("9 4000000000 2")
    assert measured() == (2, 0)


def test_the_reference_is_left_out(spend, checker):
    checker.check([Case("neg", lambda x: spend(1) or -x, (torch.ones(3),), reference=lambda x: spend(100) or -x)])
    assert 1 <= sum(measured()) < 100


def test_compiling_is_left_out(spend):
    def backend(graph, inputs):
        spend(100)
        return lambda *args: spend(1) or graph(*args)

    compiled = torch.compile(lambda x: x + 1, backend=backend)
    with around_each_compile(STOPWATCH.pause, STOPWATCH.resume):
        compiled(torch.ones(3))
    assert sum(measured()) == 1
