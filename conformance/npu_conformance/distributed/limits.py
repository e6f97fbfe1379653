"""What each library of collectives documents as unsupported. Such a call may raise, but must not give wrong values."""

import torch

from npu_conformance.distributed.buffers import NOT_CONTIGUOUS
from npu_conformance.distributed.calls import CALLS
from npu_conformance.distributed.collective import Collective
from npu_conformance.dtypes import dtype_name
from npu_conformance.targets import Target
from npu_conformance.targets.ascend import AscendTarget

_BITWISE = ("BAND", "BOR", "BXOR")


def limit_of(collective: Collective, target: Target) -> str | None:
    if {collective.inputs, collective.outputs} & set(NOT_CONTIGUOUS):
        return "collectives take contiguous tensors"
    if isinstance(target, AscendTarget):
        return _of_hccl(collective)
    return _of_nccl(collective) if target.device_type == "cuda" else None


def _of_hccl(collective: Collective) -> str | None:
    """By the manual of HCCL's C interface, for Atlas A2. A later chip that computes such a call is checked."""
    dtype, op, uneven = collective.dtype, collective.op, collective.call.endswith("_uneven")
    if dtype.is_complex:
        return "HCCL has no complex types"
    if not CALLS[collective.call].reduces:
        return None
    if op in _BITWISE:
        return "HCCL has no bitwise reductions"
    # torch_npu widens bool and uint8 to int32 for the calls that work in place.
    is_widened = CALLS[collective.call].in_place
    if dtype == torch.float64 or (dtype in (torch.bool, torch.uint8) and not is_widened):
        return f"HCCL does not reduce {dtype_name(dtype)}"
    if op == "PRODUCT" and dtype in (torch.int16, torch.bfloat16):
        return f"HCCL has no product of {dtype_name(dtype)}"
    if uneven and (op == "PRODUCT" or dtype == torch.int64):
        return "HCCL's uneven reduce-scatter has no product and no int64"
    return None


def _of_nccl(collective: Collective) -> str | None:
    if collective.dtype == torch.int16 or collective.dtype.is_complex:
        return f"NCCL has no {dtype_name(collective.dtype)}"
    return "NCCL has no bitwise reductions" if collective.op in _BITWISE else None
