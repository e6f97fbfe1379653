"""A target answers what differs between devices."""

import os
from pathlib import Path
from typing import Any

from npu_conformance.errors import SetupError
from npu_conformance.targets.base import Survey, Target

__all__ = ["Survey", "Target", "choose_target", "make_target"]

_SHAPING_OPTIONS = {
    "cards": ("--npu-sim-cards", ("sim", "emulator")),
    "memory": ("--npu-sim-memory", ("sim", "emulator")),
    "faults": ("--npu-sim-fault", ("sim",)),
    "chip": ("--npu-sim-chip", ("emulator",)),
    "wheel": ("--npu-wheel", ("emulator",)),
}


def choose_target(name: str) -> str:
    """Resolve `auto`. A broken Ascend set-up still gives `ascend`, so that it fails with a diagnosis."""
    from npu_conformance.targets.ascend import ascend_is_present

    if name != "auto":
        return name
    if ascend_is_present():
        return "ascend"
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        raise SetupError(
            "Found neither torch_npu nor an Ascend driver. Because CI is set, the simulator is not chosen for you: "
            "a pipeline that means to simulate must pass --npu-target=sim, or --npu-target=emulator."
        )
    return "sim"


def make_target(name: str, simulator: dict[str, Any], shared_folder: Path | None = None) -> Target:
    """`shared_folder` is where the processes of one run on one host may keep common state."""
    for key in simulator:
        option, targets = _SHAPING_OPTIONS.get(key, (key, ("sim",)))
        if name not in targets:
            raise SetupError(f"{option} is for --npu-target={' or '.join(targets)}, but the target is {name}.")
    if name == "sim":
        from npu_conformance.targets.sim import SimTarget

        return SimTarget(shared_folder and shared_folder / "sim", **simulator)
    if name == "emulator":
        from npu_conformance.targets.emulator import EmulatorTarget

        return EmulatorTarget(shared_folder, **simulator)
    from npu_conformance.targets.ascend import AscendTarget
    from npu_conformance.targets.cpu import CpuTarget
    from npu_conformance.targets.cuda import CudaTarget

    return {"ascend": AscendTarget(), "cpu": CpuTarget(), "cuda": CudaTarget()}[name]
