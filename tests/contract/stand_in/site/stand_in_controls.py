"""What a program that `stand_in run` starts can tell the runtime, or ask of it."""

from npu_emulator.native import VECTOR_CORE_EXCEPTION, fail_next_kernel, kernels_run

__all__ = ["VECTOR_CORE_EXCEPTION", "fail_next_kernel", "kernels_run"]
