"""The jit suite fails under planted faults, and when nothing is scripted."""

from fault_per_test import Catch, fault_tests

CATCHES = [
    Catch(fault, f"jit::test_{test}", outcome, says)
    for fault, test, outcome, says in (
        ("script-does-nothing", "autodiff_subgraphs[chain]", "not-compiled", "transfer_to_npu"),
        ("script-does-nothing", "no_subgraph_without_gradients", "not-compiled", "unscripted"),
        ("script-does-nothing", "symbolic_gradients[side_by_side-float32]", "not-compiled", "unscripted"),
        ("wrong-element:tanh", "symbolic_gradients[chain-float32]", "wrong-eager", "output"),
        # Only TorchScript's formula for the gradient of tanh calls this, so the optimised plan has run.
        ("wrong-eager:neg", "symbolic_gradients[in_a_branch-float32]", "wrong-eager", "grad"),
        ("wrong-gradient", "default_executor[chain-float32]", "wrong-eager", "grad"),
        ("wrong-element:arange", "factories_follow_their_input", "wrong-eager", "arange"),
        ("factory-ignores-card", "factories_follow_their_input_to_another_card", "fail", "eye"),
        ("wrong-element:tanh", "saved_module[card]", "fail", "not close"),
    )
]

run, test_fault_is_caught = fault_tests(CATCHES)
