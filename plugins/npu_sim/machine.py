"""The shape of a simulated machine, and which of its cards a process sees."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from npu_sim.errors import SimulatorError
from npu_sim.faults.catalogue import Site, parse, split

MAX_CARDS = 16  # kMaxCards in csrc/shared_usage.h

_VARIABLE = "NPU_SIM_MACHINE"


@dataclass(frozen=True)
class Machine:
    """`memory` is in bytes per card. Processes with the same `state` folder share the cards; None shares nothing."""

    cards: int = 2
    memory: int = 4 << 30
    faults: tuple[str, ...] = ()
    state: Path | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.cards, int) or not 1 <= self.cards <= MAX_CARDS:
            raise ValueError(f"a simulated machine has 1 to {MAX_CARDS} cards, not {self.cards!r}")
        if not isinstance(self.memory, int) or not 1 <= self.memory <= 1 << 50:
            raise ValueError(f"a simulated card has 1 byte to 1 PiB of memory, in whole bytes, not {self.memory!r}")
        if isinstance(self.faults, str):
            raise ValueError(f"faults is a tuple of texts, not the one text {self.faults!r}")
        object.__setattr__(self, "faults", tuple(dict.fromkeys(map(parse, self.faults))))
        if self.state is not None:
            object.__setattr__(self, "state", Path(self.state).absolute())
        for text in self.faults:
            self.check_card_of(text)

    def check_card_of(self, fault_text: str) -> None:
        fault, argument = split(fault_text)
        if fault.site is Site.CARD and int(argument) >= self.cards:
            raise ValueError(f"{fault_text} names a missing card: the machine has cards 0 to {self.cards - 1}")

    def environment(self) -> dict[str, str]:
        """The variables from which `from_environment` restores this machine in a child process."""
        state = None if self.state is None else str(self.state)
        return {
            _VARIABLE: json.dumps({"cards": self.cards, "memory": self.memory, "faults": self.faults, "state": state})
        }

    @classmethod
    def from_environment(cls) -> "Machine":
        """The machine that a parent process described, or else the default one."""
        text = os.environ.get(_VARIABLE) or "{}"
        try:
            return cls(**json.loads(text))
        except (TypeError, ValueError) as error:
            raise SimulatorError(f"{_VARIABLE}={text} does not describe a simulated machine: {error}") from error

    def visible_cards(self) -> list[int]:
        """The physical cards behind npu:0, npu:1, ..., with ASCEND_RT_VISIBLE_DEVICES read as torch_npu reads it."""
        listed = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
        if listed is None:
            return list(range(self.cards))
        visible: list[int] = []
        for item in listed.split(","):
            digits = re.match("[0-9]+", item)
            if digits is None or int(digits[0]) >= self.cards:
                break
            if visible and int(digits[0]) <= visible[-1]:
                return []
            visible.append(int(digits[0]))
            if digits[0] != item:
                break
        return visible
