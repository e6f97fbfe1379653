"""The fused suite's references agree with PyTorch's own functions. The suite itself runs in tests/contract."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from npu_conformance import fused_references as references
from npu_suites.helpers.fused_calls import CALLS

attend = F.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def agree(actual, expected):
    assert_close(actual, expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("axes", [(8,), (5, 8)])
def test_rms_norm(axes):
    x, other, gamma = normal(3, 5, 8), normal(3, 5, 8), normal(*axes)
    y, rstd = references.npu_rms_norm(x, gamma, 0.25)
    agree(y, F.rms_norm(x, axes, gamma, 0.25))
    agree(x * rstd, F.rms_norm(x, axes, None, 0.25))
    y, _, total = references.npu_add_rms_norm(x, other, gamma)
    agree((y, total), (F.rms_norm(x + other, axes, gamma, 1e-6), x + other))


@pytest.mark.parametrize("dim", [-1, 0])
def test_swiglu(dim):
    gate, value = normal(2, 3, 5)
    agree(references.npu_swiglu(torch.cat((gate, value), dim), dim), F.silu(gate) * value)


@pytest.mark.parametrize(("approximate", "formula"), [(0, "none"), (1, "tanh")])
def test_geglu(approximate, formula):
    left, right = normal(2, 3, 5)
    x = torch.cat((left, right), -1)
    agree(references.npu_geglu(x, -1, approximate)[0], left * F.gelu(right, approximate=formula))
    agree(references.npu_geglu(x, -1, approximate, True)[0], right * F.gelu(left, approximate=formula))


def test_fast_gelu():
    x = torch.linspace(-6, 6, 101, dtype=torch.float64)
    agree(references.npu_fast_gelu(x), x * torch.sigmoid(1.702 * x))
    assert (references.npu_fast_gelu(x) - F.gelu(x)).abs().max() < 0.021  # what it approximates


def test_rotary_mul_multiplies_complex_numbers():
    real, imaginary, angle = normal(3, 2, 4, 3, 8)
    turned = torch.complex(real, imaginary) * torch.polar(torch.ones_like(angle), angle)
    pairings = {
        "half": lambda a, b: torch.cat((a, b), -1),
        "interleave": lambda a, b: torch.stack((a, b), -1).flatten(-2),
    }
    for mode, paired in pairings.items():
        angles = paired(angle, angle)
        output = references.npu_rotary_mul(paired(real, imaginary), angles.cos(), angles.sin(), mode)
        agree(output, paired(turned.real, turned.imag))


def test_scaled_masked_softmax():
    x, mask = normal(2, 3, 4, 8), torch.rand(2, 1, 4, 8) < 0.3
    expected = torch.masked.softmax(x * 0.5, -1, mask=~mask.expand_as(x))
    agree(references.npu_scaled_masked_softmax(x, mask, 0.5), expected)


def test_moe_gating():
    x = normal(3, 5, 16)
    weights, experts = x.softmax(-1).topk(4)
    agree(references.npu_moe_gating_top_k_softmax(x, 4), (weights, experts.int()))


def test_dynamic_quant():
    x, smooth = torch.randn(6, 32), torch.rand(32) + 0.5
    steps, scale = references.npu_dynamic_quant(x, smooth_scales=smooth)
    assert steps.abs().amax(-1).tolist() == [127] * 6
    zeros = torch.zeros(6, dtype=torch.int32)
    assert_close(steps * scale[:, None], torch.fake_quantize_per_channel_affine(x * smooth, scale, zeros, 0, -128, 127))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("rounded_up", [0, 1])
def test_mx_blocks_use_the_top_of_their_dtype_and_give_the_values_back(dtype, rounded_up):
    x = normal(5, 128) * 2.0 ** torch.randint(-9, 9, (5, 1))
    values, scales = references.npu_dynamic_mx_quant(x, dst_type=dtype, scale_alg=rounded_up)
    blocks, info = values.double().view(5, 4, 32), torch.finfo(dtype)
    assert blocks.abs().amax(-1).min() >= info.max / 2
    restored = blocks * scales.view(torch.float8_e8m0fnu).double().view(5, 4, 1)
    assert_close(restored.view(5, 128), x, rtol=info.eps / 2 if rounded_up else 0.125, atol=x.abs().max() * 1e-5)


def test_permuted_tokens_are_sorted_by_expert_and_come_back():
    tokens, experts, weights = normal(7, 4), torch.randint(3, (7, 2)), normal(7, 2)
    permuted, rows = references.npu_moe_token_permute(tokens, experts)
    assert experts.flatten()[rows.argsort()].diff().min() >= 0
    agree(references.npu_moe_token_unpermute(permuted, rows, weights), tokens * weights.sum(1, keepdim=True))


FROM_BNSD = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
}


def heads(key_heads=4):
    return normal(2, 4, 5, 8), normal(2, key_heads, 7, 8), normal(2, key_heads, 7, 8)


def infer(*tensors, layout="BNSD", **settings):
    return references.npu_fused_infer_attention_score_v2(*tensors, num_query_heads=4, input_layout=layout, **settings)


@pytest.mark.parametrize("key_heads", [4, 2])
@pytest.mark.parametrize("layout", FROM_BNSD)
def test_attention_layouts(layout, key_heads):
    tensors, laid_out = heads(key_heads), FROM_BNSD[layout]
    expected = laid_out(attend(*tensors, scale=0.3, enable_gqa=True))
    agree(references.npu_fusion_attention(*map(laid_out, tensors), 4, layout, scale=0.3)[0], expected)
    agree(infer(*map(laid_out, tensors), layout=layout, softmax_scale=0.3)[0], expected)


def test_attention_converts_its_layout_and_scales_by_one():
    tensors = heads()
    agree(infer(*tensors, layout="BNSD_BSND")[0], attend(*tensors, scale=1).transpose(1, 2))


def test_attention_masks():
    tensors, hidden = heads(), torch.rand(2, 1, 5, 7) < 0.3
    agree(infer(*tensors, atten_mask=hidden)[0], attend(*tensors, ~hidden, scale=1))
    agree(infer(*tensors, sparse_mode=2)[0], attend(*tensors, is_causal=True, scale=1))
    agree(infer(*tensors, sparse_mode=3)[0], attend(*tensors, causal_lower_right(5, 7), scale=1))


@pytest.mark.parametrize("lengths", [[6, 2], [3]], ids=["each", "shared"])
def test_attention_key_lengths(lengths):
    tensors, seen = heads(), torch.arange(7) < torch.tensor(lengths).view(-1, 1, 1, 1)
    expected = attend(*tensors, seen, scale=0.3)
    agree(infer(*tensors, actual_seq_kvlen=lengths, softmax_scale=0.3)[0], expected)
    first_version = {"actual_seq_lengths_kv": lengths, "num_heads": 4, "scale": 0.3, "input_layout": "BNSD"}
    agree(references.npu_fused_infer_attention_score(*tensors, **first_version)[0], expected)


def test_attention_keeps_packed_sequences_apart():
    tensors = [tensor[0] for tensor in heads()]
    seen = torch.block_diag(torch.ones(2, 4), torch.ones(3, 3)).bool()
    packed = [tensor.transpose(0, 1) for tensor in tensors]
    (output,) = infer(*packed, layout="TND", actual_seq_qlen=[2, 5], actual_seq_kvlen=[4, 7])
    agree(output, attend(*tensors, seen, scale=1).transpose(0, 1))


def test_attention_over_parts_of_the_keys_joins_to_the_whole():
    query, key, value = heads()
    parts = [infer(query, key[:, :, at], value[:, :, at], return_softmax_lse=True) for at in (slice(3), slice(3, 7))]
    (joined,) = references.npu_attention_update([s.flatten() for _, s in parts], [o.view(-1, 8) for o, _ in parts], 0)
    agree(joined.view_as(query), attend(query, key, value, scale=1))


def test_attention_log_sum_exp():
    tensors = heads()
    _, expected = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*tensors, scale=1)
    agree(infer(*tensors, return_softmax_lse=True)[1], expected[..., None])


@pytest.mark.parametrize("call", CALLS, ids=lambda call: f"{call.operator}-{call.variant}")
def test_every_call_has_a_finite_reference(call):
    """A NaN would be compared as a NaN, and would check no arithmetic."""
    args, kwargs = call.arguments(torch.float16)
    output = getattr(references, call.reference or call.operator)(*args, **kwargs)
    results = tree_leaves(output if call.returns else args)
    assert len(results) == (call.results or max(len(results), 1))
    assert all(0 < result.double().abs().max() < math.inf for result in results)
