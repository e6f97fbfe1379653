"""Accepts only programs that have one right answer. It runs each on the CPU, in its own dtypes and in float64."""

from __future__ import annotations

import functools
import types
import warnings
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.errors import CaseRaised, case_code
from npu_conformance.execute.cpu_modes import on_cpu
from npu_conformance.execute.inputs import CPU, Placement, place_arguments, storage_identity
from npu_conformance.oracle.reference import same_values
from npu_conformance.programs.program import MODULES, Program, Statement
from npu_conformance.programs.templates import Trait

_MAX_ELEMENTS = 8192
_LARGEST = 2**15  # so that the next product overflows no 32-bit integer, and the value itself fits float16
_MAX_RELATIVE_ERROR = 1 / 16


class _Undefined(Exception):
    pass


def values_of(program: Program) -> list[dict[str, Any]] | None:
    """For each call, every value as it was when it was made. None if the program is not well defined."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return [_Run(program, call).values() for call in range(len(program.calls))]
    except (CaseRaised, _Undefined):  # eager mode refuses it, or one of the checks here does
        return None


def admits(program: Program) -> bool:
    return values_of(program) is not None


@functools.lru_cache(maxsize=256)
def _code(line: str) -> types.CodeType:
    return compile(line, "<statement>", "exec")


class _Run:
    def __init__(self, program: Program, call: int) -> None:
        self._program = program
        case = Case("", tuple, (), program.calls[call])
        self._real, self._wide = (place_arguments(case, Placement(CPU, wide))[1] for wide in (False, True))
        self._rounded: set[object] = set()  # storages

    def values(self) -> dict[str, Any]:
        made = dict(self._real)
        for statement in self._program.statements:
            self._check_operands(statement)
            name = self._execute(statement)
            made[name] = self._real[name].detach().clone() if statement.target else made[name]
        self._check_gradients()
        return made

    def _is_rounded(self, name: str) -> bool:
        return storage_identity(self._real[name]) in self._rounded

    def _check_operands(self, statement: Statement) -> None:
        traits, operands = statement.template.traits, [self._real[name] for name in statement.operands]
        sensitive = Trait.JUMPS | (Trait.KINKS if self._program.has_gradients else Trait.PLAIN)
        _require(not (traits & sensitive and any(map(self._is_rounded, statement.operands))))
        if Trait.DIVIDES in traits:  # the result would depend on the sign of a zero
            _require(bool((operands[-1] != 0).all() and operands[-1].isfinite().all()))
        if Trait.WRITES in traits:
            written, *read = operands
            _require(not _overlaps_itself(written))
            _require(all(storage_identity(each) != storage_identity(written) for each in read))

    def _execute(self, statement: Statement) -> str:
        source = self._real[statement.operands[-1 if statement.target is None else 0]].detach().clone()
        code = _code(statement.line)
        with case_code():
            exec(code, dict(MODULES), self._real)
        with on_cpu(wide=True, device_type="cpu"), case_code():
            exec(code, dict(MODULES), self._wide)
        name = statement.target or statement.operands[0]
        result, wide_result = self._real[name].detach(), self._wide[name].detach()
        traits = statement.template.traits
        _require(0 < result.numel() <= _MAX_ELEMENTS and result.dim() <= 4)
        _require(self._program.has_nonfinite or bool(result.isfinite().all()))
        _require(float(result.double().nan_to_num(0, 0, 0).abs().max()) < _LARGEST)
        if Trait.CASTS in traits and source.is_floating_point():
            _require(not _leaves_an_integer_range(source, statement, result))
        rounded = not same_values(result, wide_result)
        if rounded:
            close = torch.isclose(result.double(), wide_result.double(), _MAX_RELATIVE_ERROR, 2**-8, equal_nan=True)
            _require(result.is_floating_point() and bool(close.all()))
        if rounded or Trait.ROUNDS in traits or any(map(self._is_rounded, statement.operands)):
            self._rounded.add(storage_identity(result))
        return name

    def _check_gradients(self) -> None:
        roots = [root for name in self._program.outputs if (root := self._real[name]).requires_grad]
        leaves = [each for name in self._program.calls[0] if getattr(each := self._real[name], "requires_grad", False)]
        if roots:
            with case_code():
                gradients = torch.autograd.grad(roots, leaves, list(map(torch.ones_like, roots)), allow_unused=True)
            _require(all(each is None or bool(each.isfinite().all()) for each in gradients))


def _require(condition: bool) -> None:
    if not condition:
        raise _Undefined


def _overlaps_itself(tensor: Tensor) -> bool:
    extent = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return torch.arange(extent).as_strided(tensor.shape, tensor.stride()).unique().numel() < tensor.numel()


def _leaves_an_integer_range(source: Tensor, statement: Statement, result: Tensor) -> bool:
    unsigned = result.dtype == torch.uint8 or "uint8" in statement.text
    if not (
        unsigned or "torch.int" in statement.text or not (result.is_floating_point() or result.dtype == torch.bool)
    ):
        return False
    return not bool(((source >= (0 if unsigned else -127)) & (source <= 127)).all())
