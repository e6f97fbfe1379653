"""Calls of attention."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from npu_conformance import fused_references
from npu_suites.helpers.fused_calls.call import HALVES, Arguments, FusedCall, random_mask

_HEADS, _HEAD_SIZE = 4, 128

_FIXED_MASK_SIZE = 2048
_NO_GRAPH_MODE = "npu_fusion_attention is documented not to support graph mode; npu_fusion_attention_v3 is compiled"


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
            named["atten_mask"] = random_mask(2, 1, self.queries, self.keys)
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


def _parts(update_type: int, dtype: torch.dtype) -> Arguments:
    sums, outputs = [torch.randn(40) * 3 for _ in range(3)], [torch.randn(40, 64, dtype=dtype) for _ in range(3)]
    return (sums, outputs, update_type), {}


CALLS = [
    *(
        FusedCall("npu_fusion_attention", name, each.training, 1, not_compiled=_NO_GRAPH_MODE)
        for name, each in _TRAINING.items()
    ),
    *(
        FusedCall("npu_fusion_attention_v3", name, each.training, 1, reference="npu_fusion_attention")
        for name, each in _TRAINING.items()
        if not each.query_lengths  # this version takes them as tensors
    ),
    *(
        FusedCall("npu_fused_infer_attention_score", name, each.first_version, 1 + each.sums, HALVES, trains=False)
        for name, each in _INFERENCE.items()
    ),
    *(
        FusedCall("npu_fused_infer_attention_score_v2", name, each.inference, 1 + each.sums, HALVES, trains=False)
        for name, each in _INFERENCE.items()
    ),
    FusedCall("npu_attention_update", "output", partial(_parts, 0), 1, trains=False),
    FusedCall("npu_attention_update", "lse", partial(_parts, 1), 2, trains=False),
]
