"""Calls of torch_npu's fused operators, each inside the limits that its documentation gives for Atlas A2 or A5."""

from npu_suites.helpers.fused_calls import attention, layers, matmul, quantisation, routing
from npu_suites.helpers.fused_calls.call import FusedCall

__all__ = ["CALLS", "FusedCall"]

CALLS = [call for module in (layers, routing, quantisation, attention, matmul) for call in module.CALLS]
