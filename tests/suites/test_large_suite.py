"""The large suite fails under planted faults, and what does not fit the card is skipped."""

from fault_per_test import Catch, fault_tests

CATCHES = [
    Catch(fault, f"large_{'pooling' if 'pooling' in test else 'indices'}::test_{test}", outcome, says)
    for fault, test, outcome, says in (
        ("launch-limit", "adaptive_pooling[avg-narrow_tall_result-nhwc-forward]", "wrong-eager", "65535"),
        ("launch-limit-backward", "adaptive_pooling[avg-narrow_tall_source-nhwc-backward]", "wrong-eager", "65535"),
        (
            "wrong-element:adaptive_max_pool2d",
            "adaptive_pooling[max-narrow_tall_result-contiguous-forward]",
            "wrong-eager",
            "at (0, 1, 131072, 1)",
        ),
        ("wrong-element:gather", "indexing[modest]", "wrong-eager", "gather is"),
        ("wrong-element:_index_put_impl_", "assigning_by_index[modest]", "wrong-eager", "element 1050623"),
        ("wrong-element:argmax", "reducing[modest]", "wrong-eager", "argmax is"),
        ("wrong-element:add", "elementwise[modest]", "wrong-eager", "element 1050623 of the sum"),
        ("copy-offset", "casting[modest]", "wrong-eager", "of the cast"),
        ("load-legacy-on-host", "saving[legacy-modest]", "fail", "cpu"),
        ("load-int32", "saving_a_side_or_a_stride_past_int32[side]", "fail", "IndexError"),
        ("load-int32", "saving_a_side_or_a_stride_past_int32[stride]", "fail", "IndexError"),
        (None, "reducing[past_int32]", "skipped", ""),
    )
]

run, test_fault_is_caught = fault_tests(CATCHES, "--npu-level=full", "--npu-sim-memory=1GB")
