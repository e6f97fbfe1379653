"""Runs the real torch_npu wheel with no Ascend software or hardware. Importing this package loads no torch.

`setup/` builds what takes the place of CANN. `eager/`, `ascendc/` and `triton/` compute the values of the wheel's
operators and generated kernels on the CPU. docs/emulator.md says what a pass here can and cannot show.

PYTEST_DONT_REWRITE: a worker imports this package before pytest, which would otherwise warn about an installed copy.
"""

import os

from npu_emulator.errors import EmulatorError, NotEmulated
from npu_emulator.machine import Machine

__all__ = ["EmulatorError", "Machine", "NotEmulated", "install"]


def install(machine: Machine | None = None) -> None:
    """Make `import torch_npu` load the wheel on the emulator, here and in child processes. Call it before that import.

    The default machine is the one that the NPU_EMULATOR_* variables describe.
    """
    from npu_emulator.setup.installation import Installation

    installation = Installation.prepare(machine or Machine.from_environment())
    installation.enter()
    ours, users = installation.compile_cache(), os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(users, ours.name) if users else str(ours)
