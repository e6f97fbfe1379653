"""Builds a program one statement at a time, and keeps a statement only if the program stays valid."""

from __future__ import annotations

import math
import random
import string
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from hypothesis import strategies as st

from npu_conformance.operators.families import layouts
from npu_conformance.programs import validity
from npu_conformance.programs.program import Program, Statement
from npu_conformance.programs.templates import (
    ACROSS_AXES,
    ARITHMETIC,
    CONSTANTS,
    MOVES,
    PADS,
    RARE_VIEWS,
    REDUCTIONS,
    VIEWS,
    WRITES,
    Template,
    Trait,
)

_FLOATS = (torch.float32, torch.float32, torch.float16, torch.bfloat16)
_INTEGERS = (torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool)
_EVERYTHING = (VIEWS, WRITES, MOVES, ARITHMETIC, ARITHMETIC, CONSTANTS, REDUCTIONS)
_SHAPES = ((3, 4), (4, 4), (2, 17), (5, 40), (18, 18), (9, 3), (1, 8), (2, 3, 9), (35,))
_EQUAL_AXES = ((4, 4), (6, 6), (18, 18), (4, 4, 4), (2, 6, 6), (5, 2, 5))
_NUMBERS = (0, 1, -1, 2, 3, 0.0, 1.0, 0.5, -1.5)
_TRIES_PER_STATEMENT = 5


@dataclass(frozen=True)
class Theme:
    groups: tuple[list[Template], ...]
    dtypes: tuple[torch.dtype, ...]
    nonfinite: bool = False
    gradients: bool = False
    calls: int = 1
    shapes: tuple[tuple[int, ...], ...] = _SHAPES
    grad_mode: str = "grad"


THEMES = {
    "mutation": Theme((VIEWS, WRITES, WRITES, MOVES, MOVES, CONSTANTS, ARITHMETIC), (torch.float32, torch.int64)),
    "integers": Theme((ARITHMETIC, ARITHMETIC, CONSTANTS, REDUCTIONS, MOVES), _INTEGERS),
    "mixed": Theme(_EVERYTHING, _FLOATS + _INTEGERS),
    "nonfinite": Theme((ARITHMETIC, ARITHMETIC, CONSTANTS, REDUCTIONS), _FLOATS, nonfinite=True),
    "gradients": Theme(_EVERYTHING, (torch.float32,), gradients=True),
    "calls": Theme(_EVERYTHING, (torch.float32, torch.float32, torch.int64), calls=3),
    "axes": Theme((ACROSS_AXES, ACROSS_AXES, REDUCTIONS, ARITHMETIC), _FLOATS, shapes=_EQUAL_AXES),
    "views": Theme((PADS, RARE_VIEWS, RARE_VIEWS, WRITES), (torch.float32,), shapes=_EQUAL_AXES, grad_mode="no_grad"),
    "inference": Theme((*_EVERYTHING, PADS, RARE_VIEWS), _FLOATS + _INTEGERS, grad_mode="inference_mode"),
}


def programs(theme: str) -> st.SearchStrategy[Program]:
    """A Hypothesis strategy for well-defined programs."""
    return st.randoms(use_true_random=False).map(partial(_built, THEMES[theme])).filter(lambda each: each.statements)


def fixed_programs(theme: str, number: int, count: int) -> list[Program]:
    """The same programs everywhere. What Hypothesis draws from a seed changes between its releases."""
    choices = random.Random(f"{theme} {number}")
    found: list[Program] = []
    while len(found) < count:
        program = _built(THEMES[theme], choices)
        found += [program] if program.statements else []
    return found


def _built(theme: Theme, choices: random.Random) -> Program:
    builder = _Builder(theme, choices)
    wanted = choices.randint(3, 7)
    for _ in range(wanted * _TRIES_PER_STATEMENT):
        if len(builder.statements) < wanted:
            builder.try_a_statement()
    return builder.program(builder.statements)


class _Builder:
    def __init__(self, theme: Theme, choices: random.Random) -> None:
        self._theme, self._choices = theme, choices
        # Values come from one drawn seed: Hypothesis would otherwise spend its choices on single elements.
        self._numbers = random.Random(choices.getrandbits(32))
        self.statements: tuple[Statement, ...] = ()
        self._calls = self._inputs()
        self._values = self._calls

    def program(self, statements: tuple[Statement, ...], calls: list[dict[str, Any]] | None = None) -> Program:
        """It returns what no later statement reads, and what was written to."""
        read = {name for statement in statements for name in statement.operands}
        kept = [each.target for each in statements if each.target and each.target not in read]
        written = [each.operands[0] for each in statements if each.target is None and each.operands[0][0] == "v"]
        outputs = tuple(dict.fromkeys([*kept, *written])) or ("x0",)
        return Program(statements, outputs, tuple(calls or self._calls), self._theme.grad_mode)

    def try_a_statement(self) -> None:
        template = self._choices.choice(self._choices.choice(self._theme.groups))
        slots = dict.fromkeys(slot for _, slot, _, _ in string.Formatter().parse(template.text) if slot)
        operands = {slot: self._operand() for slot in "abc" if slot in slots}
        calls = [dict(call) for call in self._calls]
        rank = self._values[0][operands["a"]].dim()
        dim = self._choices.randrange(rank) if rank and "d" in slots else 0
        others = {slot: self._filling(slot, operands["a"], dim, calls) for slot in slots if slot not in operands}
        target = None if Trait.WRITES in template.traits else f"v{len(self.statements)}"
        statement = Statement(template, template.text.format(**operands, **others), tuple(operands.values()), target)
        statements = (*self.statements, statement)
        if values := validity.values_of(self.program(statements, calls)):
            self.statements, self._calls, self._values = statements, calls, values

    def _operand(self) -> str:
        """Mostly the latest value, so that statements form chains."""
        names = [name for name in self._values[0] if name[0] in "xv"]
        return names[-1] if self.statements and self._choices.random() < 0.55 else self._choices.choice(names)

    def _filling(self, slot: str, first: str, dim: int, calls: list[dict[str, Any]]) -> str:
        choices, name = self._choices, f"{slot}{len(self.statements)}"
        if slot in "ip":
            for call, values in zip(calls, self._values, strict=True):
                positions = range(values[first].shape[dim] if values[first].dim() > dim else 1)
                draw = self._numbers.sample if slot == "p" else self._numbers.choices
                call[name] = torch.tensor(draw(positions, k=len(positions)))
            return name
        if slot == "e":
            return str(choices.randrange(self._values[0][first].dim() or 1))
        if slot == "s":
            return choices.choice(("s0", "s1")) if self._theme.calls > 1 else str(choices.choice(_NUMBERS))
        return str({"d": dim, "k": choices.randint(1, 3), "t": choices.choice(_FLOATS + _INTEGERS)}[slot])

    def _inputs(self) -> list[dict[str, Any]]:
        theme, choices = self._theme, self._choices
        shape, usual = choices.choice(theme.shapes), choices.choice(theme.dtypes)
        shapes = [shape, shape, choices.choice((shape, shape[-1:], ()))]
        dtypes = [usual, usual if choices.random() < 0.7 else choices.choice(theme.dtypes), usual]
        arranged = [choices.choice((None, None, None, layouts.transposed, layouts.sliced)) for _ in shapes]
        change = choices.choice(("sizes", "scalars", "overlap")) if theme.calls > 1 else ""
        calls = []
        for turn in range(theme.calls):
            call: dict[str, Any] = {}
            for number, (sizes, dtype, arrange) in enumerate(zip(shapes, dtypes, arranged, strict=True)):
                tensor = self._tensor(tuple(size + 3 * turn if change == "sizes" else size for size in sizes), dtype)
                call[f"x{number}"] = (arrange(tensor) if arrange else tensor).requires_grad_(theme.gradients)
            if change == "overlap" and turn == theme.calls - 1:
                both = self._tensor((shape[0] + 1, *shape[1:]), usual)
                call["x0"], call["x1"] = both[:-1], both[1:]
            step = turn if change == "scalars" else 0
            calls.append(call | ({"s0": 0.5 + step, "s1": 2 + step} if change else {}))
        return calls

    def _tensor(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Small halves, on which most arithmetic is exact, and the values at a narrow type's ends."""
        pool: list[float] = [step / 2 for step in range(-8, 9)] if dtype.is_floating_point else list(range(-6, 7))
        if dtype in (torch.int8, torch.uint8):
            info = torch.iinfo(dtype)
            pool = [*(value for value in pool if value >= info.min), info.min, info.max, info.max // 2 + 3]
        if dtype == torch.bool:
            pool = [0, 1]
        elif self._theme.nonfinite:
            pool += [math.nan, math.inf, -math.inf]
        return torch.tensor(self._numbers.choices(pool, k=math.prod(shape)), dtype=dtype).view(shape)
