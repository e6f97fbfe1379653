import torch
from common import failure_of, script_of

from npu_conformance import Outcome, read_calls, record_calls, replay_calls
from npu_sim.faults import planted


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = (torch.nn.Linear(16, 16, bias=False) for _ in range(2))

    def forward(self, x):
        return self.gate(x).sigmoid() * self.up(x)


def test_the_first_wrong_kernel_is_named(npu_compare_calls, npu_checker, tmp_path):
    model, x = torch.nn.Sequential(Block(), Block(), Block()).bfloat16(), torch.randn(8, 16).bfloat16()
    with torch.no_grad():
        assert npu_compare_calls(model, x).compiled == 1
        with planted("wrong-compiled:sigmoid"):
            failure = failure_of(npu_compare_calls, model, x)
            _, run = script_of(failure, npu_checker, tmp_path)
            assert run() == 1
    assert run() == 0
    assert failure.outcome is Outcome.WRONG_COMPILED
    assert failure.summary.startswith("Sequential.0, forward: sigmoid + mul(bfloat16[8, 16], bfloat16[8, 16])")
    assert "(generated: cpp_fused_mul_sigmoid_0)" in failure.summary


def test_a_kernel_of_the_backward_pass(npu_compare_calls):
    with planted("wrong-compiled:sigmoid_backward"):
        failure = failure_of(npu_compare_calls, torch.nn.Sigmoid(), torch.randn(8, requires_grad=True))
    assert failure.summary.startswith("Sigmoid, backward: sigmoid_backward(")


def test_a_recording_is_compiled(npu_checker, npu_backend, tmp_path):
    with record_calls(tmp_path / "calls.jsonl"):
        torch.randn(5, 3).t().tanh_()
    calls = read_calls(tmp_path / "calls.jsonl")[-1:]
    replay_calls(npu_checker, calls)
    with planted("wrong-compiled:tanh"):
        assert failure_of(replay_calls, npu_checker, calls).outcome is Outcome.WRONG_COMPILED


def test_an_edited_backward_formula_is_compiled_again(npu_compare):
    """The caches of compiled graphs would give the second operator the formula of the first."""

    def check(slope):
        @torch.library.custom_op("edited::double", mutates_args=())
        def double(x: torch.Tensor) -> torch.Tensor:
            return x * slope

        double.register_fake(torch.empty_like)
        double.register_autograd(lambda ctx, grad: grad * slope)
        npu_compare.using(reference=lambda x: x * slope)(double, torch.randn(8, requires_grad=True))

    check(2)
    check(3)
