"""Plants a fault, permanently or for one block."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from npu_sim import native
from npu_sim.errors import SimulatorError
from npu_sim.faults import compiled
from npu_sim.faults.catalogue import Site, split
from npu_sim.faults.firing import Planted

_permanent: list[contextlib.ExitStack] = []  # a context that is collected takes its fault out


def check(text: str) -> None:
    """Raise SimulatorError if the fault names an operator that it could never meet. This imports torch."""
    from npu_sim.faults import eager

    fault, operator = split(text)
    if fault.site in (Site.OPERATOR, Site.KERNEL):
        eager.check_exists(text, operator)
    if fault.site is Site.OPERATOR:
        eager.check_reaches_device(text, operator)


def plant_permanently(text: str, machine: native.MachineShape) -> None:
    _permanent.append(_plant(Planted(text, machine)))


@contextlib.contextmanager
def planted(text: str) -> Iterator[None]:
    """Plant a fault in this process for a block. Raises SimulatorError if the block ends and it never fired."""
    fault = Planted(text)
    native.extension().machine.check_card_of(text)
    check(text)
    with _plant(fault):
        yield
    if not fault.fired:
        raise SimulatorError(f"The fault {fault.text} was planted but never fired.")


def _plant(fault: Planted) -> contextlib.ExitStack:
    """Returns what takes the fault out again."""
    from npu_sim.faults import eager

    undo = contextlib.ExitStack()
    site, extension = fault.fault.site, native.extension()
    if site is Site.OPERATOR:
        eager.add(fault)
        undo.callback(eager.remove, fault)
    elif site is Site.RUNTIME:
        undo.enter_context(fault.fault.effect(fault.fire))
    elif site is Site.COLLECTIVE:
        undo.callback(fault.fault.effect(fault.argument, fault.fire))
    elif site is Site.CARD:
        if int(fault.argument) in extension.physical_cards:
            index = extension.physical_cards.index(int(fault.argument))
            fault.fault.effect(index, fault.fire)
            undo.callback(extension.heal, index)
    else:
        compiled.PLANTED.append(fault)
        undo.callback(compiled.PLANTED.remove, fault)
        if site is Site.COMPILER:
            _forget_compiled_functions()
            undo.callback(_forget_compiled_functions)
    return undo


def _forget_compiled_functions() -> None:
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
