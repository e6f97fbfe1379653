"""Each fault of a collective fails the test of that collective, and no other. benchmarks/distributed.py has more."""

import itertools

import pytest
import torch

from npu_conformance.distributed import Collective, check_collective

CATCHES = {
    "wrong-rank:all_gather": ("test_call[2cards-all_gather]", "wrong-eager", "on rank 1, an output is wrong"),
    "dropped-chunk:all_reduce": ("test_call[2cards-all_reduce]", "wrong-eager", "15 of 60 elements differ"),
    "half-messages:reduce": ("test_call[2cards-reduce]", "wrong-eager", "the tolerance is"),
    "spoiled-input:reduce_scatter": ("test_call[2cards-reduce_scatter]", "wrong-eager", "an input was changed"),
    "overrun:scatter": ("test_offset[2cards-scatter]", "wrong-eager", "outside the tensor"),
    "dead-rank:broadcast": ("test_call[2cards-broadcast]", "crash", "rank 1 was killed by SIGSEGV"),
    "hung-rank:all_to_all": ("test_call[2cards-all_to_all]", "timeout", "rank 1 was in wait (threading.py"),
    "skipped-call:barrier": ("test_no_rank_leaves_a_barrier_before_all_have_entered[2cards]", "fail", ""),
}
HEALTHY = ["test_call[2cards-gather]", "test_call[2cards-send_recv]", "test_call[2cards-batch_isend_irecv]"]
UNDER_A_LIMIT = "test_not_contiguous[2cards-all_gather-inputs-strided]"


@pytest.fixture(scope="module")
def run(module_lab):
    names = [*(name for name, _, _ in CATCHES.values()), *HEALTHY, UNDER_A_LIMIT]
    tests = [f"npu_suites.test_distributed{'_groups' * ('barrier' in name)}::{name}" for name in names]
    options = ("--npu-target=sim", "--npu-level=standard", "--npu-max-reruns=0", "--npu-timeout=12")
    return module_lab.pytest(*options, *(f"--npu-sim-fault={fault}" for fault in CATCHES), "--pyargs", *tests)


@pytest.mark.parametrize("fault", CATCHES)
def test_the_fault_is_caught(run, fault):
    name, outcome, says = CATCHES[fault]
    assert (run.outcomes[name], says in run.results[name].message) == (outcome, True), run.results[name].message


def test_the_other_calls_pass_afterwards(run):
    assert [run.outcomes[name] for name in HEALTHY] == ["pass"] * len(HEALTHY)


def test_a_declared_limit_excuses_no_wrong_value(run):
    assert run.outcomes[UNDER_A_LIMIT] == "wrong-eager"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("op", "fold"), [("SUM", torch.add), ("PRODUCT", torch.mul)])
def test_the_tolerance_allows_any_order_and_no_missing_rank(op, fold, dtype):
    collective = Collective("all_reduce", op, dtype)
    terms = [collective.values(rank, 4, (2000,)) for rank in range(4)]
    expected = collective.reduced(terms)

    def share_inside(result):
        return ((result - expected.values).abs() <= expected.tolerance).double().mean()

    for a, b, c, d in itertools.permutations(terms):
        assert share_inside(fold(fold(fold(a, b), c), d)) == share_inside(fold(fold(a, b), fold(c, d))) == 1
        assert share_inside(fold(fold(a, b), c)) < 0.05


@pytest.mark.parametrize(
    ("collective", "says"),
    [
        (Collective("allreduce"), "Did you mean 'all_reduce'"),
        (Collective("all_reduce", "MEAN"), "unknown reduce operation"),
        (Collective("broadcast", "MAX"), "takes no reduce operation"),
        (Collective("gather", inputs="diagonal"), "unknown layout"),
        (Collective("all_reduce", inputs="offset"), "works in place"),
    ],
)
def test_a_wrong_description_is_refused(collective, says):
    with pytest.raises(ValueError, match=says):
        check_collective(None, collective)
