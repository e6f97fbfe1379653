"""A rewrite of a compiler, as programs that it rewrites and near misses, and the variations that are derived."""

import ast
import dataclasses
import hashlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from npu_conformance import Case
from npu_conformance.programs import function_from_source
from npu_suites.helpers.rewrites.inputs import NAMES, Inputs

_CHOICE = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True)
class Snippet:
    """One program. `text` is statements with semicolons between them, and the last one is the result."""

    text: str
    inputs: Inputs = Inputs()  # noqa: RUF009 - it is frozen
    variation: str = ""

    @cached_property
    def key(self) -> str:
        """A short name that does not change when other programs are added."""
        return hashlib.sha256(f"{self.text} {self.variation}".encode()).hexdigest()[:6]

    @cached_property
    def parameters(self) -> list[str]:
        return sorted({node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)} & NAMES)

    @cached_property
    def function(self) -> Callable[..., Any]:
        *body, result = self.text.split("; ")
        lines = [f"def program({', '.join(self.parameters)}):", *body, f"return {result}"]
        return function_from_source("\n    ".join(lines) + "\n")

    def case(self, gradients: bool = False, growth: int = 0) -> Case:
        args = [self.inputs.make(name, growth) for name in self.parameters]
        args = [each.requires_grad_(gradients and each.is_floating_point()) for each in args]
        name = f"{self.key} `{self.text}`" + (f" ({self.variation})" if self.variation else "")
        return Case(name, self.function, tuple(args), outputs_on_device=True)

    def is_valid(self, gradients: bool = False, growth: int = 0) -> bool:
        """Whether eager mode accepts it on the CPU."""
        try:
            outputs = self.function(*self.case(gradients, growth).args)
            outputs = outputs if isinstance(outputs, (tuple, list)) else [outputs]
            if gradients:
                torch.autograd.backward([each.sum() for each in outputs])
        except (RuntimeError, IndexError):
            return False
        return True


@dataclass(frozen=True)
class Rewrite:
    """Each line is a program, and `{a|b}` makes one for each choice. `inputs.py` has the names of the inputs."""

    name: str
    rewritten: str  # these are also varied
    near_misses: str = ""
    # Left out where no answer is the only right one, as for a cast of NaN to an integer.
    nonfinite: bool = True
    integers: bool = True

    @cached_property
    def typical(self) -> list[Snippet]:
        return expanded(self.rewritten)

    @cached_property
    def as_written(self) -> list[Snippet]:
        return [*self.typical, *expanded(self.near_misses)]

    @cached_property
    def varied(self) -> list[Snippet]:
        changes = {
            "float16": Inputs(torch.float16),
            "bfloat16": Inputs(torch.bfloat16),
            "first axes of length 1": Inputs(lengths=(("B", 1), ("M", 1))),
            "last axes of length 1": Inputs(lengths=(("N", 1), ("L", 1))),
            "unequal axes": Inputs(lengths=(("M", 5), ("L", 7))),
            "transposed inputs": Inputs(transposed=True),
        }
        if self.nonfinite:
            changes["NaN and infinities"] = Inputs(nonfinite=True)
        if self.integers:
            changes |= {"int32 limits": Inputs(torch.int32), "int8 limits": Inputs(torch.int8)}
        found = []
        for snippet in self.typical:
            found += [dataclasses.replace(snippet, inputs=inputs, variation=name) for name, inputs in changes.items()]
            found += map(Snippet, _with_other_users(snippet))
        return found


def expanded(lines: str) -> list[Snippet]:
    choices = ([part.split("|") for part in _CHOICE.split(line.strip())] for line in lines.strip().splitlines())
    return [Snippet("".join(choice)) for parts in choices for choice in itertools.product(*parts)]


def _with_other_users(snippet: Snippet) -> Iterator[str]:
    """A rewrite must keep an intermediate that has a second user, and may not turn a copy into a view."""
    *body, result = snippet.text.split("; ")
    yield "; ".join([*body, f"result = {result}", "result.zero_()", "result"])
    if names := [statement.partition(" = ")[0] for statement in body if re.match(r"\w+ = ", statement)]:
        yield "; ".join([*body, ", ".join([result, *(f"{name} + {name}" for name in names)])])
        if written := next((name for name in "xtq" if name in snippet.parameters), None):
            yield "; ".join([*body, f"{written}.mul_(2)", result])
