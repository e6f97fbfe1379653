"""Where several answers are right, another right one passes and a wrong one does not."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F

from npu_conformance.errors import CheckFailed
from npu_conformance.operators import all_operators
from npu_conformance.operators.families.values import with_other_values
from npu_conformance.operators.rules import NOT_COMPILED, RULES

TIED = torch.tensor([[1.0, 3.0, 3.0, 1.0, 2.0]])
SQUARE = torch.tensor([[2.0, 1.0, 0.5], [1.0, 3.0, 1.0], [0.5, 1.0, 5.0]])


def operator(name):
    return next(each for each in all_operators() if each.name == name)


def mirrored(function):
    def from_the_other_end(x, *args, **kwargs):
        values, indices = function(x.flip(-1), *args, **kwargs)
        return values, x.shape[-1] - 1 - indices

    return from_the_other_end


def first_index(function):
    return lambda *args, **kwargs: (function(*args, **kwargs)[0], function(*args, **kwargs)[1] * 0)


def scaled(function, *factors):
    return lambda *args, **kwargs: [
        part * factor for part, factor in zip(function(*args, **kwargs), factors, strict=True)
    ]


def pool(x):
    return F.max_pool1d(x, 5, return_indices=True)


@pytest.mark.parametrize(
    ("name", "args", "also_right", "wrong"),
    [
        ("sort", (TIED,), mirrored(torch.sort), first_index(torch.sort)),
        ("topk", (TIED, 2), mirrored(torch.topk), lambda x, k: (x.topk(k)[0], torch.tensor([[1, 1]]))),
        ("kthvalue", (TIED, 5), mirrored(torch.kthvalue), first_index(torch.kthvalue)),
        ("mode", (TIED[:, 1:],), mirrored(torch.mode), scaled(torch.mode, 1, 9)),
        (
            "cummax",
            (TIED, 1),
            lambda x, d: (x.cummax(d)[0], torch.tensor([[0, 1, 1, 1, 1]])),
            first_index(torch.cummax),
        ),
        ("nn.functional.max_pool1d", (TIED,), mirrored(pool), first_index(pool)),
        ("linalg.qr", (SQUARE,), scaled(torch.linalg.qr, -1, -1), scaled(torch.linalg.qr, -1, 1)),
        ("linalg.svd", (SQUARE,), scaled(torch.linalg.svd, -1, 1, -1), scaled(torch.linalg.svd, 2, 1, 0.5)),
        ("svd", (SQUARE,), scaled(torch.svd, -1, 1, -1), scaled(torch.svd, -1, 1, 1)),
        ("linalg.eigh", (SQUARE,), scaled(torch.linalg.eigh, 1, -1), scaled(torch.linalg.eigh, 1, 2)),
        ("linalg.eig", (SQUARE,), scaled(torch.linalg.eig, 1, -1), scaled(torch.linalg.eig, -1, 1)),
        ("linalg.eigvals", (SQUARE,), lambda x: torch.linalg.eigvals(x).flip(0), lambda x: -torch.linalg.eigvals(x)),
        ("empty_like", (TIED,), torch.ones_like, lambda x: torch.ones(2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_right_answer(checker, name, args, also_right, wrong):
    case = operator(name).case(name, *args)
    reference = pool if "pool" in name else case.function
    checker.check([dataclasses.replace(case, function=also_right, reference=reference)])
    with pytest.raises(CheckFailed, match="wrong-eager"):
        checker.check([dataclasses.replace(case, function=wrong, reference=reference)])


def test_each_rule_names_an_operator_and_gives_a_reason():
    assert {*RULES, *NOT_COMPILED} - {each.name for each in all_operators()} <= {"qr"}  # which torch 2.14 has dropped
    assert all(rule.reason for rule in RULES.values())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_of_a_choice_are_checked_without_ties(dtype):
    cases = operator("sort").cases(dtype, limit=8, gradients=True)
    assert len(cases) > 4
    assert all(case.args[0].unique().numel() == case.args[0].numel() for case in cases)


def test_samples_follow_the_seed_and_keep_the_largest():
    def drawn(seed, limit):
        torch.manual_seed(seed)
        return operator("add").cases(torch.float32, limit)

    assert max(case.args[0].numel() for case in drawn(0, 3)) == max(case.args[0].numel() for case in drawn(0, None))
    assert torch.equal(drawn(0, 3)[-1].args[0], drawn(0, 3)[-1].args[0])
    first, other = zip(*with_other_values(drawn(0, 3), drawn(1, 3)), strict=True)
    assert [case.args[0].shape for case in first] == [case.args[0].shape for case in other]
    assert not torch.equal(first[0].args[0], other[0].args[0])
