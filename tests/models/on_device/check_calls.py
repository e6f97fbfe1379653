import math

import pytest
import torch
from common import Spoiling, failure_of, llama, one_ulp_off, scaled, script_of, tokens
from torch.nn import functional as F

from npu_conformance import Outcome
from npu_sim.faults import planted


def train(model, ids):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    with torch.autocast(ids.device.type, torch.bfloat16):
        loss = model(ids, labels=ids).loss
    loss.backward()
    optimizer.step()


def test_training_with_dropout_and_autocast_is_judged_whole(npu_compare_calls):
    model = llama(dtype=torch.float32, attention_dropout=0.1)
    before = model.lm_head.weight.clone()
    with one_ulp_off("mm"):
        counts = npu_compare_calls(train, model, tokens())
    assert counts.not_judged == {}
    assert torch.equal(model.lm_head.weight, before)


def test_generate_names_what_it_could_not_judge(npu_compare_calls, npu_checker):
    with torch.inference_mode():
        counts = npu_compare_calls(llama().eval().generate, tokens(), max_new_tokens=2, do_sample=True)
    assert list(counts.not_judged) == ["aten.multinomial: it draws random numbers"]
    assert any("aten.multinomial" in note for note in npu_checker.evidence.notes)


def test_depth_adds_calls_but_few_checks(npu_compare_calls):
    shallow, deep = (npu_compare_calls(llama(layers), input_ids=tokens()) for layers in (2, 8))
    assert deep.calls > 3 * shallow.calls
    assert deep.distinct < 1.25 * shallow.distinct


@pytest.mark.parametrize(
    ("operator", "place"),
    [
        ("silu", "LlamaForCausalLM.model.layers.0.mlp.act_fn, forward: aten.silu(bfloat16[2, 16, 128])"),
        ("silu_backward", "LlamaForCausalLM.model.layers.1.mlp.act_fn, backward: aten.silu_backward("),
        ("embedding_dense_backward", "LlamaForCausalLM.model.embed_tokens, backward: "),
    ],
)
def test_three_percent_is_located(npu_compare_calls, operator, place):
    with scaled(operator):
        assert failure_of(npu_compare_calls, llama(), input_ids=tokens()).summary.startswith(place)


def test_an_optimizer_on_lists(npu_compare_calls):
    with scaled("_foreach_lerp_"):
        assert "aten._foreach_lerp_" in failure_of(npu_compare_calls, train, llama(1, torch.float32), tokens()).summary


@pytest.mark.parametrize("name", ["", "_backward"])
def test_attention_has_a_reference(npu_compare_calls, name):
    inputs = [torch.randn(2, 4, 24, 16, dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    assert npu_compare_calls(F.scaled_dot_product_attention, *inputs, is_causal=True).not_judged == {}
    operator = f"_scaled_dot_product_fused_attention_overrideable{name}"
    with scaled(operator):
        assert f"{operator}(" in failure_of(npu_compare_calls, F.scaled_dot_product_attention, *inputs).summary


def test_the_script_holds_one_call_with_its_strides(npu_compare_calls, npu_checker, tmp_path):
    with planted("ignore-strides:sin"):
        failure = failure_of(npu_compare_calls, lambda x: x.exp().t().sin().cos(), torch.rand(5, 7))
        script, run = script_of(failure, npu_checker, tmp_path)
        assert run() == 1
    assert run() == 0
    assert ("aten.sin" in script, "aten.exp" in script) == (True, False)


def repeated(x):
    for _ in range(6):
        x = x.sin() + 1
    return x


def test_a_nan_in_a_repeated_call_is_named(npu_compare_calls):
    with Spoiling("sin", lambda result, number: result[:1].fill_(math.nan) if number == 4 else None):
        failure = failure_of(npu_compare_calls, repeated, torch.rand(40))
    assert "aten.sin(" in failure.summary
    assert "Its inputs are finite" in failure.details[0]
    assert "also" not in str(failure)


def test_an_overflow_that_the_cpu_has_too_is_a_note(npu_compare_calls, npu_checker):
    npu_compare_calls(lambda x: (x * 300).square().sin(), torch.ones(4, dtype=torch.float16))
    assert "comes from aten.pow" in npu_checker.evidence.notes[0]


def test_every_call_finds_a_fault_of_one_repeat(npu_compare_calls):
    with Spoiling("sin", lambda result, number: result.mul_(1.01) if number == 4 else None):
        assert "aten.sin(" in failure_of(npu_compare_calls.using(every_call=True), repeated, torch.rand(40)).summary


@pytest.mark.parametrize(
    ("function", "operator", "shapes"),
    [
        (torch.mm, "mm", [(300, 500), (500, 1100)]),
        (lambda x: x.softmax(-1), "_softmax", [(6, 100, 700)]),
        (lambda x, w: F.layer_norm(x, w.shape, w), "native_layer_norm", [(900, 512), (512,)]),
        (torch.add, "add", [(700, 1, 600), (2, 600)]),
    ],
)
def test_one_wrong_element_of_a_large_call(npu_compare_calls, npu_checker, tmp_path, function, operator, shapes):
    inputs = list(map(torch.randn, shapes))
    with one_ulp_off(operator):
        npu_compare_calls(function, *inputs)
    with Spoiling(operator, lambda result, _: result.view(-1)[123_457].mul_(1.03)):
        failure = failure_of(npu_compare_calls, function, *inputs)
        _, run = script_of(failure, npu_checker, tmp_path)
        assert run() == 1
    assert run() == 0
    assert ("1 of" in failure.summary, "a part of the result" in str(failure)) == (True, True)


def test_dropout(npu_compare_calls):
    x = torch.randn(64, 64)
    with scaled("native_dropout"):
        assert "outside the bound" in failure_of(npu_compare_calls, F.dropout, x, 0.3).summary
    with planted("wrong-eager:bernoulli"):
        assert "should keep about 2867" in failure_of(npu_compare_calls, F.dropout, x, 0.3).summary


def test_batch_norm_updates_its_statistics(npu_compare_calls):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.MaxPool2d(2))
    x = torch.randn(4, 3, 8, 8)
    assert npu_compare_calls(lambda: network(x)).not_judged == {}
    with scaled("native_batch_norm_backward"):
        assert "Sequential.1, backward" in failure_of(npu_compare_calls, network, x).summary


@pytest.mark.parametrize(
    ("fault", "outcome", "says"),
    [
        ("clobber-input:sin", Outcome.WRONG_EAGER, "overwrites its argument self"),
        ("unsupported:sin", Outcome.UNSUPPORTED, "aten.sin(float32[40]): eager mode raised"),
        ("wrong-dtype:sin", Outcome.WRONG_EAGER, "has dtype"),
    ],
)
def test_other_faults(npu_compare_calls, fault, outcome, says):
    with planted(fault):
        failure = failure_of(npu_compare_calls, repeated, torch.rand(40))
    assert (failure.outcome, says in failure.summary) == (outcome, True)


def test_a_mistake_of_the_test_is_not_the_devices(npu_compare_calls):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        npu_compare_calls(torch.mm, torch.ones(2, 3), torch.ones(2, 3))
    assert "no operator call" in failure_of(npu_compare_calls, lambda: torch.ones(3).sin()).summary


@torch.library.custom_op("check_calls::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2.1


def test_a_custom_operator(npu_compare_calls, npu_checker):
    npu_compare_calls(double, torch.rand(8))
    assert "its own reference" in npu_checker.evidence.notes[0]
    check = npu_compare_calls.using(references={double: lambda x: x * 2})
    assert "check_calls.double(" in failure_of(check, double, torch.rand(8)).summary
    assert "never called check_calls::double" in failure_of(check, torch.sin, torch.rand(8)).summary


@pytest.mark.parametrize(("a", "b"), [((32, 16), (2, 16, 8)), ((2, 8, 16), (16, 32)), ((8, 32), (32, 16))])
def test_a_grouped_product_has_a_reference_in_float64(npu_compare_calls, a, b):
    def product(a, b, ends):
        return torch._grouped_mm(a, b, ends)

    arguments = torch.randn(a).bfloat16(), torch.randn(b).bfloat16(), torch.tensor([8, 32], dtype=torch.int32)
    with one_ulp_off("_grouped_mm"):
        assert npu_compare_calls(product, *arguments).not_judged == {}
    with scaled("_grouped_mm"):
        assert "aten._grouped_mm" in failure_of(npu_compare_calls, product, *arguments).summary
