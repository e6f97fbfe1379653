"""The compile suite fails under planted faults."""

from fault_per_test import Catch, fault_tests

CATCHES = [
    Catch(fault, f"{test}ascendc]", outcome, says)
    for fault, test, outcome, says in (
        ("wrong-compiled:sub", "compile::test_pattern[mul_sub-float32-", "wrong-compiled", "outside the bound"),
        ("fallback-strides", "compile::test_pattern[around_strided_fallback-float32-", "wrong-compiled", "output"),
        ("recompiles", "compile::test_dynamic_shapes_compile_once[", "fail", "4 <= 1"),
        ("dynamic-launch", "compile::test_sizes_as_values[", "error-compiled", "TypeError"),
        ("stale-scalar", "compile::test_changing_scalar[float-", "wrong-compiled", "call 3"),
        ("stale-scalar", "compile::test_a_dynamic_integer_compiles_once[", "wrong-compiled", "call 2"),
        ("dropped-mutation", "compile::test_mutation[slice_in_place-", "wrong-compiled", "args[0] after the call"),
        ("gelu-formula", "compile_switches::test_gelu_keeps_its_formula[as_set-", "fail", "tanh"),
        ("cached-constants", "compile_cache::test_hit_in_the_same_process[created_on_device-", "fail", "cpu"),
        # With the constant created on the host, that is where it belongs. It must not pass for a leak either.
        (None, "compile_cache::test_hit_in_the_same_process[moved_to_device-", "pass", ""),
    )
]

run, test_fault_is_caught = fault_tests(CATCHES, "--npu-backend=ascendc")
