"""The exported strategies, the search over them, and the snapshots that judge a round trip."""

import math

import pytest
import torch
from hypothesis import strategies as st

from npu_conformance import strategies
from npu_conformance.check.property_search import Search
from npu_conformance.check.round_trip import require_same, snapshot
from npu_conformance.errors import CheckFailed
from npu_conformance.strategies import Dense
from npu_conformance.targets.cpu import CpuTarget
from npu_reports.outcomes import Outcome

RECIPES = [
    "tensors",
    "views",
    "shared_views",
    "remade_tensors",
    "parameters",
    "modules",
    "state_dicts",
    "containers",
    "records",
    "checkpoints",
]


def search(seed=0, examples=100):
    return Search(CpuTarget(), seed, examples)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_builds_the_same_object_again_from_its_printed_form(name):
    for recipe in search(examples=8).draw(getattr(strategies, name)()):
        again = eval(repr(recipe), {"torch": torch, **vars(strategies)})
        assert snapshot(again.build("cpu")) == snapshot(recipe.build("cpu"))


def test_views_reach_every_unusual_kind_of_tensor():
    tensors = [recipe.build("cpu") for recipe in search(examples=200).draw(strategies.views())]
    kinds = {
        "0-d": lambda tensor: tensor.dim() == 0,
        "empty": lambda tensor: tensor.numel() == 0,
        "offset": lambda tensor: tensor.storage_offset() > 0,
        "strided": lambda tensor: not tensor.is_contiguous(),
        "expanded": lambda tensor: 0 in tensor.stride(),
        "nan": lambda tensor: tensor.isnan().any(),
    }
    assert [kind for kind, holds in kinds.items() if not any(map(holds, tensors))] == []
    assert {tensor.dtype for tensor in tensors} == set(strategies.DTYPES)


def test_the_seed_alone_decides_the_examples():
    first, again, other = (search(seed, 10).draw(strategies.views()) for seed in (1, 1, 2))
    assert first == again != other


def test_a_failure_shrinks_to_the_simplest_example():
    def is_small(recipe):
        assert math.prod(recipe.shape) < 3

    with pytest.raises(CheckFailed) as failure:
        search().for_all(strategies.tensors(), is_small)
    assert f"example: {Dense((3,))!r}" in str(failure.value)


def test_a_wrong_value_is_not_hidden_by_a_commoner_failure():
    def check(number):
        raise CheckFailed(Outcome.WRONG_EAGER if number == 7 else Outcome.FAIL, f"with {number}")

    with pytest.raises(CheckFailed, match="with 7") as failure:
        search(examples=5).for_all(st.integers(0, 3), check, always=[0, 7])
    assert failure.value.outcome is Outcome.WRONG_EAGER


@pytest.mark.parametrize(
    ("change", "outcome", "message"),
    [
        (lambda base: [base + 0.0, base[1]], Outcome.WRONG_EAGER, "element 0 is 0.0, not -0.0"),
        (lambda base: [base.half(), base[1]], Outcome.WRONG_EAGER, "dtype is float16"),
        (lambda base: [base], Outcome.WRONG_EAGER, "it[1] is missing"),
        (lambda base: (base, base[1]), Outcome.FAIL, "type is tuple"),
        (lambda base: [base, base.clone()[1]], Outcome.FAIL, "storage first used by"),
        (lambda base: [base.t().contiguous().t(), base[1]], Outcome.FAIL, "strides is [1, 2]"),
        (lambda base: [base.detach().requires_grad_(), base[1]], Outcome.FAIL, "requires_grad is True"),
    ],
)
def test_a_snapshot_notices(change, outcome, message):
    base = torch.tensor([[-0.0, 1.0], [math.nan, 3.0]])
    with pytest.raises(CheckFailed) as failure:
        require_same(snapshot(change(base)), snapshot([base, base[1]]), "the copy")
    assert failure.value.outcome is outcome
    assert message in failure.value.summary
