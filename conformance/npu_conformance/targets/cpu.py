"""The host as the device. It tells a bug of Inductor from a bug of a device."""

from __future__ import annotations

import platform
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import psutil

from npu_conformance.targets.base import Survey, Target
from npu_conformance.targets.cpp_compiler import CPP_KERNEL_CALL, missing_compiler, torch_version

if TYPE_CHECKING:
    import torch


class CpuTarget(Target):
    name = "cpu"
    device_type = "cpu"

    def survey(self, thorough: bool = False, only: Sequence[int] = ()) -> Survey:
        memory = psutil.virtual_memory()
        return Survey(
            cards=[0],
            memory=[[memory.available, memory.total]],
            chip=platform.machine(),
            versions={"torch": torch_version()},
            backends={"inductor": missing_compiler()},
        )

    def devices(self) -> list[torch.device]:
        import torch

        return [torch.device("cpu")]

    def seed(self, seed: int) -> None:
        pass

    def empty_cache(self) -> None:
        pass

    def memory_allocated(self, device: torch.device) -> int:
        return 0  # torch keeps no count for the host, so no leak is found here

    def memory_info(self, device: torch.device) -> tuple[int, int]:
        memory = psutil.virtual_memory()
        return memory.available, memory.total

    def kernel_pattern(self, backend: str) -> re.Pattern[str] | None:
        return CPP_KERNEL_CALL if backend == "inductor" else None
