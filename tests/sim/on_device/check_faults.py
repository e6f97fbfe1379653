"""Faults in eager operators that leave the process healthy."""

import math

import pytest
import torch
from torch.testing import assert_close

import npu_sim
from npu_sim import SimulatorError
from npu_sim.faults import planted

npu_sim.install(npu_sim.Machine())


@pytest.fixture
def x():
    return torch.linspace(-2, 2, 12, device="npu:1").view(3, 4)


@pytest.mark.parametrize(
    ("operator", "call"),
    [
        ("tanh", torch.tanh),
        ("tanh", lambda x: x.clone().tanh_()),
        ("tanh", lambda x: torch.tanh(x, out=x.new_empty(0))),
        ("abs", torch.abs),
        ("mul", lambda x: x * x),
        ("mul", lambda x: x * 1e30),
        ("mul", lambda x: x.long() * 2),
        ("mul", lambda x: x.bfloat16() * 1000),
        ("gt", lambda x: x > 0),
        ("sum", lambda x: x.sum(1)),
        ("mm", lambda x: x @ x.t()),
        ("nonzero", torch.nonzero),
        ("index", lambda x: x[torch.tensor([0])]),
        ("sort", lambda x: x.sort().values),
        ("_softmax", lambda x: x.softmax(1)),
        ("convolution", lambda x: torch.conv1d(x[None], x[None])),
    ],
)
def test_wrong_eager_spoils_every_element_on_the_card_only(operator, call, x):
    good = call(x)
    with planted(f"wrong-eager:{operator}"):
        bad, on_cpu = call(x), call(x.cpu())
    assert (bad != good).all() and bad.dtype == good.dtype
    assert_close(on_cpu, good.cpu())
    assert torch.equal(call(x), good)


def test_an_operator_that_calls_its_own_overload_is_spoiled_once(x):
    with planted("wrong-eager:abs"):
        assert x.long().abs().tolist() == (x.cpu().long().abs() + 1).tolist()


def test_wrong_element(x):
    with planted("wrong-element"):
        bad = x.tanh()
    assert (bad != x.tanh()).nonzero().tolist() == [[2, 3]]


def test_imprecise_touches_float32_only(x):
    good, good_half = x.tanh(), x.half().tanh()
    with pytest.raises(SimulatorError, match="imprecise:tanh was planted but never fired"), planted("imprecise"):
        assert torch.equal(x.half().tanh(), good_half)
    with planted("imprecise"):
        assert_close(x.tanh() / good - 1, torch.full_like(x, 5e-5), atol=1e-6, rtol=0)


def test_wrong_gradient(x):
    zero = torch.zeros(3, device="npu", requires_grad=True)
    with planted("wrong-gradient"):
        y = zero.tanh()
        assert y.tolist() == [0] * 3 and torch.autograd.grad(y.sum(), zero)[0].tolist() == [3] * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_wrong_dtype(x, dtype):
    with planted("wrong-dtype"):
        bad = x.to(dtype).tanh()
    assert bad.dtype != dtype and torch.equal(bad.to(dtype), x.to(dtype).tanh())


def test_wrong_strides(x):
    with planted("wrong-strides"):
        bad = x.tanh()
    assert bad.stride() != x.stride() and torch.equal(bad, x.tanh())


def test_clobber_input_is_invisible_to_autograd(x):
    before, version = x.clone(), x._version
    with planted("clobber-input"):
        result = x[:1].expand(3, 4).tanh()
    assert torch.equal(result[0], before[0].tanh()) and (x[0] != before[0]).all() and x._version == version


def test_drop_nan_fires_only_on_a_nan(x):
    with pytest.raises(SimulatorError, match="never fired"), planted("drop-nan"):
        x.tanh()
    with planted("drop-nan"):
        assert torch.tensor([math.nan, math.inf], device="npu").tanh().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("unsupported", NotImplementedError, "(?s)aclnnTanh.*not implemented for DT_BF16.*ERR01007 OPS"),
        ("error", RuntimeError, "(?s)NPU function error: call aclnnTanh failed.*Device:1.*ERR00100"),
    ],
)
def test_errors_leave_the_card_usable(fault, error, message, x):
    with planted(fault), pytest.raises(error, match=message) as caught:
        x.bfloat16().tanh()
    assert caught.type is error and x.new_ones(4).sum() == 4


def test_cpu_fallback_warns_once_and_keeps_values_exact(x, capfd):
    calls = [lambda: x * x, lambda: x.half() * 0.1, lambda: x.int() * 0.1, lambda: x[0, 0] * 3, lambda: x * 1j]
    calls += [lambda: (x > 0) * True, lambda: x.to(torch.int8) * 3, lambda: x[0, 0].half() * 0.1]
    good = [call() for call in calls]
    with planted("cpu-fallback:mul"):
        assert_close([call() for call in calls], good, atol=0, rtol=0)
    assert capfd.readouterr().err == (
        "CAUTION: The operator 'aten::mul' is not currently supported on the NPU backend "
        "and will fall back to run on the CPU.\n"
    )


def test_leak_grows_with_each_call(x):
    before = torch.npu.memory_allocated(1)
    with planted("leak"):
        for calls in (1, 2, 3):
            x.tanh()
            assert torch.npu.memory_allocated(1) - before == calls << 20


def test_two_faults_on_one_operator_both_act(x):
    with planted("wrong-element"), planted("wrong-dtype"):
        bad = x.tanh()
    assert bad.dtype == torch.float64 and (bad != x.tanh()).sum() == 1


def test_an_effect_s_own_operators_fire_nothing(x):
    with pytest.raises(SimulatorError, match="error:add was planted"), planted("error:add"), planted("wrong-eager"):
        x.tanh()


def test_a_dead_card_is_healed_after_its_block():
    with planted("dead-card:1"), pytest.raises(RuntimeError, match="507035"):
        torch.ones(4, device="npu:1")
    assert torch.ones(4, device="npu:1").sum() == 4


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("crash:tanhh", "names no ATen operator. Did you mean 'tanh'"),
        ("wrong-compiled:nothing", "names no ATen operator"),
        ("crash:__class__", "names no ATen operator"),
        ("crash:softmax", "could never fire.*Did you mean '_softmax'"),
    ],
)
def test_an_operator_that_cannot_be_met_is_refused(fault, message):
    with pytest.raises(SimulatorError, match=message), planted(fault):
        pytest.fail("it was planted")
