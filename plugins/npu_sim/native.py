"""The C++ extension as this process has loaded it. Only `start` imports torch."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from npu_sim import build
from npu_sim.errors import SimulatorError

_Callback = ctypes.CFUNCTYPE(None)


class MachineShape(Protocol):
    """`npu_sim.Machine`, for the modules that it imports."""

    @property
    def memory(self) -> int: ...
    @property
    def faults(self) -> tuple[str, ...]: ...
    @property
    def state(self) -> Path | None: ...
    def visible_cards(self) -> list[int]: ...
    def check_card_of(self, fault_text: str) -> None: ...


@dataclass
class Extension:
    """Methods take the index of a visible card, which the caller has checked."""

    machine: MachineShape
    physical_cards: list[int]
    _library: ctypes.PyDLL
    _callbacks: list[object] = field(default_factory=list)  # C++ holds their addresses

    def get_fraction(self, index: int) -> float:
        return self._library.npu_sim_get_fraction(index)

    def set_fraction(self, index: int, fraction: float) -> None:
        self._library.npu_sim_set_fraction(index, ctypes.c_double(fraction))

    def is_poisoned(self, index: int) -> bool:
        return self._library.npu_sim_is_poisoned(index)

    def is_any_poisoned(self) -> bool:
        return any(map(self.is_poisoned, range(len(self.physical_cards))))

    def poison(self, index: int, *, silent: bool = False, on_use: Callable[[], None] | None = None) -> None:
        callback = None
        if on_use is not None:
            self._callbacks.append(callback := _Callback(on_use))
        self._library.npu_sim_set_poisoned(index, True, silent, callback)

    def heal(self, index: int) -> None:
        self._library.npu_sim_set_poisoned(index, False, False, None)


_started: Extension | None = None


def is_started() -> bool:
    return _started is not None


def extension() -> Extension:
    if _started is None:
        raise SimulatorError("The simulator is not installed in this process. Call npu_sim.install() first.")
    return _started


def start(machine: MachineShape) -> None:
    """Give PrivateUse1 to the extension. This cannot be undone."""
    global _started
    import torch

    path = build.ensure_built()
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        raise SimulatorError(
            f"Cannot load the simulator's extension: {error.__cause__ or error}. Delete {path} to build it again."
        ) from error
    physical_cards = machine.visible_cards()
    try:
        if machine.state is not None:
            machine.state.mkdir(parents=True, exist_ok=True)
        torch.ops.npu_sim.start(physical_cards, machine.memory, str(machine.state / "usage") if machine.state else "")
    except (OSError, RuntimeError) as error:
        raise SimulatorError(f"Cannot start the simulated machine: {error}") from error
    library = ctypes.PyDLL(str(path))
    library.npu_sim_get_fraction.restype = ctypes.c_double
    library.npu_sim_is_poisoned.restype = ctypes.c_bool
    _started = Extension(machine, physical_cards, library)


def poison(silent: bool = False) -> None:
    """Poison this process permanently: one error (none if `silent`), and then all work on its cards is dropped."""
    for index in range(len(extension().physical_cards)):
        extension().poison(index, silent=silent)
