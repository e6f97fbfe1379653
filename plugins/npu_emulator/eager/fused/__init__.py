"""The `npu_*` operators on the host, from PyTorch's own functions. They share no code with the suite's references.

Each takes the arguments of the wheel's schema, by name and with the wheel's defaults. It computes in float64, and
the wheel's wrapper decides shapes and dtypes. An argument that a kernel does not implement must have its default.
"""

from npu_emulator.eager.fused import attention, layers, matmul, quantisation, routing  # noqa: F401  (they fill KERNELS)
from npu_emulator.eager.fused.registry import KERNELS, gradients, operators

__all__ = ["KERNELS", "gradients", "operators"]
