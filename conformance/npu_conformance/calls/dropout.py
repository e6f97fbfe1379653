"""A dropout is judged as the product with the mask that it drew, and by the share of elements that it kept."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from npu_conformance.calls.call import Call, Results

_FORWARD = {"native_dropout", "dropout", "_npu_dropout", "npu_dropout_do_mask"}
_BACKWARD = {"native_dropout_backward", "npu_dropout_backward"}
_DEVIATIONS_ALLOWED = 6
_ROUNDED_PROBABILITY = 2.0**-8  # a kernel may take it in bfloat16


@dataclass(frozen=True, eq=False)
class Dropout:
    name: str
    source: Tensor
    output: Tensor
    mask: Tensor
    keep: float  # the probability

    def __call__(self, source: Tensor, mask: Tensor) -> Tensor:
        return source * mask * (1 / self.keep if self.keep else 0)

    def __str__(self) -> str:
        return self.name

    def as_product(self) -> Call:
        return Call(self, {"input": self.source, "mask": self.mask})

    def rate_problem(self) -> str:
        kept = self.mask[self.source.abs() > torch.finfo(self.source.dtype).tiny]
        count, expected = int(kept.sum()), kept.numel() * self.keep
        allowed = _DEVIATIONS_ALLOWED * (math.sqrt(expected * (1 - self.keep)) + 1) + expected * _ROUNDED_PROBABILITY
        is_wrong = abs(count - expected) > allowed
        return f"it keeps {count} of {kept.numel()} elements, and should keep about {expected:.0f}" if is_wrong else ""


def as_dropout(call: Call, results: Results) -> Dropout | None:
    """torch_npu packs its masks into bits, in an order that it does not document. The zeros of the result show them."""
    given = call.arguments
    if not (call.short_name in _FORWARD or (call.short_name in _BACKWARD and given["mask"].dtype != torch.bool)):
        return None
    source, output, mask = next(iter(given.values())), next(iter(results.values())), results.get("output[1]")
    # A dropped infinity may become 0 or NaN.
    source, output = (each.masked_fill(~source.isfinite(), 0) for each in (source, output))
    keep = 1 / (given["scale"] or math.inf) if "scale" in given else 1 - given["p"] * (given.get("train") is not False)
    return Dropout(
        call.name, source, output, mask if mask is not None and mask.dtype == torch.bool else output != 0, keep
    )
