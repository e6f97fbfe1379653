"""A planted fault, and the record of whether it has fired in any process of the machine."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npu_sim.faults.catalogue import parse, split
from npu_sim.faults.effects import Call
from npu_sim.native import MachineShape

if TYPE_CHECKING:
    import torch

_fired_here: set[tuple[Path | None, str]] = set()


class Planted:
    """One fault in this process. With a machine, its firing counts for `never_fired`."""

    def __init__(self, text: str, machine: MachineShape | None = None) -> None:
        self.text = parse(text)
        self.fault, self.argument = split(text)
        self.fired = False
        self.kept: list[Any] = []
        self._machine = machine

    def fire(self) -> None:
        if not self.fired and self._machine is not None:
            _fired_here.add((self._machine.state, self.text))
            if self._machine.state is not None:
                _marker(self._machine.state, self.text).touch()
        self.fired = True


def never_fired(machine: MachineShape) -> list[str]:
    """The machine's faults that none of its processes has fired."""
    if machine.state is None:
        return [text for text in machine.faults if (None, text) not in _fired_here]
    return [text for text in machine.faults if not _marker(machine.state, text).exists()]


def _marker(state: Path, text: str) -> Path:
    return state / f"fired-{text.replace(':', '@')}"


@dataclass
class _Thread(threading.local):
    in_effect: bool = False  # the operators that an effect itself uses are healthy
    acting: frozenset[Planted] = field(default_factory=frozenset)  # abs calls abs.out, but gets the fault only once


_thread = _Thread()


def run_through(
    faults: Sequence[Planted],
    name: str,
    device: torch.device,
    tensors: list[torch.Tensor],
    written: list[torch.Tensor],
    run: Callable[[], Any],
    arguments: dict[str, Any] | None = None,
) -> Any:
    """Call `run` inside the effects of `faults`. `tensors` are all the arguments, `written` among them."""
    due = [planted for planted in faults if planted not in _thread.acting]
    if not due or _thread.in_effect:
        return run()
    planted = due[0]

    def run_the_rest() -> Any:
        _thread.in_effect = False
        try:
            return run_through(due[1:], name, device, tensors, written, run, arguments)
        finally:
            _thread.in_effect = True

    inputs = [t for t in tensors if t.device.type == "npu" and not any(t is output for output in written)]
    before = _thread.acting
    _thread.in_effect, _thread.acting = True, before | {planted}
    try:
        call = Call(name, device, inputs, written, run_the_rest, planted.fire, planted.kept, arguments or {})
        return planted.fault.effect(call)
    finally:
        _thread.in_effect, _thread.acting = False, before
