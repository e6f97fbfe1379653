"""The wheel's own ProcessGroupHCCL on the emulator, and torch_npu's decorator for tests of several cards."""

import pytest

ON_FOUR_CARDS = {
    "test_call[4cards-all_gather]": "pass",
    "test_call[4cards-all_to_all_single_uneven]": "pass",
    "test_subgroup[4cards-reduce_scatter_uneven]": "pass",
    "test_subgroup[4cards-batch_isend_irecv]": "pass",
    "test_reduction[4cards-all_reduce-PRODUCT-bfloat16]": "skipped",  # an error in the task queue, so new ranks follow
    "test_bitwise_reduction[4cards-all_reduce-BOR-int32]": "skipped",
    "test_scaled_sum[4cards-all_reduce-PREMUL_SUM_tensor-float32]": "expected",
    "test_scaled_sum_leaves_its_input[4cards-reduce_scatter_tensor]": "expected",
    "test_private_format[4cards-scatter-outputs-FRACTAL_NZ]": "expected",
    "test_peer_named_by_its_rank_in_the_group[4cards-gather]": "expected",
}
OWN = """
import pytest, torch, torch.distributed as dist
from torch_npu.testing.common_distributed import skipIfUnsupportMultiNPU

class TestTheirs:
    @skipIfUnsupportMultiNPU(4)
    def test_cards(self):
        assert torch.npu.device_count() == 4

    @skipIfUnsupportMultiNPU(8)
    def test_too_many(self): ...

def disagree(rank):
    dist.all_reduce(torch.ones(2 + rank.index).npu())

def gap(rank):
    torch.bincount(torch.ones(2, dtype=torch.long).npu())

@pytest.mark.npu_cards(4)
@pytest.mark.parametrize("function", [disagree, gap])
def test_own(npu_ranks, function):
    npu_ranks(function)
"""


@pytest.fixture(scope="module")
def run(module_lab):
    module_lab.write(OWN)
    options = ("--npu-target=emulator", "--npu-sim-cards=4", "--npu-level=standard", "--npu-max-reruns=0", "-n1")
    tests = [f"npu_suites.test_distributed::{name}" for name in ON_FOUR_CARDS]
    return module_lab.pytest(*options, "--pyargs", *tests, "./test_it.py")


def test_the_suite_finds_the_known_defects(run):
    assert {name: run.outcomes[name] for name in ON_FOUR_CARDS} == ON_FOUR_CARDS
    assert (
        "HCCL has no product of bfloat16" in run.results["test_reduction[4cards-all_reduce-PRODUCT-bfloat16]"].message
    )


def test_ranks_that_disagree_fail(run):
    result = run.results["test_own[disagree]"]
    assert result.outcome.fails_run and "the ranks disagree" in result.details + result.output


def test_a_gap_on_a_rank_skips_the_test(run):
    assert run.results["test_own[gap]"].message.startswith("the emulator cannot run a wrapper")


def test_the_wheels_own_tests_get_their_cards(run):
    assert run.outcomes["TestTheirs::test_cards"] == "pass"
    assert run.results["TestTheirs::test_too_many"].message == "needs 8 cards, and this run has 4"
