import pytest
import torch
from common import failure_of, script_of
from torch.nn import functional as F

from npu_conformance import Outcome
from npu_sim.faults import planted


def plain(x, gate):
    return F.silu(x) * gate


def gated(name, kernel=plain, slope=lambda x, s: s * (1 + x * (1 - s))):
    @torch.library.custom_op(f"check_kernels::{name}", mutates_args=())
    def operator(x: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
        return kernel(x, gate).contiguous()

    def backward(ctx, gradient):
        x, gate = ctx.saved_tensors
        return gradient * gate * slope(x, x.sigmoid()), (gradient * x * x.sigmoid()).sum_to_size(gate.shape)

    operator.register_fake(lambda x, gate: x.new_empty(x.shape))
    operator.register_autograd(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
    return operator


healthy, wrong_gradient = gated("healthy"), gated("wrong_gradient", slope=lambda x, s: s)
drops_nan = gated("drops_nan", lambda x, gate: plain(x, gate).nan_to_num())


def example():
    return torch.randn(4, 32), torch.randn(32)


def test_a_healthy_operator(npu_compare_variants, npu_checker):
    npu_compare_variants(healthy, *example(), reference=plain)
    assert len(npu_checker.evidence.cases) > 60


@pytest.mark.parametrize("fault", ["drop-tail", "tile-edge", "ignore-strides", "short-counter"])
def test_a_bug_that_the_example_does_not_show(npu_compare, npu_compare_variants, fault):
    check = npu_compare_variants.using(without=["gradients", "opcheck", "values"])
    with planted(f"{fault}:silu"):
        npu_compare.using(reference=plain)(healthy, *example())
        failure = failure_of(check, healthy, *example(), reference=plain)
    assert failure.summary.startswith("check_kernels::healthy, the example, ")


@pytest.mark.parametrize(("operator", "says"), [(wrong_gradient, "gradient of args[0]"), (drops_nan, "NaN")])
def test_gradients_and_nan(npu_compare_variants, operator, says):
    check = npu_compare_variants.using(without=["layouts", "sizes", "values", "opcheck"])
    assert says in failure_of(check, operator, *example(), reference=plain).summary


@torch.library.custom_op("check_kernels::without_fake", mutates_args=())
def without_fake(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


def test_opcheck(npu_compare_variants, npu_checker):
    check = npu_compare_variants.using(without=["layouts", "sizes", "values"])
    assert (
        "fails test_faketensor of opcheck"
        in failure_of(check, without_fake, torch.ones(3), reference=torch.sin).summary
    )
    assert any("no backward formula" in note for note in npu_checker.evidence.notes)
    with pytest.raises(ValueError, match="Did you mean 'layouts'"):
        npu_compare_variants.using(without="layout")


def integers(x):
    return (x * 50).to(torch.int8), x.sum(-1)


def off(count, by=1, scale=1.0):
    def function(x):
        values, sums = integers(x)
        values.view(-1)[:count] += by
        return values, sums * scale

    return function


def test_the_tests_own_rule(npu_compare, npu_checker, tmp_path):
    x, check = torch.rand(200, 200), npu_compare.using(reference=integers, atol=1, rtol=0, max_mismatch=1e-4)
    check(off(4), x)
    assert npu_checker.evidence.notes == [
        "output[0] passed under the test's own rule (atol=1, rtol=0, max_mismatch=0.0001): 4 of 40000 elements are "
        "outside the usual tolerance, by up to 1"
    ]
    assert "outside the test's own tolerance" in failure_of(check, off(1, by=2), x).summary
    assert "output[1]: 200 of 200 elements differ" in failure_of(check, off(0, scale=1.001), x).summary
    failure = failure_of(check, off(5), x)
    assert "5 of 40000 elements differ" in failure.summary
    assert script_of(failure, npu_checker, tmp_path)[1]() == 1


def test_a_rule_that_zeros_would_pass_is_inconclusive(npu_compare):
    check, x = npu_compare.using(reference=torch.sin), torch.rand(50)
    check.using(rtol=0.02)(lambda x: x.sin() * 1.01, x)
    assert failure_of(check.using(atol=2), lambda x: x.sin() * 1.01, x).outcome is Outcome.INCONCLUSIVE
    assert failure_of(check.using(atol=0), lambda x: x.sin() * (1 + 2**-22), x).outcome is Outcome.WRONG_EAGER


@pytest.mark.parametrize("settings", [{"atol": -1}, {"rtol": "1e-3"}, {"max_mismatch": 2}, {"precision": "l3"}])
def test_bad_settings(npu_compare, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        npu_compare.using(**settings)


def test_precision_and_compare(npu_compare):
    check, x = npu_compare.using(reference=torch.sin), torch.rand(50)
    assert failure_of(check, lambda x: x.sin() * 1.00005, x).outcome is Outcome.IMPRECISE
    check.using(precision="mixed")(lambda x: x.sin() * 1.00005, x)
    check.using(compare=lambda output, x: output.abs())(lambda x: -x.sin(), x)
    assert failure_of(check.using(compare=lambda output, x: output.abs()), torch.cos, x).outcome is Outcome.WRONG_EAGER


class Gate(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.weight, self.function = torch.nn.Parameter(torch.randn(32)), function

    def forward(self, x):
        return self.function(x, self.weight)


def wrong_weight_gradient(x, weight):
    return plain(x, weight * 2 - weight.detach())


@pytest.mark.parametrize("form", ["captures", "takes the module", "is a module", "takes any arguments"])
def test_the_reference_of_a_module(npu_compare, form):
    def compare(module):
        references = {
            "captures": lambda x: plain(x, module.weight),
            "takes the module": lambda module, x: plain(x, module.weight),
            "is a module": Gate(plain),
            "takes any arguments": lambda *args: plain(args[1], args[0].weight),
        }
        npu_compare.using(reference=references[form])(module, torch.randn(4, 32))

    compare(Gate(healthy))
    assert "gradient of Gate.weight" in failure_of(compare, Gate(wrong_weight_gradient)).summary


def test_a_reference_with_weights_of_its_own(npu_compare, npu_checker):
    module = Gate(healthy)
    weight = module.weight.detach().clone()
    npu_compare.using(reference=lambda x, scale=1: plain(x, weight))(module, torch.randn(4, 32, requires_grad=True))
    assert "their gradients were not compared" in npu_checker.evidence.notes[0]
