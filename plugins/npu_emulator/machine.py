"""The emulated machine. It travels to child processes, and to the C runtime, in environment variables."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from npu_emulator.errors import EmulatorError

MAX_CARDS = 16  # every release of torch_npu takes this many
# The names that torch_npu knows, in csrc/core/npu/NpuVariables.cpp. It takes any name that starts with Ascend950.
CHIPS = (
    *(f"Ascend910{model}" for model in ("B1", "B2", "B2C", "B3", "B4", "B4-1")),
    *(f"Ascend910_{model}" for model in (9391, 9392, 9381, 9382, 9372, 9362, 9363)),
    "Ascend950PR_9579",
    *(f"Ascend910{model}" for model in ("PremiumA", "ProA", "A", "ProB", "B")),
    *(f"Ascend310{model}" for model in ("P1", "P2", "P3", "P4", "P5", "P7", "B1", "B2", "B3", "B4")),
)
TRITON_BACKENDS = ("triton", "triton_experimental")  # those that need `Machine.triton`
TRITON_VARIABLE = "NPU_EMULATOR_TRITON"
MESSAGES_VARIABLE = "NPU_EMULATOR_MESSAGES"  # the folder for the messages between ranks; csrc/messages.c reads it
_VARIABLES = {
    "wheel": "NPU_EMULATOR_WHEEL",
    "chip": "NPU_EMULATOR_SOC",
    "cann": "NPU_EMULATOR_CANN",
    "cards": "NPU_EMULATOR_CARDS",
    "memory_mb": "NPU_EMULATOR_MEMORY_MB",
}


@dataclass(frozen=True)
class Machine:
    wheel: str = ""  # a version, a .whl file or a folder; empty for the installed torch_npu or the matching release
    chip: str = "Ascend910B4"
    cann: str = "9.1.0"  # the version that the runtime reports, by which torch_npu chooses some of its paths
    cards: int = 2
    memory_mb: str = "4096"  # one size for each card, such as "512,2048"; the last one serves for the rest
    triton: bool = False  # whether triton-ascend is on the path

    def __post_init__(self) -> None:
        known = {name.lower(): name for name in CHIPS}
        if self.chip.lower() in known:
            object.__setattr__(self, "chip", known[self.chip.lower()])
        elif not (self.chip.startswith("Ascend950") and self.chip.replace("_", "").isalnum()):
            raise EmulatorError(f"Unknown chip {self.chip!r}. Choose one of: {', '.join(CHIPS)}.")
        if not 0 <= self.cards <= MAX_CARDS:
            raise EmulatorError(f"The emulator has at most {MAX_CARDS} cards, not {self.cards}.")
        if not all(size.isdecimal() and int(size) for size in self.memory_mb.split(",")):
            raise EmulatorError(f"An emulated card's memory is a whole number of MiB from 1, not {self.memory_mb!r}.")

    @classmethod
    def from_environment(cls, **changes: Any) -> Machine:
        given: dict[str, Any] = {name: os.environ[key] for name, key in _VARIABLES.items() if os.environ.get(key)}
        if "cards" in given:
            if not given["cards"].isdecimal():
                raise EmulatorError(f"{_VARIABLES['cards']} must be a whole number, not {given['cards']!r}.")
            given["cards"] = int(given["cards"])
        return cls(**{**given, "triton": os.environ.get(TRITON_VARIABLE) == "1", **changes})

    def environment(self) -> dict[str, str]:
        variables = {key: str(getattr(self, name)) for name, key in _VARIABLES.items()}
        return {**variables, TRITON_VARIABLE: str(int(self.triton))}
