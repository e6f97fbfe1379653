"""The suites for rewrites, compiled training and the device's API fail under planted faults."""

from fault_per_test import Catch, fault_tests

WRONG = "wrong-compiled"
CATCHES = [
    Catch("wrong-compiled:sub", "rewrites::test_programs[reduction_and_broadcast-dynamic-ascendc]", WRONG, "x - a"),
    Catch("dropped-mutation", "compile::test_mutation_without_grad[slice_in_place-inference_mode-ascendc]", WRONG),
    Catch("wrong-compiled:sub", "compile::test_pattern_without_grad[mul_sub-bfloat16-inference_mode-ascendc]", WRONG),
    Catch("dropped-mutation", "compile_state::test_custom_operator_that_writes[transposed_input-ascendc]", WRONG),
    Catch("stale-scalar", "compile_training::test_rate_that_changes_at_each_step[as_operand-argument-ascendc]", WRONG),
    Catch("wrong-compiled:sigmoid", "compile_gradients::test_backward_passes[retained_graph-ascendc]", WRONG),
    Catch("dynamic-launch", "compile_sizes::test_shape_computed_from_sizes[steps-ascendc]", "error-compiled"),
    Catch("wrong-compiled:relu", "compile_options::test_inductor_option[no_reuse-ascendc]", WRONG, "a product"),
    Catch("wrong-compiled:mul", "compile_device::test_question_about_the_device[device_count-ascendc]", "fail", "=="),
    Catch("wrong-compiled:sum", "compile_device::test_tensors_of_a_card_that_is_not_current[ascendc]", WRONG),
    Catch("wrong-eager:sub", "compile_export::test_exported_program[stateful-saved]", "wrong-eager"),
    Catch("rng-state-rewinds", "api_random::test_fork_rng_restores_the_card", "fail"),
    Catch("seed-ignored", "api_random::test_torchs_own_seeding_reaches_every_card", "fail"),
]

run, test_fault_is_caught = fault_tests(CATCHES, "--npu-backend=ascendc")
