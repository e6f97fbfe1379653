"""Runs a command in a virtual environment in which torch_npu seems installed, over the emulator's runtime.

The `ascend` target then finds it as it would on a machine with cards. The settings come from the environment, and each
may also be spelled with STAND_IN_ in place of NPU_EMULATOR_:

    NPU_EMULATOR_CARDS          how many cards are installed (2)
    NPU_EMULATOR_MEMORY_MB      the size of each card, such as 512,2048; the last serves for the rest (1024)
    NPU_EMULATOR_SOC            the chip's name (Ascend910B4)
    NPU_EMULATOR_CANN           the version that it reports (8.5.0)
    NPU_EMULATOR_TRACE          a file to which every process appends a "pid call" line for each call to the runtime
    NPU_EMULATOR_HOST_KERNELS   0 gives torch_npu's operators no values from the CPU, and most of them then fail
    TASK_QUEUE_ENABLE           1 turns on torch_npu's task queue, which stand_in_controls.fail_next_kernel poisons (0)
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[3] / "plugins"))  # for a Python that has not installed it

from npu_emulator import EmulatorError as StandInError
from stand_in.environment import PINNED_VERSION, StandIn
from stand_in.mutations import Mutation

__all__ = ["PINNED_VERSION", "Mutation", "StandIn", "StandInError"]
