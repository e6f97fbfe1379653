"""Calls of torch_npu's fused operators, each inside the limits that its documentation gives for Atlas A2."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from npu_conformance import Case, fused_references
from npu_conformance.dtypes import FLOATS

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_HALVES = ("float16", "bfloat16")
_HEADS, _HEAD_SIZE = 4, 128
_FIXED_MASK_SIZE = 2048


@dataclass(frozen=True)
class FusedCall:
    operator: str
    variant: str
    arguments: Callable[[torch.dtype], Arguments]
    results: int | None = None  # how many of a tuple's have a reference
    dtypes: tuple[str, ...] = FLOATS
    trains: bool = True

    def case(self, dtype: torch.dtype, gradients: bool = False) -> Case:
        args, kwargs = self.arguments(dtype)
        for argument in args:
            if isinstance(argument, Tensor) and argument.is_floating_point():
                argument.requires_grad_(gradients)
        operator, results = getattr(torch.ops.npu, self.operator), self.results

        def call(*args: Any, **kwargs: Any) -> Any:
            output = operator(*args, **kwargs)
            return output if results is None else output[:results]

        return Case(
            self.variant,
            call,
            args,
            kwargs,
            reference=getattr(fused_references, self.operator),
            differentiate=None if results is None else lambda output: output[0],
            outputs_on_device=True,
        )


def _normal(*shapes: tuple[int, ...], size: float = 1, **kwargs: Any) -> Callable[[torch.dtype], Arguments]:
    return lambda dtype: (tuple(torch.randn(shape, dtype=dtype) * size for shape in shapes), kwargs)


def _rotary(shape: tuple[int, ...], angles: tuple[int, ...], dtype: torch.dtype, **kwargs: Any) -> Arguments:
    angle = torch.randn(angles) * 3
    return (torch.randn(shape, dtype=dtype), angle.cos().to(dtype), angle.sin().to(dtype)), kwargs


def _mask(*shape: int) -> Tensor:
    mask = torch.rand(shape) < 0.3
    mask[..., 0] = False  # what a row with nothing left gives is not documented
    return mask


def _masked_logits(mask: tuple[int, ...], dtype: torch.dtype) -> Arguments:
    return (torch.randn(2, 3, 32, 64, dtype=dtype), _mask(*mask)), {"scale": 0.5}


def _distinct_logits(rows: tuple[int, ...], k: int, dtype: torch.dtype) -> Arguments:
    """With no ties, only one choice of experts is right."""
    return ((torch.rand(*rows, 16).argsort(-1) / 4 - 2).to(dtype),), {"k": k}


def _quantizable(smooth: bool, dtype: torch.dtype) -> Arguments:
    """Nothing falls halfway between two steps, so one rounding is right. Both dtypes hold every value exactly."""
    steps = torch.randint(-126, 127, (3, 5, 64)).float()
    steps += (steps.abs() < 32) * torch.randint(-1, 2, steps.shape) / 4
    steps[..., 7] = torch.tensor([127, -127, 127, -127, 127])
    x = steps * 2.0 ** torch.randint(-6, 0, (3, 5, 1))
    scales = 2.0 ** torch.randint(-1, 3, (64,))
    return (((x / scales).to(dtype),), {"smooth_scales": scales.to(dtype)}) if smooth else ((x.to(dtype),), {})


@dataclass(frozen=True)
class _Attention:
    layout: str
    queries: int = 32
    keys: int = 48
    key_heads: int = _HEADS
    masked: bool = False
    sparse_mode: int = 0
    query_lengths: tuple[int, ...] = ()
    key_lengths: tuple[int, ...] = ()
    sums: bool = False

    def training(self, dtype: torch.dtype) -> Arguments:
        return (*self._tensors(dtype), _HEADS, self.layout), {"scale": _HEAD_SIZE**-0.5, **self._shared()}

    def inference(self, dtype: torch.dtype) -> Arguments:
        return self._tensors(dtype), {
            "num_query_heads": _HEADS,
            "num_key_value_heads": self.key_heads,
            "softmax_scale": _HEAD_SIZE**-0.5,
            "input_layout": self.layout,
            "return_softmax_lse": self.sums,
            **self._shared(),
        }

    def first_version(self, dtype: torch.dtype) -> Arguments:
        args, kwargs = self.inference(dtype)
        return args, {fused_references.FIRST_VERSION_NAMES.get(name, name): value for name, value in kwargs.items()}

    def _tensors(self, dtype: torch.dtype) -> tuple[Tensor, ...]:
        def tensor(tokens: int, heads: int) -> Tensor:
            sizes = {"B": 2, "S": tokens, "T": tokens, "N": heads, "D": _HEAD_SIZE, "H": heads * _HEAD_SIZE}
            return torch.randn([sizes[axis] for axis in self.layout.partition("_")[0]], dtype=dtype)

        return tensor(self.queries, _HEADS), tensor(self.keys, self.key_heads), tensor(self.keys, self.key_heads)

    def _shared(self) -> dict[str, Any]:
        lengths = {"actual_seq_qlen": self.query_lengths, "actual_seq_kvlen": self.key_lengths}
        named: dict[str, Any] = {name: list(value) for name, value in lengths.items() if value}
        if self.sparse_mode:
            fixed = torch.ones(_FIXED_MASK_SIZE, _FIXED_MASK_SIZE, dtype=torch.bool).triu(1)
            named |= {"sparse_mode": self.sparse_mode, "atten_mask": fixed}
        elif self.masked:
            named["atten_mask"] = _mask(2, 1, self.queries, self.keys)
        return named


_ANY_ATTENTION = {
    **{layout: _Attention(layout) for layout in ("BSH", "BSND", "BNSD")},
    "TND": _Attention("TND", query_lengths=(11, 32), key_lengths=(30, 48)),
    "grouped": _Attention("BNSD", key_heads=2),
    "masked": _Attention("BNSD", masked=True),
    "causal_top_left": _Attention("BNSD", sparse_mode=2),
    "causal_bottom_right": _Attention("BNSD", sparse_mode=3),
}
_TRAINING = {**_ANY_ATTENTION, "SBH": _Attention("SBH")}
_INFERENCE = {
    "decode": _Attention("BSH", queries=1, keys=128, key_lengths=(100, 37)),
    "decode_one_length": _Attention("BNSD", queries=1, keys=128, key_lengths=(77,)),
    "decode_grouped": _Attention("BSH", queries=1, keys=128, key_heads=2, key_lengths=(1, 128)),
    **_ANY_ATTENTION,
    "BNSD_BSND": _Attention("BNSD_BSND"),
    "lse": _Attention("BNSD", sums=True),
}

CALLS = [
    FusedCall("npu_rms_norm", "last_axis", _normal((3, 5, 136), (136,)), 2),
    FusedCall("npu_rms_norm", "two_axes", _normal((3, 5, 24), (5, 24)), 2),
    FusedCall("npu_rms_norm", "epsilon", _normal((7, 67), (67,), size=0.25, epsilon=0.125), 2),
    FusedCall("npu_add_rms_norm", "last_axis", _normal((3, 5, 136), (3, 5, 136), (136,)), 3, trains=False),
    FusedCall("npu_add_rms_norm", "epsilon", _normal((7, 64), (7, 64), (64,), epsilon=0.5), 3, trains=False),
    FusedCall("npu_swiglu", "last_axis", _normal((3, 5, 134))),
    FusedCall("npu_swiglu", "middle_axis", _normal((3, 6, 35), dim=1)),
    FusedCall("npu_geglu", "tanh", _normal((3, 5, 134)), 1),
    FusedCall("npu_geglu", "erf", _normal((3, 5, 134), approximate=0), 1),
    FusedCall("npu_geglu", "activate_left", _normal((3, 5, 134), activate_left=True), 1),
    FusedCall("npu_rotary_mul", "half_BSND", partial(_rotary, (2, 9, 3, 128), (1, 9, 1, 128))),
    FusedCall("npu_rotary_mul", "half_BNSD", partial(_rotary, (2, 3, 9, 128), (1, 1, 9, 128))),
    FusedCall("npu_rotary_mul", "interleave", partial(_rotary, (2, 9, 3, 64), (1, 9, 1, 64), rotary_mode="interleave")),
    FusedCall("npu_fast_gelu", "matrix", _normal((33, 67), size=2)),
    FusedCall("npu_scaled_masked_softmax", "full_mask", partial(_masked_logits, (2, 3, 32, 64))),
    FusedCall("npu_scaled_masked_softmax", "shared_mask", partial(_masked_logits, (2, 1, 32, 64))),
    FusedCall("npu_moe_gating_top_k_softmax", "two_of_16", partial(_distinct_logits, (9,), 2), 2, trains=False),
    FusedCall("npu_moe_gating_top_k_softmax", "batched", partial(_distinct_logits, (3, 5), 4), 2, trains=False),
    FusedCall("npu_dynamic_quant", "per_token", partial(_quantizable, False), 2, _HALVES, trains=False),
    FusedCall("npu_dynamic_quant", "smoothed", partial(_quantizable, True), 2, _HALVES, trains=False),
    *(FusedCall("npu_fusion_attention", name, each.training, 1) for name, each in _TRAINING.items()),
    *(
        FusedCall("npu_fused_infer_attention_score", name, each.first_version, 1 + each.sums, _HALVES, trains=False)
        for name, each in _INFERENCE.items()
    ),
    *(
        FusedCall("npu_fused_infer_attention_score_v2", name, each.inference, 1 + each.sums, _HALVES, trains=False)
        for name, each in _INFERENCE.items()
    ),
]
