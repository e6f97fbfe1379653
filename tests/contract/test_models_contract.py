"""`npu_compare_calls` on the real wheel: its own operators have references, and a wrong result of each is caught."""

from pathlib import Path

COMMON = Path(__file__).parents[1] / "models" / "on_device" / "common.py"
SOURCE = """
import pytest, torch, torch_npu
from common import failure_of, llama, scaled, tokens


def test_llama(npu_compare_calls):
    assert npu_compare_calls(llama(1), input_ids=tokens()).not_judged == {}


def test_generate_with_padding(npu_compare_calls):
    model, mask = llama(1, num_key_value_heads=2).eval(), torch.arange(16) >= torch.tensor([[0], [5]])
    counts = npu_compare_calls(model.generate, tokens(), attention_mask=mask.long(), max_new_tokens=2)
    assert counts.not_judged == {}


def layer(x, gamma, cos, sin):
    x = torch_npu.npu_rotary_mul(torch_npu.npu_rms_norm(x, gamma)[0], cos, sin)
    x = torch_npu.npu_fusion_attention(x, x, x, 2, "BNSD", scale=0.25)[0]
    return torch.nn.functional.dropout(torch_npu.npu_swiglu(torch_npu.npu_fast_gelu(x)), 0.25)


def inputs():
    shapes = (2, 2, 8, 32), (32,), (1, 1, 8, 32), (1, 1, 8, 32)
    return [torch.randn(shape, dtype=torch.float16, requires_grad=True) for shape in shapes]


def test_fused_operators(npu_compare_calls):
    assert npu_compare_calls(layer, *inputs()).not_judged == {}


@pytest.mark.parametrize(
    "operator", ["npu_rms_norm_backward", "npu_rotary_mul", "npu_fusion_attention_grad", "npu_swiglu_backward"]
)
def test_a_wrong_result(npu_compare_calls, operator):
    with scaled(operator):
        assert f"npu.{operator}(" in failure_of(npu_compare_calls, layer, *inputs()).summary
"""


def test_calls_on_the_emulator(lab):
    lab.write(COMMON.read_text(), "common.py")
    lab.write(SOURCE)
    done = lab.pytest("--npu-target=emulator", "--npu-backend=none", env={"OMP_NUM_THREADS": "1"})
    assert list(done.outcomes.values()) == ["pass"] * 7
