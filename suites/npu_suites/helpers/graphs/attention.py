"""Calls of the attention operators that take sequence lengths from the host.

Queries and keys are zero and each length is a power of two, so each output is an exact mean of the values in sight.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from npu_suites.helpers.graphs.exact import Numbers

HEADS, HEAD_SIZE, CACHE_LENGTH = 8, 128, 16
_PADDED = [[16, 8], [4, 2], [2, 16]]
_PACKED = [[8, 4, 4], [4, 4, 8], [4, 8, 4]]


@dataclass(frozen=True)
class Form:
    operator: str
    layout: str
    length_names: tuple[str, str]  # for the queries and for the keys
    options: dict[str, Any] = field(default_factory=dict)
    needs: str = "npu:NPUGraph.update"
    result: int = 0  # the output that is compared
    documented: int = 1  # the number of outputs, from the first, that have a meaning

    @property
    def lengths(self) -> list[list[int]]:
        return _PACKED if self.layout == "TND" else _PADDED


def _first_version(layout: str, lse: bool = False) -> Form:
    names, options = ("actual_seq_lengths", "actual_seq_lengths_kv"), {"num_heads": HEADS, "softmax_lse_flag": lse}
    return Form("npu_fused_infer_attention_score", layout, names, options, documented=2)


def _second_version(layout: str, lse: bool = False) -> Form:
    names, options = ("actual_seq_qlen", "actual_seq_kvlen"), {"num_query_heads": HEADS, "return_softmax_lse": lse}
    return Form("npu_fused_infer_attention_score_v2", layout, names, options, "npu._npugraph_handlers", documented=2)


def _training(operator: str, result: int) -> Form:
    names, needs = ("actual_seq_qlen", "actual_seq_kvlen"), "npu._npugraph_handlers._fa3_graph_handler"
    return Form(operator, "TND", names, {"head_num": HEADS}, needs, result, documented=3)


FORMS = {
    "v1": _first_version("BSH"),
    "v1_heads_first": _first_version("BNSD", lse=True),
    "v1_transposing": _first_version("BNSD_BSND"),
    "v1_packed": _first_version("TND", lse=True),
    "v2": _second_version("BSH"),
    "v2_heads_first": _second_version("BNSD", lse=True),
    "v2_transposing": _second_version("BNSD_BSND"),
    "v2_packed": _second_version("TND", lse=True),
    "training": _training("npu_fusion_attention_v3", 0),
    "training_backward": _training("npu_fusion_attention_grad_v3", 2),
}


class Attention:
    """Holds the device tensors of one call, which stay at their addresses."""

    def __init__(self, form: Form, numbers: Numbers) -> None:
        self.form, self._numbers = form, numbers
        self._operator = getattr(torch.ops.npu, form.operator)
        self._is_packed, self._is_backward = form.layout == "TND", "grad" in form.operator
        self._given, _, wanted = form.layout.partition("_")
        self._wanted = wanted or self._given
        values = self._new_values()
        self._values, self._value = values, self._in_layout(values, self._given).to(numbers.device)
        self._key = torch.zeros_like(self._value)
        queries = torch.zeros_like(values if self._is_packed else values[:, :2])
        self._query = self._in_layout(queries, self._given).to(numbers.device)
        self._saved = {}
        if self._is_backward:
            self._saved = {"attention_in": torch.zeros_like(self._query)}
            statistics = torch.zeros(CACHE_LENGTH, HEADS, 8, device=numbers.device)
            self._saved |= {"softmax_max": statistics, "softmax_sum": statistics + 1}

    def renew(self) -> None:
        self._values = self._new_values()
        self._value.copy_(self._in_layout(self._values, self._given))

    def host_arguments(self, lengths: list[int]) -> dict[str, Any]:
        if not self._is_packed:
            return {self.form.length_names[1]: list(lengths)}
        ends = list(itertools.accumulate(lengths))
        return {name: torch.tensor(ends) if "v3" in self.form.operator else ends for name in self.form.length_names}

    def __call__(self, lengths: list[int] | None, **keywords: Any) -> Any:
        tensors = self._query, self._key, self._value, *([self._value] if self._is_backward else [])
        given = {**(self.host_arguments(lengths) if lengths else {}), **self._saved, **self.form.options, **keywords}
        overload = self._operator.out if "out" in keywords else self._operator
        return overload(*tensors, input_layout=self.form.layout, **given)

    def expected(self, lengths: list[int]) -> Tensor:
        if self._is_packed:
            parts = self._values.float().split(lengths, 1)
            means = torch.cat([part.mean(1, keepdim=True).expand_as(part) for part in parts], 1)
        else:
            rows = [values[:length].float().mean(0) for values, length in zip(self._values, lengths, strict=True)]
            means = torch.stack(rows)[:, None].expand(-1, 2, -1, -1)
        return self._in_layout(means.half(), self._wanted)

    def _new_values(self) -> Tensor:
        return self._numbers(1 if self._is_packed else 2, CACHE_LENGTH, HEADS, HEAD_SIZE, dtype=torch.float16).cpu()

    @staticmethod
    def _in_layout(bsnd: Tensor, layout: str) -> Tensor:
        views = {"BSND": bsnd, "BNSD": bsnd.transpose(1, 2), "BSH": bsnd.flatten(2), "TND": bsnd[0]}
        return views[layout].contiguous()
