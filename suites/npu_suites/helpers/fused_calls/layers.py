"""Calls of normalisation, activations and rotary embeddings."""

from functools import partial
from typing import Any

import torch

from npu_suites.helpers.fused_calls.call import HALVES, Arguments, FusedCall, normal, random_mask


def _rotary(shape: tuple[int, ...], angles: tuple[int, ...], dtype: torch.dtype, **kwargs: Any) -> Arguments:
    angle = torch.randn(angles) * 3
    return (torch.randn(shape, dtype=dtype), angle.cos().to(dtype), angle.sin().to(dtype)), kwargs


def _masked_logits(mask: tuple[int, ...], dtype: torch.dtype) -> Arguments:
    return (torch.randn(2, 3, 32, 64, dtype=dtype), random_mask(*mask)), {"scale": 0.5}


CALLS = [
    FusedCall("npu_rms_norm", "last_axis", normal((3, 5, 136), (136,)), 2),
    FusedCall("npu_rms_norm", "two_axes", normal((3, 5, 24), (5, 24)), 2),
    FusedCall("npu_rms_norm", "epsilon", normal((7, 67), (67,), size=0.25, epsilon=0.125), 2),
    FusedCall("npu_add_rms_norm", "last_axis", normal((3, 5, 136), (3, 5, 136), (136,)), 3, trains=False),
    FusedCall("npu_add_rms_norm", "epsilon", normal((7, 64), (7, 64), (64,), epsilon=0.5), 3, trains=False),
    FusedCall("npu_swiglu", "last_axis", normal((3, 5, 134))),
    FusedCall("npu_swiglu", "middle_axis", normal((3, 6, 35), dim=1)),
    FusedCall("npu_geglu", "tanh", normal((3, 5, 134)), 1),
    FusedCall("npu_geglu", "erf", normal((3, 5, 134), approximate=0), 1),
    FusedCall("npu_geglu", "activate_left", normal((3, 5, 134), activate_left=True), 1),
    FusedCall("npu_rotary_mul", "half_BSND", partial(_rotary, (2, 9, 3, 128), (1, 9, 1, 128))),
    FusedCall("npu_rotary_mul", "half_BNSD", partial(_rotary, (2, 3, 9, 128), (1, 1, 9, 128))),
    FusedCall("npu_rotary_mul", "interleave", partial(_rotary, (2, 9, 3, 64), (1, 9, 1, 64), rotary_mode="interleave")),
    FusedCall("npu_fast_gelu", "matrix", normal((33, 67), size=2)),
    FusedCall("npu_scaled_masked_softmax", "full_mask", partial(_masked_logits, (2, 3, 32, 64))),
    FusedCall("npu_scaled_masked_softmax", "shared_mask", partial(_masked_logits, (2, 1, 32, 64))),
    FusedCall("npu_clipped_swiglu", "interleaved", normal((9, 128), size=5), trains=False),
    FusedCall(
        "npu_clipped_swiglu",
        "halves",
        normal((3, 5, 64), size=3, alpha=1.0, limit=2.0, bias=0.5, interleaved=False),
        trains=False,
    ),
    FusedCall("npu_interleave_rope", "BNSD", partial(_rotary, (2, 3, 9, 64), (2, 1, 9, 64)), None, HALVES, False),
]
