"""Estimates the host memory that checking a case takes, so that one that cannot fit is refused before it starts."""

import psutil

from npu_conformance.cases import Case, named_tensors
from npu_conformance.errors import CheckFailed
from npu_conformance.utils.byte_sizes import format_size
from npu_reports.outcomes import Outcome

# benchmarks/model_memory.py measures the first.
_BYTES_WITH_GRADIENT = 80
_BYTES_WITHOUT_GRADIENT = 40
_ALWAYS_FITS = 64 << 20


def shortage(elements: int, with_gradient: int = 0) -> str:
    """Why a case with this many elements does not fit, or "". `with_gradient` counts those of them that have one."""
    needed = (elements - with_gradient) * _BYTES_WITHOUT_GRADIENT + with_gradient * _BYTES_WITH_GRADIENT
    if needed <= _ALWAYS_FITS or needed <= (available := psutil.virtual_memory().available):
        return ""
    return (
        f"needs about {format_size(needed)} of host memory for {elements:,} elements; {format_size(available)} is free"
    )


def require_host_memory(case: Case, grad_enabled: bool) -> None:
    tensors = {id(tensor): tensor for tensor in named_tensors(case.args, case.kwargs).values()}.values()
    with_gradient = sum(tensor.numel() for tensor in tensors if tensor.requires_grad and grad_enabled)
    if lacking := shortage(sum(tensor.numel() for tensor in tensors), with_gradient):
        advice = "Use npu_compare_calls, which holds one operator call at a time, or check a part of the model."
        raise CheckFailed(Outcome.FAIL, f"{case.name} {lacking}", [advice])
