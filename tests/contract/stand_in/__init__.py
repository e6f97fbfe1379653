"""Runs the real torch_npu wheel with no Ascend software or hardware. It tests software paths, never Ascend's numerics.

The runtime takes its settings from the environment:

    STAND_IN_CARDS          how many cards are installed (2)
    STAND_IN_MEMORY_MB      the size of each card, such as 512,2048; the last serves for the rest (1024)
    STAND_IN_SOC            the chip's name (Ascend910B4)
    STAND_IN_CANN           the version that it reports (8.5.0)
    STAND_IN_TRACE          a file to which every process appends a "pid call" line for each call to the runtime
    STAND_IN_HOST_KERNELS   0 leaves torch_npu's own operators in place, and most of them then find no kernel
    TASK_QUEUE_ENABLE       1 turns on torch_npu's task queue, which stand_in_controls.fail_next_kernel poisons (0)
"""

from stand_in.cache import StandInError
from stand_in.environment import StandIn
from stand_in.wheel import PINNED_VERSION, Mutation

__all__ = ["PINNED_VERSION", "Mutation", "StandIn", "StandInError"]
