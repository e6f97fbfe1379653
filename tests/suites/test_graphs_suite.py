"""The graphs suite fails under planted faults. The simulator captures nothing, so the rest is in tests/contract."""

from fault_per_test import Catch, fault_tests

CATCHES = [
    Catch(fault, f"graphs::test_{test}", outcome, says)
    for fault, test, outcome, says in (
        ("stale-replay", "new_inputs_give_new_results[ascendc]", "wrong-compiled", "call 3"),
        ("stale-scalar", "a_changing_scalar_is_not_captured[ascendc]", "wrong-compiled", "call 4"),
        ("dropped-mutation", "an_input_that_is_written_to[ascendc]", "wrong-compiled", "args[0] after the call"),
        (None, "captures_once_and_then_replays[ascendc]", "skipped", "no graph capture"),
    )
]

run, test_fault_is_caught = fault_tests(CATCHES, "--npu-backend=ascendc")
