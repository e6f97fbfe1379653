"""torch_npu's fused operators in plain PyTorch, under their own names and with their own parameters.

Each computes in float32 or wider, and rounds its results to the operator's dtypes. Parameters and results that the
documentation leaves open are left out. In every mask, True means masked out.
"""

from npu_conformance.fused_references.attention import (
    FIRST_VERSION_NAMES,
    npu_attention_update,
    npu_fused_infer_attention_score,
    npu_fused_infer_attention_score_v2,
    npu_fusion_attention,
)
from npu_conformance.fused_references.caches import (
    npu_gather_pa_kv_cache,
    npu_scatter_nd_update_,
    npu_scatter_pa_kv_cache,
)
from npu_conformance.fused_references.layers import (
    npu_add_rms_norm,
    npu_clipped_swiglu,
    npu_fast_gelu,
    npu_geglu,
    npu_interleave_rope,
    npu_rms_norm,
    npu_rotary_mul,
    npu_scaled_masked_softmax,
    npu_swiglu,
)
from npu_conformance.fused_references.matmul import npu_grouped_matmul, npu_quant_matmul, npu_transpose_batchmatmul
from npu_conformance.fused_references.quantisation import (
    npu_dynamic_block_quant,
    npu_dynamic_mx_quant,
    npu_dynamic_mx_quant_with_dual_axis,
    npu_dynamic_quant,
    npu_grouped_dynamic_mx_quant,
)
from npu_conformance.fused_references.routing import (
    npu_moe_gating_top_k_softmax,
    npu_moe_token_permute,
    npu_moe_token_unpermute,
)

__all__ = [
    "FIRST_VERSION_NAMES",
    "npu_add_rms_norm",
    "npu_attention_update",
    "npu_clipped_swiglu",
    "npu_dynamic_block_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_mx_quant_with_dual_axis",
    "npu_dynamic_quant",
    "npu_fast_gelu",
    "npu_fused_infer_attention_score",
    "npu_fused_infer_attention_score_v2",
    "npu_fusion_attention",
    "npu_gather_pa_kv_cache",
    "npu_geglu",
    "npu_grouped_dynamic_mx_quant",
    "npu_grouped_matmul",
    "npu_interleave_rope",
    "npu_moe_gating_top_k_softmax",
    "npu_moe_token_permute",
    "npu_moe_token_unpermute",
    "npu_quant_matmul",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_scaled_masked_softmax",
    "npu_scatter_nd_update_",
    "npu_scatter_pa_kv_cache",
    "npu_swiglu",
    "npu_transpose_batchmatmul",
]
