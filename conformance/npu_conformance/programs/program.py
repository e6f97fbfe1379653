"""A program: a few statements, and the arguments of each call."""

from __future__ import annotations

import dataclasses
import hashlib
import linecache
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F

from npu_conformance.cases import Case, describe_tensor
from npu_conformance.programs.templates import Template

_NAME = re.compile(r"(?<![\w.])[xvips]\d+\b")  # inputs, values, positions, permutations and scalars
_VALUES_SHOWN = 24
MODULES = {"torch": torch, "F": F}  # what a program may use


@dataclass(frozen=True)
class Statement:
    template: Template
    text: str
    operands: tuple[str, ...]  # for {a}, {b} and {c}
    target: str | None  # None if it writes to its first operand

    @property
    def line(self) -> str:
        return f"{self.target} = {self.text}" if self.target else self.text

    @property
    def reads(self) -> set[str]:
        return set(_NAME.findall(self.text))

    def reading(self, new: str, instead_of: str) -> Statement:
        operands = tuple(new if name == instead_of else name for name in self.operands)
        text = _NAME.sub(lambda name: new if name[0] == instead_of else name[0], self.text)
        return dataclasses.replace(self, text=text, operands=operands)


@dataclass(frozen=True, eq=False)
class Program:
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]
    calls: tuple[dict[str, Any], ...]  # CPU tensors and numbers, by name
    grad_mode: str = "grad"

    @cached_property
    def parameters(self) -> list[str]:
        used = set(self.outputs).union(*(statement.reads for statement in self.statements))
        return [name for name in self.calls[0] if name in used]

    @cached_property
    def source(self) -> str:
        body = [*(statement.line for statement in self.statements), f"return {', '.join(self.outputs)}"]
        return "\n    ".join([f"def program({', '.join(self.parameters)}):", *body]) + "\n"

    @cached_property
    def function(self) -> Callable[..., Any]:
        return function_from_source(self.source)

    def arguments(self, call: int) -> tuple[Any, ...]:
        return tuple(self.calls[call][name] for name in self.parameters)

    def cases(self, name: str) -> list[Case]:
        names = [f"{name}, call {call + 1}" for call in range(len(self.calls))] if len(self.calls) > 1 else [name]
        return [
            Case(each, self.function, self.arguments(call), outputs_on_device=True) for call, each in enumerate(names)
        ]

    @cached_property
    def tensors(self) -> list[torch.Tensor]:
        every = [value for call in range(len(self.calls)) for value in self.arguments(call)]
        return [value for value in every if isinstance(value, torch.Tensor)]

    @property
    def has_gradients(self) -> bool:
        return any(tensor.requires_grad for tensor in self.tensors)

    @cached_property
    def has_nonfinite(self) -> bool:
        return not all(tensor.isfinite().all() for tensor in self.tensors)

    @property
    def features(self) -> frozenset[str]:
        """What it is made of. Two smallest failing programs with the same features are taken for one defect."""
        extras = {"gradients": self.has_gradients, "NaN or infinity": self.has_nonfinite, "calls": len(self.calls) > 1}
        templates = {statement.template.text for statement in self.statements}
        return frozenset(templates | {name for name, present in extras.items() if present})

    @property
    def size(self) -> tuple[int, ...]:
        unusual = sum(tensor.requires_grad + (not tensor.is_contiguous()) for tensor in self.tensors)
        return len(self.statements), len(self.outputs), len(self.calls), self.has_nonfinite, unusual

    def __repr__(self) -> str:
        lines = self.source.splitlines()
        if self.grad_mode != "grad":
            lines.insert(0, f"@torch.{self.grad_mode}()")
        for call in range(len(self.calls)):
            if len(self.calls) > 1:
                lines.append(f"call {call + 1}:")
            lines += [f"{name}: {_shown(self.calls[call][name])}" for name in self.parameters]
        return "\n".join(lines)


def function_from_source(source: str) -> Callable[..., Any]:
    """The function `program` that `source` defines. It may use `torch` and `F`."""
    # Stored where `inspect` looks, so that tracebacks and repro scripts show the source.
    file = f"<program {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    # Dynamo looks these names up in the module of `__name__`.
    names: dict[str, Any] = {**MODULES, "__name__": __name__}
    exec(compile(source, file, "exec"), names)
    return names["program"]


def _shown(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return repr(value)
    return describe_tensor(value) + (f": {value.tolist()}" if value.numel() <= _VALUES_SHOWN else "")
