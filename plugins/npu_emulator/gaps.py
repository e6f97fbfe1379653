"""A gap is something that the emulator was asked to do and cannot.

Each one is appended to the file that NPU_EMULATOR_GAPS names, by the C runtime, in this process or in a child. So it is
known even where the error was caught: by torch_npu, or by a test that expects a RuntimeError.
"""

import os
from pathlib import Path

from npu_emulator import native
from npu_emulator.errors import NotEmulated

VARIABLE = "NPU_EMULATOR_GAPS"
NO_CPU_KERNEL = "compute an operator that has no CPU kernel"  # NO_VALUES in csrc/emulator.h
GENERATED_KERNEL = "interpret an operation of a generated kernel"


def record(reason: str, detail: str) -> NotEmulated:
    """Record a gap, and return the error to raise. `reason` continues "the emulator cannot", and names no operator."""
    detail = " ".join(detail.split())[:300]
    native.runtime().npuEmulatorRecordGap(reason.encode(), detail.encode(errors="replace"))
    return NotEmulated(f"the emulator cannot {reason}: {detail}")


def take() -> list[tuple[str, str]]:
    """The reason and the detail of each gap since the last call."""
    path = os.environ.get(VARIABLE, "")
    if not os.path.exists(path):
        return []
    lines = Path(path).read_text("utf-8", errors="replace").splitlines()
    os.unlink(path)
    parts = (line.partition("\t") for line in dict.fromkeys(lines))
    return [(f"the emulator cannot {reason}", detail) for reason, _, detail in parts]
