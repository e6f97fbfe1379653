"""The programs that are one step simpler than a given one. Many are judged in one compile."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

from npu_conformance.programs import validity
from npu_conformance.programs.program import Program


def simpler_programs(program: Program) -> list[Program]:
    """Smallest first. Each is well defined."""
    distinct = {repr(each): each for each in map(_without_dead_code, _steps(program))}
    smaller = [each for each in distinct.values() if each.statements and each.size < program.size]
    return sorted(filter(validity.admits, smaller), key=lambda each: each.size)


def _steps(program: Program) -> Iterator[Program]:
    change, statements = dataclasses.replace, program.statements
    values = validity.values_of(program) or []
    yield from (change(program, outputs=(name,)) for name in program.outputs)
    for at, statement in enumerate(statements):
        before, after, target = statements[:at], statements[at + 1 :], statement.target
        yield change(program, statements=(*before, statement), outputs=(target or statement.operands[0],))
        if target is None:
            yield change(program, statements=before + after)
            continue
        calls = [
            call | {target: _like_an_input(each[target], program)}
            for call, each in zip(program.calls, values, strict=False)
        ]
        yield change(program, statements=before + after, calls=tuple(calls))
        bypassed = tuple(later.reading(statement.operands[0], instead_of=target) for later in after)
        outputs = tuple(dict.fromkeys(statement.operands[0] if name == target else name for name in program.outputs))
        yield change(program, statements=before + bypassed, outputs=outputs)
    yield from (change(program, calls=(call,)) for call in program.calls)
    yield _with_inputs(program, lambda x: x.detach())
    yield _with_inputs(program, lambda x: x.detach().contiguous().requires_grad_(x.requires_grad))
    yield _with_inputs(program, lambda x: x.nan_to_num(1, 2, -2) if not x.isfinite().all() else x)


def _like_an_input(value: torch.Tensor, program: Program) -> torch.Tensor:
    return value.clone().requires_grad_(program.has_gradients and value.is_floating_point())


def _with_inputs(program: Program, change: Callable[[torch.Tensor], torch.Tensor]) -> Program:
    def changed(value: Any) -> Any:
        return change(value) if isinstance(value, torch.Tensor) else value

    calls = tuple({name: changed(value) for name, value in call.items()} for call in program.calls)
    return dataclasses.replace(program, calls=calls)


def _without_dead_code(program: Program) -> Program:
    """A write is never dead here: it may reach an input through a view."""
    needed, kept = set(program.outputs), []
    for statement in reversed(program.statements):
        if statement.target is None or statement.target in needed:
            needed |= statement.reads
            kept.append(statement)
    return dataclasses.replace(program, statements=tuple(reversed(kept)))
