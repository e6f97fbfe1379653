"""A jump or a deep network widens only the tolerance that it must, so a grossly wrong result still fails."""

import dataclasses

import pytest
import torch
from sensitive_programs import MAKERS, deep_relu, experts, made, quantised, transformer

from npu_conformance.cases import Case
from npu_conformance.check.compare import Compare
from npu_conformance.oracle.judge import Oracle
from npu_conformance.oracle.reference import CpuReference
from npu_conformance.oracle.rounding_model import RoundingModel
from npu_conformance.torch_internals.eager import EagerDispatchMode

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def oracle_of(function, inputs):
    return Oracle(CpuReference(Case("it", function, tuple(inputs)), "cpu"), torch.device("cpu"), "default", frozenset())


def is_wrong(oracle, key, values):
    right = oracle.cpu_ref.result
    return bool(oracle.judge(dataclasses.replace(right, values={**right.values, key: values})).mismatches)


@pytest.mark.parametrize(
    ("maker", "dtype"),
    [
        (maker, dtype)
        for maker in MAKERS
        for dtype in ([torch.bfloat16] if maker in (deep_relu, transformer) else FLOATS)
    ],
)
def test_zeros_and_negation_fail(maker, dtype):
    oracle = oracle_of(*made(maker, dtype))
    returned = [(key, values) for key, values in oracle.cpu_ref.result.values.items() if not key.is_input]
    for key, values in returned[:4]:  # the first gradients have passed through the most layers
        assert is_wrong(oracle, key, values * 0), key
        assert is_wrong(oracle, key, -values), key


@pytest.mark.parametrize("maker", MAKERS)
def test_a_compiler_that_rounds_in_other_places_is_healthy(checker, maker):
    checker.backend = "inductor"
    function, inputs = made(maker, torch.bfloat16)
    Compare(checker)(function, *inputs)
    assert checker.evidence.kernels


def test_only_a_row_near_a_tie_may_choose_the_other_expert():
    function, (x, gate, weights) = made(experts, torch.bfloat16)
    oracle = oracle_of(function, (x, gate, weights))
    [(key, right)] = [each for each in oracle.cpu_ref.result.values.items() if not each[0].is_input]
    scores, chosen = (x.double() @ gate.double()).topk(2)
    by_margin = (scores[:, 0] - scores[:, 1]).argsort()

    def with_row(row, values):
        return right.index_put((row,), values)

    nearest, usual = by_margin[0], by_margin[len(x) // 2]
    assert not is_wrong(oracle, key, with_row(nearest, x[nearest] @ weights[chosen[nearest, 1]]))
    assert is_wrong(oracle, key, with_row(usual, x[usual] @ weights[chosen[usual, 1]]))
    assert is_wrong(oracle, key, with_row(usual, right[usual] * 1.1))


def test_an_integer_may_round_either_way_only_near_a_half(verdict):
    function, [x] = made(quantised, torch.float32)

    def with_offset(offset):
        def quantise(x):
            top = x.abs().amax(-1, keepdim=True)
            return (x * (127 / top) + offset).round().to(torch.int8), top / 127

        return quantise

    x[:, 0], x[:, 1:100] = 6.1, (torch.arange(99) + 0.5) * 6.1 / 127
    assert not torch.equal(with_offset(0)(x)[0], function(x)[0])
    assert verdict(with_offset(0), function, x) == "pass"
    assert verdict(with_offset(0.01), function, x) == "wrong-eager"


def test_a_gradient_of_half_its_size_fails_although_each_element_is_inside_its_bound():
    oracle = oracle_of(*made(deep_relu, torch.bfloat16))
    key, right = next(each for each in oracle.cpu_ref.result.values.items() if each[0].is_gradient)
    assert is_wrong(oracle, key, right / 2)


def test_a_result_that_rounding_destroys_is_inconclusive(verdict):
    def chaotic(x):
        for _ in range(40):
            x = (3 * x).sin()
        return x

    x = torch.randn(256)
    assert verdict(chaotic, chaotic, x.bfloat16()) == "inconclusive"
    assert "but so is a result of zeros" in str(verdict.failure)
    assert verdict(lambda x: chaotic(x) + 100, chaotic, x.bfloat16()) == "wrong-eager"


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("zero", [lambda x: x * 0, lambda x: (x - x.mean(-1, keepdim=True)).sum(-1)])
def test_a_result_whose_right_value_is_zero_is_not(verdict, zero, dtype):
    assert verdict(zero, zero, torch.randn(64, 32).to(dtype)) == "pass"


def test_no_step_of_the_rounding_model_is_much_larger_than_its_operator():
    class Sizes(EagerDispatchMode):
        largest = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            self.largest = max(self.largest, result.numel())
            return result

    with Sizes() as sizes, RoundingModel(2.0**-40, 0):
        torch.randn(4000, dtype=torch.float64).cumsum(0)
    assert sizes.largest == 4000
