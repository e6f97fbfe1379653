"""Calls of fused operators that have only shapes and dtypes. Their tensors are on the meta device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class ShapedCall:
    operator: str
    variant: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


CALLS: list[ShapedCall] = []


def call(names: str, *args: Any, **kwargs: Any) -> None:
    """Adds this call for each name. A name has no `npu_`, and may end in `-variant`."""
    for name in names.split():
        operator, _, variant = name.partition("-")
        CALLS.append(ShapedCall(f"npu_{operator}", variant or "plain", args, kwargs))


def _of(dtype: torch.dtype) -> Callable[..., Tensor]:
    return lambda *shape: torch.empty(shape, dtype=dtype, device="meta")


f16, bf16, f32 = map(_of, (torch.float16, torch.bfloat16, torch.float32))
i8, i32, i64, flags = map(_of, (torch.int8, torch.int32, torch.int64, torch.bool))
X, ROW, WIDE_ROW, STATISTIC = f16(2, 6, 64), f16(64), f32(64), f32(2, 6, 1)
TOKENS, HEADS, ANGLES = f16(12, 64), f16(2, 6, 4, 128), f16(2, 6, 1, 128)
E4M3 = torch.float8_e4m3fn

# Normalisation
call("rms_norm gemma_rms_norm", X, ROW)
call("rms_norm_backward", X, X, ROW, STATISTIC)
call("add_rms_norm add_rms_norm_cast add_rms_norm_v2 add_rms_norm_v2_functional", X, X, ROW)
call("add_rms_norm_dynamic_quant", X, X, ROW)
call("add_rms_norm_dynamic_quant-smoothed", X, X, ROW, smooth_scale1=ROW, smooth_scale2=ROW)
call("add_rms_norm_dynamic_mx_quant", X, X, ROW, dst_type=E4M3)
call("add_rms_norm_dynamic_mx_quant-float4", X, X, ROW)
call("add_rms_norm_quant", X, X, ROW, WIDE_ROW, i32(64))
call("rms_norm_dynamic_mx_quant", X, ROW, dst_type=E4M3)
call("rms_norm_quant", X, ROW, ROW, f16(1), i8(1))
call("add_layer_norm", X, X, ROW, ROW)
call("add_layer_norm-with_sum", X, X, ROW, ROW, 1e-5, True)
call("deep_norm", X, X, ROW, ROW)
call("deep_norm_backward", X, X, X, ROW, STATISTIC, STATISTIC)
call("group_norm_silu", f16(2, 8, 5, 5), f16(8), f16(8), 4)
call("group_norm_swish", f16(2, 8, 5, 5), 4, f16(8), f16(8))

# Activations and losses
call("swiglu geglu clipped_swiglu gelu gelu_mul fast_gelu", X)
call("swiglu-axis geglu-axis clipped_swiglu-axis", X, dim=1)
call("gelu_backward fast_gelu_backward", X, X)
call("swiglu_backward", f16(2, 6, 32), X)
call("geglu_grad", f16(2, 6, 32), X, f16(2, 6, 32))
call("scaled_masked_softmax", f16(2, 3, 32, 64), flags(2, 1, 32, 64))
call("scaled_masked_softmax_backward", f16(2, 3, 32, 64), f16(2, 3, 32, 64), flags(2, 1, 32, 64), 0.5, False)
call("masked_softmax_with_rel_pos_bias", f16(2, 3, 4, 16, 16), f16(3, 16, 16), f16(4, 16, 16))
call("cross_entropy_loss", TOKENS, i64(12))
call("cross_entropy_loss-none", TOKENS, i64(12), reduction="none")
call("cross_entropy_loss_backward", f16(1), TOKENS, i64(12))
call("top_k_top_p", TOKENS, f16(12), i32(12))

# Rotary embeddings
call("rotary_mul", HEADS, ANGLES, ANGLES)
call("rotary_mul_backward", HEADS, HEADS, ANGLES, ANGLES)
call("interleave_rope", f16(2, 4, 6, 64), f16(2, 1, 6, 64), f16(2, 1, 6, 64))
call("apply_rotary_pos_emb", HEADS, f16(2, 6, 2, 128), ANGLES, ANGLES)
call("mrope", i64(12), f16(12, 512), f16(12, 256), f16(32, 128), 128)
_LATENT = f16(2, 1, 6, 576), f16(512), f16(2, 1, 6, 64), f16(2, 1, 6, 64)
_PAGED = i64(12), f16(4, 128, 1, 64), f16(4, 128, 1, 512)
for _name in ("kv_rmsnorm_rope_cache", "kv_rmsnorm_rope_cache_v2", "kv_rmsnorm_rope_cache_v2_functional"):
    call(_name, *_LATENT, *_PAGED, cache_mode="PA", is_output_kv=True)

# Quantisation
call("dynamic_quant dynamic_quant_asymmetric", X)
call("dynamic_quant-int4 dynamic_quant_asymmetric-int4", X, dst_type=torch.quint4x2)
call("dynamic_block_quant", f16(6, 300))
call("dynamic_block_quant-batched", f16(2, 6, 300))
call("dynamic_mx_quant dynamic_mx_quant_with_dual_axis dynamic_block_mx_quant", f16(96, 160), dst_type=E4M3)
call("dynamic_mx_quant-float4 dynamic_mx_quant_with_dual_axis-float4 dynamic_block_mx_quant-float4", f16(96, 160))
call("dynamic_mx_quant-rows", f16(96, 160), dst_type=E4M3, axis=0)
call("dynamic_dual_level_mx_quant", f16(6, 1024))
call("grouped_dynamic_mx_quant", f16(96, 160), i32(3))
call("grouped_dynamic_block_quant", f16(96, 256), i32(3))
call("quantize", TOKENS, WIDE_ROW, None, torch.qint8)
call("quantize-int4", TOKENS, WIDE_ROW, None, torch.quint4x2, -1, False)
call("group_quant", TOKENS, f32(3, 64), i32(3), dst_dtype=torch.qint8)
call("anti_quant", i8(12, 64), WIDE_ROW)
call("anti_quant-int4", i32(12, 8), WIDE_ROW, dst_dtype=torch.bfloat16, src_dtype=torch.quint4x2)
call("dequant_bias", i32(12, 64), WIDE_ROW, f32(12), None)
call("dequant_swiglu_quant", i32(12, 128), weight_scale=f32(1, 128), activation_scale=f32(12), quant_mode=1)
call("swiglu_quant", TOKENS, smooth_scales=f32(1, 32), quant_mode=1)
call("swiglu_mx_quant", f16(12, 256), dst_type=E4M3)
call("gelu_quant", X)
call("trans_quant_param", WIDE_ROW)
call("kronecker_quant", f16(6, 16, 64), f16(16, 16), f16(64, 64))
call(
    "quant_scatter quant_scatter_",
    i8(2, 4, 16, 64),
    i32(2),
    bf16(2, 4, 1, 64),
    bf16(1, 1, 1, 64),
    axis=-2,
    quant_axis=-1,
)
call("dtype_cast", X, torch.float32)

# Matrix products
_INT8 = i8(12, 64), i8(64, 32)
_BY_ROWS: dict[str, Any] = {"group_list": i64(3), "group_type": 0, "split_item": 2}
call("quant_matmul", *_INT8, i64(32))
call("quant_matmul-per_token", *_INT8, f32(32), pertoken_scale=f32(12), output_dtype=torch.bfloat16)
call("quant_matmul-broadcast", i8(2, 1, 12, 64), i8(3, 64, 32), f32(32), output_dtype=torch.int32)
call("quant_matmul-int4", i32(12, 8), i32(64, 4), i64(32), output_dtype=torch.float16)
call("quant_matmul_gelu", *_INT8, f32(12), f32(32))
call("quant_matmul_dequant", TOKENS, i8(32, 64), f32(32))
call("quant_grouped_matmul_dequant", TOKENS, i8(3, 32, 64), f32(3, 32), i64(3))
call("weight_quant_batchmatmul", TOKENS, i8(64, 32), f16(1, 32))
call("weight_quant_batchmatmul-to_int8", TOKENS, i8(64, 32), f16(1, 32), None, i64(1, 32))
call("weight_quant_batchmatmul-int4", TOKENS, i32(64, 4), f16(1, 32))
call("grouped_matmul", [TOKENS], [f16(3, 64, 32)], **_BY_ROWS)
call("grouped_matmul-to_int32", [i8(12, 64)], [i8(3, 64, 32)], output_dtype=torch.int32, **_BY_ROWS)
call("grouped_matmul-list", [TOKENS], [f16(64, 32), f16(64, 32)], group_list=[5, 12], group_type=0, split_item=3)
call("grouped_matmul-separate", [X, X], [f16(64, 32), f16(64, 16)], group_type=-1)
call("grouped_matmul_add grouped_matmul_add_", f32(3 * 64, 32), TOKENS, f16(12, 32), i64(3))
call("grouped_matmul_swiglu_quant", i8(12, 64), i8(3, 64, 128), i64(3), f32(3, 128), f32(12))
call("grouped_matmul_swiglu_quant_v2", i8(12, 64), [i8(3, 64, 128)], [f32(3, 128)], f32(12), i64(3))
call("transpose_batchmatmul", f16(3, 12, 128), f16(3, 128, 128))
call("transpose_batchmatmul-split", f16(4, 12, 128), f16(4, 128, 128), batch_split_factor=2)
call("transpose_batchmatmul-scale", f16(12, 3, 128), f16(3, 128, 128), scale=i64(384), perm_x1=[1, 0, 2])
call("fused_matmul", TOKENS, f16(64, 32))
call("ffn", X, f16(64, 128), f16(128, 64), "gelu")
call("linear", TOKENS, f16(32, 64))
call("linear_backward", f16(12, 32), TOKENS, f16(32, 64))
call("batch_gather_matmul batch_gather_matmul_", f16(12, 128), f16(12, 16), f16(2, 1, 128, 16), i32(12))

# Attention
_QKV, _PACKED = (f16(2, 4, 6, 128), f16(2, 4, 9, 128), f16(2, 4, 9, 128)), (f16(12, 4, 128),) * 3
_ENDS = {"actual_seq_qlen": [5, 12], "actual_seq_kvlen": [5, 12]}
_BNSD: dict[str, Any] = {"num_heads": 4, "input_layout": "BNSD"}
_SUMS = f32(2, 4, 6, 8)
_SAVED = {"softmax_max": _SUMS, "softmax_sum": _SUMS, "attention_in": _QKV[0]}
call("fusion_attention fusion_attention_v2 fusion_attention_v3", *_QKV, 4, "BNSD")
call("fusion_attention-TND fusion_attention_v2-TND", *_PACKED, 4, "TND", **_ENDS)
call("fusion_attention-narrow_values fusion_attention_v2-narrow_values", *_QKV[:2], f16(2, 4, 9, 64), 4, "BNSD")
call("fusion_attention-BSH fusion_attention_v2-BSH fusion_attention_v3-BSH", *[f16(2, 6, 512)] * 3, 4, "BSH")
call("fusion_attention_grad fusion_attention_grad_v2 fusion_attention_grad_v3", *_QKV, _QKV[0], 4, "BNSD", **_SAVED)
call("prompt_flash_attention fused_infer_attention_score", *_QKV, **_BNSD)
call("fused_infer_attention_score-lse", *_QKV, softmax_lse_flag=True, **_BNSD)
call("fused_infer_attention_score-to_int8", *_QKV, quant_scale2=f32(1), **_BNSD)
call(
    "fused_infer_attention_score_v2", *_PACKED, num_query_heads=4, input_layout="TND", return_softmax_lse=True, **_ENDS
)
call("incre_flash_attention", f16(2, 4, 1, 128), *_QKV[1:], **_BNSD)
call("attention_update", [f32(12)] * 2, [TOKENS] * 2, 0)
call("attention_update-lse", [f32(12)] * 2, [TOKENS] * 2, 1)
call("ring_attention_update", *[f16(6, 2, 512), _SUMS, _SUMS] * 2)
call("lightning_indexer", f16(2, 6, 64, 128), f16(2, 9, 1, 128), f16(2, 6, 64))

# Routing
_EXPERTS, _ORDER, _MAP = i32(12, 2), i32(24), flags(12, 4)
_COUNTED: dict[str, Any] = {"expert_num": 8, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
call("moe_gating_top_k_softmax moe_gating_top_k_softmax_v2", f16(12, 16), k=2)
call("moe_gating_top_k", f16(12, 256), 8, k_group=4, group_count=8, group_select_mode=1, norm_type=1)
call("moe_init_routing", TOKENS, _EXPERTS, _EXPERTS, 12)
call("moe_init_routing_v2", TOKENS, _EXPERTS, active_num=24, active_expert_range=[0, 8], **_COUNTED)
call("moe_init_routing_v2-quantised", TOKENS, _EXPERTS, active_expert_range=[2, 6], quant_mode=1, **_COUNTED)
call("moe_compute_expert_tokens", _ORDER, 8)
call("moe_finalize_routing", f16(24, 64), TOKENS, None, f16(8, 64), f16(12, 2), _ORDER, _EXPERTS)
call("moe_re_routing", i8(12, 64), i32(2, 4), per_token_scales=f32(12))
call("moe_token_permute", TOKENS, _EXPERTS)
call("moe_token_permute-dropping", TOKENS, _EXPERTS, 20)
call("moe_token_permute_grad", TOKENS, f16(24, 64), _EXPERTS, _ORDER)
call("moe_token_unpermute", f16(24, 64), _ORDER, f16(12, 2))
call("moe_token_unpermute_grad", f16(24, 64), TOKENS, _ORDER, f16(12, 2))
call("moe_token_permute_with_routing_map", TOKENS, _MAP, probs=f16(12, 4), num_out_tokens=24)
call("moe_token_unpermute_with_routing_map", f16(24, 64), _ORDER, [12, 64], probs=f16(12, 4), routing_map=_MAP)

# Caches and indices
_CACHE = f16(4, 16, 2, 32)
call("scatter_nd_update scatter_nd_update_", TOKENS, i64(3, 1), f16(3, 64))
call("scatter_list", [f16(4, 16, 64)] * 2, i32(2), f16(2, 4, 1, 64))
call("scatter_pa_kv_cache_functional", f16(5, 2, 32), f16(5, 2, 32), _CACHE, _CACHE, i32(5), cache_mode="Norm")
call("gather_pa_kv_cache_functional", _CACHE, _CACHE, i32(2, 2), i32(2), f16(9, 2, 32), f16(9, 2, 32))
call("gather_sparse_index", f32(4096, 64), i64(3, 5))
