"""Each kind of fault is seen, and each kind of healthy difference is not."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from npu_conformance.cases import Case, call_module
from npu_conformance.oracle.reference import CpuReference
from npu_conformance.oracle.rounding_model import RoundingModel

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def with_element(values, index, value):
    values = values.clone()
    values.view(-1)[index] = value
    return values


def sequential_sum(x, accumulator=torch.float32):
    total = torch.zeros(x.shape[:-1], dtype=accumulator)
    for column in x.unbind(-1):
        total = total + column.to(accumulator)
    return total.to(x.dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_one_wrong_element_in_100_000(verdict, dtype):
    x = torch.randn(100_000).to(dtype)
    assert verdict(lambda x: with_element(x.tanh(), 77_777, 3), torch.tanh, x) == "wrong-eager"
    assert "1 of 100000 elements" in str(verdict.failure)
    assert "worst element [77777]" in str(verdict.failure)


def test_relative_error_in_small_elements_beside_large_ones(verdict):
    x = torch.linspace(-20, 20, 400)
    assert verdict(lambda x: x.exp() * torch.where(x < -15, 1.0003, 1), torch.exp, x) == "imprecise"


def test_error_beyond_ascends_mixed_standard_is_wrong_and_inside_it_imprecise(verdict, checker):
    x = torch.rand(256) + 1
    assert verdict(lambda x: x.sqrt() * 1.001, torch.sqrt, x) == "wrong-eager"
    assert verdict(lambda x: x.sqrt() * 1.00005, torch.sqrt, x) == "imprecise"
    checker.precision = "mixed"
    assert verdict(lambda x: x.sqrt() * 1.00005, torch.sqrt, x) == "pass"
    assert verdict(lambda x: x.sqrt() * 1.001, torch.sqrt, x) == "wrong-eager"


def test_bias_inside_the_bound_of_every_element(verdict):
    x = (torch.rand(4096) * 0.01 + 1.02).half()
    assert verdict(lambda x: x.sqrt() + 2 * 2**-10, torch.sqrt, x) != "pass"
    assert "mean error" in str(verdict.failure)


@pytest.mark.parametrize(("level", "expected"), [("l0", "pass"), ("l1", "imprecise"), ("l2", "imprecise")])
def test_commercial_levels_limit_the_ratio_to_the_cpus_error(verdict, checker, level, expected):
    checker.precision = level
    x = with_element(torch.rand(4096) + 1, 0, 1)

    def one_element_off_by_four_places(x):
        return with_element(x.sqrt(), 0, x[0].sqrt() + 4 * 2**-23)

    assert verdict(one_element_off_by_four_places, torch.sqrt, x) == expected
    assert verdict(lambda x: x.sqrt() * 1.00005, torch.sqrt, x) == "imprecise"
    assert verdict(lambda x: x.double().sqrt().float(), torch.sqrt, x) == "pass"


@pytest.mark.parametrize("level", ["l0", "l1", "l2"])
def test_commercial_levels_do_not_pass_any_value_for_a_zero(verdict, checker, level):
    checker.precision = level
    x = with_element(torch.rand(64) + 1, 0, 0)
    assert verdict(lambda x: with_element(x.sqrt(), 0, 1e9), torch.sqrt, x) == "wrong-eager"


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
def test_sum_in_another_order_is_healthy(verdict, dtype, draw):
    assert verdict(sequential_sum, lambda x: x.sum(-1), draw(500, 2048).to(dtype)) == "pass"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
def test_narrow_accumulator_is_not(verdict, dtype, draw):
    assert verdict(lambda x: sequential_sum(x, dtype), lambda x: x.sum(-1), draw(16, 2048).to(dtype)) == "wrong-eager"


def test_matmul_in_another_order_is_healthy(verdict):
    def term_by_term(a, b):
        return sequential_sum(a[:, None, :] * b.T[None, :, :])

    assert verdict(term_by_term, torch.mm, torch.randn(64, 1024), torch.randn(1024, 64)) == "pass"


def test_ten_bit_operands_are_allowed_only_where_the_target_has_them_on(verdict, checker, monkeypatch):
    def hf32(a, b):
        return a.half().float() @ b.half().float()

    a, b = torch.randn(2, 64, 64)
    assert verdict(hf32, torch.mm, a, b) == "wrong-eager"
    monkeypatch.setattr(checker.target, "reduced_precision", lambda: frozenset({"conv"}))
    assert verdict(hf32, torch.mm, a, b) == "wrong-eager"
    monkeypatch.setattr(checker.target, "reduced_precision", lambda: frozenset({"matmul"}))
    assert verdict(hf32, torch.mm, a, b) == "pass"
    assert verdict(lambda a, b: hf32(a, b) + 0.5, torch.mm, a, b) == "wrong-eager"


def test_cancellation_inside_a_function_is_healthy(verdict):
    def gelu_with_another_erf(x):
        erf = torch.erf(x / math.sqrt(2))
        return 0.5 * x * (1 + torch.nextafter(erf, torch.zeros(())))

    assert verdict(gelu_with_another_erf, F.gelu, torch.linspace(-9, 9, 400)) == "pass"


def test_a_step_that_is_precise_alone_is_healthy_when_its_result_then_cancels(verdict):
    def with_tanh_off_by(ulp):
        return lambda x: x - (x.double().tanh() * (1 + ulp * 2**-23)).float()

    x = torch.tensor([0.155, -0.2, 0.3])
    assert verdict(with_tanh_off_by(3), F.tanhshrink, x) == "pass"
    assert verdict(with_tanh_off_by(30), F.tanhshrink, x) == "imprecise"


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_grad_mode_changes_no_verdict(verdict, checker, monkeypatch, mode):
    """In inference mode, each of these functions reaches a dispatch mode as one composite operator."""

    def with_sum_off_by(ulp):
        return lambda x: x - (x.exp().sum() + ulp * 2**-23).log()

    def hf32(x, weight):
        return F.linear(x.half().float(), weight.half().float())

    monkeypatch.setattr(checker.target, "reduced_precision", lambda: frozenset({"matmul"}))
    x = torch.tensor([0.0, -9.0, -10.0])
    with mode():
        assert verdict(with_sum_off_by(2), lambda x: x.log_softmax(0), x) == "pass"
        assert verdict(with_sum_off_by(200), lambda x: x.log_softmax(0), x) == "imprecise"
        assert verdict(hf32, lambda x, weight: F.linear(x, weight), *torch.randn(2, 64, 64)) == "pass"
        assert verdict(lambda x: x.repeat(2) * (1 + 2**-23), lambda x: x.tile(2), x) != "pass"


def test_a_long_sum_inside_a_function_may_run_in_another_order(verdict):
    def centred(x, bias=1):
        return x - bias * float(np.cumsum(x.numpy())[-1]) / x.numel()

    x = torch.randint(1, 4, (16, 16, 16)) / 10
    assert verdict(centred, lambda x: x - x.mean(), x) == "pass"
    assert verdict(lambda x: centred(x, bias=1.0003), lambda x: x - x.mean(), x) != "pass"


@pytest.mark.parametrize(
    ("naive", "right"), [(lambda x: x.exp() - 1, torch.expm1), (lambda x: (1 + x).log(), torch.log1p)]
)
def test_a_formula_that_cancels_where_pytorchs_does_not_is_a_defect(verdict, naive, right):
    assert verdict(naive, right, torch.linspace(1e-5, 1e-3, 50)) == "imprecise"


def test_a_jump_does_not_loosen_the_bound(verdict):
    halves = torch.arange(-8, 8) + 0.5
    assert verdict(lambda x: (x + 0.5).floor(), torch.round, halves) == "wrong-eager"


def test_the_cpus_own_answer_and_the_references_are_both_right(verdict):
    x = torch.tensor([300.0, 2.0], dtype=torch.float16)

    def overflows_in_half(x):
        return x * x / x

    assert verdict(overflows_in_half, overflows_in_half, x) == "pass"
    assert verdict(lambda x: x.clone(), overflows_in_half, x) == "pass"
    assert verdict(lambda x: x * 2, overflows_in_half, x) == "wrong-eager"


@pytest.mark.parametrize(
    ("wrong", "right", "x"),
    [
        (lambda x: torch.nextafter(x.flip(0), x), lambda x: x.flip(0), torch.arange(1.0, 9)),
        (lambda x: torch.nextafter(x.half(), x.half() * 2), lambda x: x.half(), torch.arange(1.0, 9)),
        (lambda x: (x.double() + 1).long(), lambda x: x + 1, torch.tensor([2**60 + 2])),
        (lambda x: x >= 2, lambda x: x > 2, torch.arange(4)),
    ],
    ids=["copy", "cast", "int64", "bool"],
)
def test_copies_casts_integers_and_booleans_are_exact(verdict, wrong, right, x):
    assert verdict(wrong, right, x) == "wrong-eager"
    assert "an exact match is required" in str(verdict.failure)


@pytest.mark.parametrize(
    ("wrong", "right", "named"),
    [
        (lambda x: x.log().nan_to_num(0, math.inf, -math.inf), torch.log, "NaN or infinity"),
        (lambda x: with_element(x * 2, 1, math.inf), lambda x: x * 2, "NaN or infinity"),
        (lambda x: (x * 2).double(), lambda x: x * 2, "has dtype torch.float64"),
        (lambda x: (x * 2)[None], lambda x: x * 2, "has shape (1, 4)"),
        (lambda x: (x, x + 1), lambda x: x + 1, "returns ['output[0]', 'output[1]']"),
        (lambda x: x, torch.clone, "should be a copy, but is a view of args[0]"),
        (torch.clone, lambda x: x[:], "should be a view of args[0], but is a copy"),
        (lambda x: (x + 1,) * 2, lambda x: (x + 1, x + 1), "output[1] should be a copy, but is a view of output[0]"),
        (lambda x: x.mul_(2).clone(), lambda x: x * 2, "args[0] after the call"),
        (lambda x: (x * 2).sum(), lambda x: x.mul_(2).sum(), "args[0] after the call"),
        (lambda x: x.sum().item() + 0.01, lambda x: x.sum().item(), "outside the bound"),
        (lambda x: float(x.numel()), torch.numel, "a Python float, not a Python int"),
    ],
)
def test_what_else_is_compared(verdict, wrong, right, named):
    assert verdict(wrong, right, torch.tensor([-1.0, 0.5, 2.0, 3.0])) == "wrong-eager"
    assert named in str(verdict.failure)


def test_a_write_beside_a_view(verdict):
    def overruns(view):
        view.as_strided((5,), (1,)).zero_()

    assert verdict(overruns, lambda view: view.zero_() is None or None, torch.ones(8)[:4]) == "wrong-eager"
    assert "the storage around args[0]" in str(verdict.failure)


@pytest.mark.parametrize("out", [torch.ones(0), torch.ones(4), torch.ones(8)[:4]], ids=["empty", "fitting", "a view"])
def test_an_output_may_reserve_more_storage_than_it_fills(verdict, out):
    def reserving(written):
        def fill(out):
            out.resize_(100)[:written] = 2
            out.resize_(4)

        return fill

    def right(out):
        out.resize_(4).fill_(2)

    assert verdict(reserving(4), right, out) == "pass"
    assert verdict(reserving(5), right, out) == ("wrong-eager" if out._is_view() else "pass")


def test_gradients(verdict):
    x = torch.randn(16, requires_grad=True)
    assert verdict(lambda x: x * x.detach(), lambda x: x * x, x) == "wrong-eager"
    assert "gradient of args[0]" in str(verdict.failure)
    assert verdict(lambda x: (x * x).detach(), lambda x: x * x, x) == "wrong-eager"
    assert verdict(torch.square, lambda x: x * x, x) == "pass"
    assert x.grad is None


def test_a_gradient_that_ignores_what_flows_into_it(verdict):
    class Ignoring(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: torch.full_like(gradient, 2))

    assert verdict(Ignoring.apply, lambda x: x * 2, torch.randn(8, requires_grad=True)) == "wrong-eager"


def test_failure_names_all_that_a_bug_report_needs(verdict, checker):
    x = torch.arange(12.0).reshape(3, 4).T[1:]
    verdict(lambda x: with_element((x * 2).contiguous(), 4, 100), lambda x: x * 2, x)
    assert "worst element [1, 1]: reference 12.0, CPU 12.0, eager 100.0" in str(verdict.failure)
    assert "args[0]: float32, shape (3, 3), strides (1, 4), offset 1" in str(verdict.failure)
    [figures] = checker.evidence.cases
    assert figures.eager_error == 88
    assert 0 < figures.bound < 1e-4


def test_numpy_warnings_stay_inside(verdict):
    with np.errstate(all="raise"):
        assert verdict(torch.exp, torch.exp, torch.tensor([math.inf, math.nan, -math.inf, 100])) == "pass"


def test_a_sequential_sum_of_equal_terms_is_no_defect_but_an_error_of_3_in_10000_is(verdict):
    def in_sequence(x):
        return torch.tensor(x.numpy().cumsum()[-1])

    terms = torch.full((4000,), 0.1)
    assert abs(in_sequence(terms) / terms.double().sum() - 1) > 200 * 2**-23
    assert verdict(in_sequence, torch.sum, terms) == "pass"
    assert verdict(lambda x: x.sum() * (1 + 3e-4), torch.sum, terms) == "wrong-eager"


def test_a_sum_that_dominates_its_tensor_keeps_its_whole_bound(verdict):
    def with_total(total):
        return lambda x: torch.cat([x * 3, total(x).reshape(1)])

    def off_by(ulp):
        return with_total(lambda x: (x.double().sum() * (1 + ulp * 2**-23)).float())

    terms = torch.full((4096,), 0.1)
    assert verdict(off_by(400), with_total(torch.sum), terms) == "pass"
    assert verdict(off_by(700), with_total(torch.sum), terms) == "wrong-eager"


@pytest.mark.parametrize(
    "resample",
    [
        lambda x: F.interpolate(x, scale_factor=1.7, mode="bicubic", align_corners=True),
        lambda x: F.grid_sample(x, torch.linspace(-0.9, 0.9, 32).view(1, 4, 4, 2).to(x.dtype), align_corners=False),
    ],
    ids=["interpolate", "grid_sample"],
)
def test_the_steps_of_resampling_read_the_same_pixels_and_allow_only_rounding(verdict, resample):
    x = torch.randn(1, 3, 4, 4)
    with RoundingModel(2**-40, seed=0):
        in_steps = resample(x.double())
    assert 0 < (in_steps - resample(x.double())).abs().max() < 2**-24
    assert verdict(lambda x: resample(x) * 1.0001, resample, x) != "pass"


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_steps_of_attention_move_its_gradients_only_by_rounding(is_causal):
    inputs = [(torch.randn(2, 2, 6, 8, dtype=torch.float64) * 3).requires_grad_() for _ in range(3)]

    def gradients():
        output = F.scaled_dot_product_attention(*inputs, is_causal=is_causal)
        return torch.stack(torch.autograd.grad(output.sum(), inputs))

    with RoundingModel(2**-40, seed=0):
        in_steps = gradients()
    assert 0 < (in_steps - gradients()).abs().max() < 2**-24


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_an_lstm_runs_step_by_step_on_every_host(dtype):
    arguments = torch.nn.LSTM(4, 4).to(dtype), torch.randn(3, 2, 4).to(dtype)
    assert {"sigmoid", "tanh"} <= CpuReference(Case("LSTM", call_module, arguments), "npu").operators
    assert torch.backends.mkldnn.enabled


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_largest_number_of_the_dtype_is_a_right_answer_and_hides_no_other_element(verdict, dtype):
    x = with_element(torch.randn(64), 3, -math.inf).to(dtype)
    assert verdict(torch.nan_to_num, torch.nan_to_num, x) == "pass"
    assert verdict(lambda x: x.nan_to_num(neginf=-1000), torch.nan_to_num, x) == "wrong-eager"
    assert verdict(lambda x: with_element(x.nan_to_num(), 9, 50), torch.nan_to_num, x) == "wrong-eager"


def test_a_destination_that_the_cpu_leaves_as_it_was_may_get_the_more_exact_value(verdict):
    def cancelled(x, out):
        out.copy_((1 + x) - 1)

    def exact(x, out):
        out.copy_((1 + x.double()) - 1)

    assert verdict(exact, cancelled, torch.tensor([2.0**-30]), torch.zeros(1)) == "pass"


def test_a_gradient_that_is_zeros_without_storage(verdict):
    x = torch.randn(5, requires_grad=True)
    assert verdict(lambda x: x.sgn() * 1.0000001, torch.sgn, x) == "pass"
