"""Runs chosen tests of the shipped suites in one process, each under a simulator fault of its own.

This is both the helper that starts such a run and the plugin that the run loads.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

_VARIABLE = "FAULT_PER_TEST"


class Catch(NamedTuple):
    fault: str | None
    test: str  # as in "jit::test_name[id]", for test_jit.py
    outcome: str
    says: str = ""

    @property
    def name(self):
        return self.test.partition("::")[2]


def fault_tests(catches, *options):
    """For a module to assign: a fixture with one run of all these tests, and a test that each ends as it should."""

    @pytest.fixture(scope="module")
    def run(module_lab):
        return _run_under_faults(module_lab, catches, options)

    @pytest.mark.parametrize("catch", catches, ids=lambda catch: f"{catch.fault}-{catch.name}")
    def test_fault_is_caught(run, catch):
        result = run.results[catch.name]
        assert result.outcome.value == catch.outcome, result.details
        assert catch.says in f"{result.message}\n{result.details}"
        assert "never fired" not in result.details

    return run, test_fault_is_caught


def _run_under_faults(lab, catches, options):
    faults = {catch.name: catch.fault for catch in catches}
    assert len(faults) == len(catches), "a test runs once, so it can meet only one fault"
    tests = [f"npu_suites.test_{catch.test}" for catch in catches]
    options = ("-p", __name__, "-n0", "--npu-target=sim", "--npu-level=standard", *options)
    # The inherited path may be what selects this checkout, and not an installed copy.
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    return lab.pytest(*options, "--pyargs", *tests, env={_VARIABLE: json.dumps(faults), "PYTHONPATH": path})


@pytest.fixture(autouse=True)
def fault_of_this_test(request, npu_device):
    import torch

    from npu_sim.faults import planted

    if fault := json.loads(os.environ[_VARIABLE]).get(request.node.name):
        with planted(fault), torch.npu.device(npu_device), torch.npu.current_stream():  # a fault may change those
            yield
    else:
        yield
