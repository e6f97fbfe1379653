"""The graphs suite fails under planted faults. The simulator captures nothing, so the rest is in tests/contract."""

import pytest
from fault_per_test import Catch, assert_caught, each, run_under_faults

CATCHES = [
    Catch(fault, f"graphs::test_{test}", outcome, says)
    for fault, test, outcome, says in (
        ("stale-replay", "new_inputs_give_new_results[ascendc]", "wrong-compiled", "call 3"),
        ("stale-scalar", "a_changing_scalar_is_not_captured[ascendc]", "wrong-compiled", "call 4"),
        ("dropped-mutation", "an_input_that_is_written_to[ascendc]", "wrong-compiled", "args[0] after the call"),
        (None, "captures_once_and_then_replays[ascendc]", "skipped", "no graph capture"),
    )
]


@pytest.fixture(scope="module")
def run(module_lab):
    return run_under_faults(module_lab, CATCHES, "--npu-backend=ascendc")


@each(CATCHES)
def test_fault_is_caught(run, catch):
    assert_caught(run, catch)
