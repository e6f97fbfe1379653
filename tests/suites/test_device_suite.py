"""The device suite fails under planted faults."""

from fault_per_test import Catch, fault_tests


def of(part, *rows):
    return [Catch(fault, f"device_{part}::test_{test}", outcome, says) for fault, test, outcome, says in rows]


STORAGE = "destination's storage"
CATCHES = [
    *of(
        "copies",
        ("copy-offset", "copy[to_host-blocking]", "wrong-eager", STORAGE),
        ("cast-truncates", "cast[to_bfloat16-float32]", "wrong-eager", "the cast of"),
        ("copy-offset", "casting_copy[on_card-blocking]", "wrong-eager", STORAGE),
        ("copy-switches-card", "copy_between_cards[to_current-sliced]", "fail", "assert 1 == 0"),
        ("copy-into-neg", "copy_of_lazy_views[on_card-strided-plain_into_neg]", "wrong-eager", STORAGE),
        ("copy-from-conj", "copy_of_lazy_views[to_card-contiguous-conj_into_plain]", "wrong-eager", STORAGE),
        ("copy-from-conj", "use_of_lazy_views[conj-cpu]", "wrong-eager", "cpu of a conj view"),
        ("copy-from-zeros", "copy_of_zeros_without_storage[on_card]", "fail", "null pointer"),
        ("to-loses-strides", "move[to_card]", "fail", "strides is"),
        ("wrong-strides:clone", "permuted_tensor_keeps_its_strides[clone]", "fail", "(1, 12, 4)"),
        ("to-aliases", "to_copies_exactly_when_asked[dtype]", "fail", "storage_identity"),
        ("index-complex", "indexing[rows-complex64]", "unsupported", "DT_COMPLEX64"),
    ),
    *of(
        "memory",
        ("leak:empty", "a_tensor_counts_until_its_last_view_goes", "fail", "memory_allocated"),
        ("leak:empty", "empty_cache_gives_memory_back", "fail", "memory_reserved"),
        ("peak-not-reset", "the_peak_lasts_until_it_is_reset", "fail", "max_memory_allocated"),
        ("mem-info-needs-index", "mem_get_info[bare_string]", "fail", "specified index"),
        ("mem-info-needs-index", "mem_get_info[bare_device]", "fail", "specified index"),
        ("oom-untyped", "out_of_memory_leaves_the_card_usable", "fail", "RuntimeError: NPU out of memory"),
        ("oom-untyped", "memory_freed_after_running_out_can_be_used", "fail", "RuntimeError: NPU out of memory"),
        ("leak:tanh_backward", "backward_frees_what_forward_saved", "fail", "counts"),
    ),
    *of(
        "state",
        ("seed-ignored", "a_seed_repeats_its_numbers[randn]", "fail", "[first, second]"),
        ("rng-state-rewinds", "recomputation_draws_the_same_dropout_mask", "fail", "y.tolist()"),
        ("rng-state-rewinds", "a_restored_state_goes_on_where_it_was_taken[randn]", "fail", "== expected"),
        ("stream-stays", "a_stream_is_current_only_inside_its_block", "fail", "== before"),
        ("wrong-element:add", "work_stays_on_a_card_that_is_not_current", "fail", "[1, 2, 5, 10]"),
    ),
]

run, test_fault_is_caught = fault_tests(CATCHES)


def test_a_double_free_in_a_fresh_process_is_a_crash(lab):
    name = "test_workspaces_are_released_once"
    options = ("-n0", "--npu-target=sim", "--npu-level=standard", "--npu-sim-fault=double-free")
    run = lab.pytest(*options, "--pyargs", f"npu_suites.test_device_memory::{name}")
    assert run.outcomes == {name: "crash"}
    assert "never fired" not in run.output
