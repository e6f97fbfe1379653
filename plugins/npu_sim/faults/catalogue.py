"""Every fault, one to a row, and how a user writes one."""

import difflib
import enum
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from npu_sim.faults import call_bugs, collective_bugs, compile_runtime, effects, kernel_bugs, runtime
from npu_sim.faults.effects import in_place, replacing


class Site(enum.Enum):
    """Where a fault sits, which decides its argument and what its effect is given."""

    OPERATOR = enum.auto()  # around an eager operator; the effect gets an effects.Call
    KERNEL = enum.auto()  # around the generated kernels that fuse an operator; the same
    COMPILER = enum.auto()  # in every compile, with no argument; the effect gets the graph and a `fire` function
    CARD = enum.auto()  # on a physical card; the effect gets its index in this process and a `fire` function
    RUNTIME = enum.auto()  # in copies, checkpoints or state, with no argument; the effect gets `fire`, and is a context
    COLLECTIVE = enum.auto()  # in one kind of collective; the effect gets its name and `fire`, and returns its undoing


@dataclass(frozen=True)
class Fault:
    name: str
    description: str
    site: Site
    effect: Callable[..., Any]
    default_operator: str = "tanh"

    @property
    def usage(self) -> str:
        arguments = {Site.COMPILER: "", Site.RUNTIME: "", Site.CARD: ":N", Site.COLLECTIVE: "[:call]"}
        return self.name + arguments.get(self.site, "[:op]")


_OPERATOR, _KERNEL, _COMPILER, _CARD, _RUNTIME, _COLLECTIVE = Site
_WRONG = in_place(effects.make_wrong)

_FAULTS = (
    Fault("wrong-eager", "grossly wrong values", _OPERATOR, _WRONG),
    Fault("wrong-element", "only the last element is wrong", _OPERATOR, in_place(effects.make_last_element_wrong)),
    Fault("imprecise", "a relative error of 5e-5, in float32 only", _OPERATOR, effects.scaled_float32(1 + 5e-5)),
    Fault("wrong-gradient", "a backward operator gives grossly wrong values", _OPERATOR, _WRONG, "tanh_backward"),
    Fault("wrong-dtype", "right values in another dtype", _OPERATOR, replacing(effects.in_other_dtype)),
    Fault("wrong-strides", "right values with other strides", _OPERATOR, replacing(effects.with_gaps, min_numel=2)),
    Fault("clobber-input", "a right result, but an input is overwritten", _OPERATOR, effects.clobber_input),
    Fault("drop-nan", "NaN results become 0", _OPERATOR, in_place(effects.zero_nans, when=effects.has_nan)),
    Fault("unsupported", "raises NotImplementedError, in torch_npu's words", _OPERATOR, effects.refuse_dtype),
    Fault("error", "raises a RuntimeError that leaves the device usable", _OPERATOR, effects.raise_error),
    Fault("cpu-fallback", "right values, and torch_npu's CAUTION line on stderr", _OPERATOR, effects.warn_of_fallback),
    Fault("crash", "a segmentation fault", _OPERATOR, effects.crash),
    Fault("hang", "never returns; other Python threads go on", _OPERATOR, effects.hang),
    Fault("hang-gil", "never returns, and holds the GIL", _OPERATOR, effects.hang_with_gil),
    Fault("leak", "each call keeps 1 MiB of card memory", _OPERATOR, effects.leak),
    Fault("poison", "poisons the process: one error, then work is dropped", _OPERATOR, effects.poisoning(silent=False)),
    Fault("poison-silent", "poisons the process with no error at all", _OPERATOR, effects.poisoning(silent=True)),
    Fault("wrong-compiled", "generated kernels that fuse the operator give wrong values", _KERNEL, _WRONG),
    Fault("crash-compiled", "a segmentation fault in generated kernels that fuse the operator", _KERNEL, effects.crash),
    *(Fault(name, text, _OPERATOR, effect, operator) for name, text, effect, operator in kernel_bugs.EAGER),
    *(Fault(name, text, _OPERATOR, effect, operator) for name, text, effect, operator in call_bugs.EAGER),
    *(Fault(name, text, _KERNEL, effect, operator) for name, text, effect, operator in kernel_bugs.COMPILED),
    Fault("compile-error", "every Inductor compile for the npu raises", _COMPILER, effects.fail_to_compile),
    Fault("no-kernels", "right values, but compiled code only calls eager kernels", _COMPILER, effects.fall_back),
    Fault("dead-card", "physical card N is poisoned from the start, in every process", _CARD, effects.kill_card),
    *(Fault(name, text, _RUNTIME, plant) for name, text, plant in (*runtime.FAULTS, *compile_runtime.FAULTS)),
    *(Fault(name, text, _COLLECTIVE, bug, call) for name, text, bug, call in collective_bugs.BUGS),
)

CATALOGUE: Mapping[str, Fault] = MappingProxyType({fault.name: fault for fault in _FAULTS})


def parse(text: str) -> str:
    """The canonical text of a fault: lower case, with its default operator spelled out. Raises ValueError."""
    fault, argument = split(text)
    return f"{fault.name}:{argument}" if argument else fault.name


def split(text: str) -> tuple[Fault, str]:
    name, colon, argument = (part.strip() for part in text.lower().partition(":"))
    fault = CATALOGUE.get(name.replace("_", "-"))
    if fault is None:
        nearest = difflib.get_close_matches(name, CATALOGUE, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        valid = ", ".join(known.usage for known in CATALOGUE.values())
        raise ValueError(f"unknown fault {text!r}.{hint} The faults are: {valid}")
    if fault.site in (Site.COMPILER, Site.RUNTIME):
        if colon:
            raise ValueError(f"the fault {fault.name} takes no argument, but got {text!r}")
        return fault, ""
    if fault.site is Site.CARD:
        if not re.fullmatch("[0-9]+", argument):
            raise ValueError(f"the fault {fault.name} takes a card's number, as in {fault.name}:0, but got {text!r}")
        return fault, str(int(argument))
    if fault.site is Site.COLLECTIVE:
        call = argument if colon else fault.default_operator
        if call not in collective_bugs.CALLS:
            raise ValueError(
                f"the fault {fault.name} takes one of {', '.join(collective_bugs.CALLS)}, but got {text!r}"
            )
        return fault, call
    operator = re.fullmatch(r"(?:aten::|aten\.)?([a-z0-9_]+)", argument if colon else fault.default_operator)
    if operator is None:
        raise ValueError(
            f"the fault {fault.name} takes an ATen operator with no overload, "
            f"as in {fault.name}:{fault.default_operator}, but got {text!r}"
        )
    return fault, operator[1]
