from unittest import mock

import psutil
import pytest
import torch
from common import Spoiling, failure_of, llama, one_ulp_off, scaled, script_of, tokens

from npu_conformance import Outcome
from npu_conformance.oracle.judge import Oracle


def test_a_failure_names_the_call(npu_compare):
    with scaled("silu", 1.5), torch.no_grad():
        failure = failure_of(npu_compare, llama(1, torch.float32), input_ids=tokens())
    assert failure.summary.startswith("LlamaForCausalLM.model.layers.0.mlp.act_fn, forward: aten.silu(")
    assert "The whole function is wrong-eager" in failure.details[-1]


def test_an_error_that_the_whole_hides_names_the_module(npu_compare):
    model = llama()
    model.model.layers[1].mlp.register_forward_hook(lambda _, args, out: out if out.is_cpu else out * 1.05)
    with torch.no_grad():
        failure = failure_of(npu_compare, model, input_ids=tokens(), use_cache=False)
    assert failure.summary.startswith("LlamaForCausalLM.model.layers.1.mlp: eager output")
    assert "is inside its tolerance" in failure.details[-1]
    assert "LlamaMLP, 24,576 parameters in bfloat16" in str(failure)
    assert "gate_proj" not in str(failure)


def chain(x):
    return (x.sin().exp().tanh() * x.cos()).sqrt().neg().abs().sigmoid().log()


def test_parts_decide_what_is_inconclusive_as_a_whole(npu_compare, npu_checker):
    """The whole is made inconclusive here. A single call is judged by the real rule."""
    judge = Oracle._judge_the_rule

    def undecided(self, key, rule, into):
        judge(self, key, rule, into)
        if "chain" in self.cpu_ref.case.name:
            into.inconclusive[key] = "zeros would pass"

    with mock.patch.object(Oracle, "_judge_the_rule", undecided):
        npu_compare(chain, torch.rand(64))
        assert "is inconclusive as a whole" in npu_checker.evidence.notes[-1]
        with one_ulp_off("neg"):
            failure = failure_of(npu_compare, chain, torch.rand(64))
    assert "aten.neg(" in failure.summary


def test_one_wrong_element_of_a_large_case(npu_compare, npu_checker, tmp_path):
    x = torch.randn(1100, 500)
    with one_ulp_off("exp"):
        npu_compare(torch.exp, x)
    with Spoiling("exp", lambda result, _: result[700, 3].mul_(1.001)):
        failure = failure_of(npu_compare, torch.exp, x)
        _, run = script_of(failure, npu_checker, tmp_path)
        assert run() == 1
    assert run() == 0
    assert "worst element [700, 3]" in failure.details[0]
    assert "in a sample that holds the worst of all 550000" in failure.summary


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_case_that_cannot_fit_is_refused_at_once(npu_compare, is_captured):
    model = torch.nn.Linear(2000, 1000)
    model.forward = None  # nothing may run
    with mock.patch.object(psutil, "virtual_memory", lambda: mock.Mock(available=100 << 20)):
        failure = failure_of(npu_compare, (lambda x: model(x)) if is_captured else model, torch.ones(2000))
    assert failure.outcome is Outcome.FAIL
    assert "needs about 152.7 MiB of host memory for 2,003,000 elements" in failure.summary
