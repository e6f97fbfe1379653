"""Python source for a function: its own source if that is self-contained, else the torch calls that it makes."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import math
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, resolve_name

from npu_conformance.execute.cpu_modes import autocast_dtype
from npu_conformance.torch_internals.custom_operators import is_custom
from npu_conformance.torch_internals.eager import FUNCTION_MODULES, OPERATOR_TYPES
from npu_conformance.utils.trees import named_leaves

_STANDARD_MODULES = ("torch", "torch_npu", "math", "operator")
_OPERATORS = {"__getitem__": "{}[{}]", "__setitem__": "{}[{}] = {}"}


class CannotReproduce(Exception):
    pass


def own_source(function: Callable[..., Any]) -> str | None:
    """Defines `function`. Only this form keeps scalar arguments and branches, so that a sequence of calls replays."""
    if not isinstance(function, types.FunctionType) or function.__defaults__ or function.__kwdefaults__:
        return None
    node = _definition(function)
    if node is None:
        return None
    known = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    lines = []
    for name in sorted(names & known.keys() - set(function.__code__.co_varnames)):
        value = known[name]
        if isinstance(value, types.ModuleType) and value.__name__.partition(".")[0] in _STANDARD_MODULES:
            if name != "torch":
                lines.append(f"import {value.__name__} as {name}")
        elif isinstance(value, (int, float, torch.dtype)) and not hasattr(builtins, name):
            lines.append(f"{name} = {literal(value)}")
        else:
            return None
    if isinstance(node, ast.Lambda):
        return "\n".join([*lines, f"function = {ast.unparse(node)}"])
    node.name, node.returns = "function", None
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return "\n".join([*lines, ast.unparse(node)])


def _definition(function: types.FunctionType) -> ast.Lambda | ast.FunctionDef | None:
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except (SyntaxError, ValueError):
        return None
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, (ast.Lambda, ast.FunctionDef))
        and node.lineno == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
    ]
    return found[0] if len(found) == 1 else None


def traced_source(name: str, parameters: Sequence[Any], call: Callable[[], Any], constants: list[torch.Tensor]) -> str:
    """Defines `name` over `parameters`, doing what `call` does with them. Other tensors are added to `constants`."""
    tracer = _Tracer(parameters, constants)
    with tracer:
        result = call()
    returned = ", ".join(tracer.expression(leaf) for _, leaf in named_leaves(result, ""))
    header = f"def {name}({', '.join(f'x{at}' for at in range(len(parameters)))}):"
    return "\n    ".join([header, *tracer.lines, f"return [{returned}]"])


class _Tracer(TorchFunctionMode):
    def __init__(self, parameters: Sequence[Any], constants: list[torch.Tensor]) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._constants = constants
        # The values are kept, so that no later one is given the same id.
        self._names: dict[int, tuple[str, Any]] = {
            id(value): (f"x{at}", value) for at, value in enumerate(parameters) if torch.is_tensor(value)
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        short_name = getattr(func, "__name__", "")
        tensors = [(path, leaf) for path, leaf in named_leaves(result, "") if isinstance(leaf, torch.Tensor)]
        if not tensors and short_name not in ("__setitem__", "item", "_set_grad_enabled") and result is not None:
            return result  # a question about shapes or types, whose answer is now part of the code
        call = self._call(func, short_name, args, kwargs or {})
        block = self._autocast_block()
        if result is None:
            if short_name != "__get__":
                self.lines.append(block + call)
            return result
        variable = f"t{len(self.lines)}"
        self.lines.append(f"{block}{variable} = {call}")
        if isinstance(result, float):
            self._names[id(result)] = variable, result
        self._names.update({id(leaf): (variable + path, leaf) for path, leaf in tensors})
        return result

    def _autocast_block(self) -> str:
        """Repeats an autocast block that the function has opened itself."""
        for name in ("cpu", "npu", "cuda"):
            if dtype := autocast_dtype(name):
                return f"with torch.autocast(torch.device(DEVICE).type, {dtype}): "
        return ""

    def _call(self, func: Callable[..., Any], short_name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        written = [self.expression(value) for value in args]
        if short_name in _OPERATORS:
            return _OPERATORS[short_name].format(*written)
        written += [f"{key}={self.expression(value)}" for key, value in kwargs.items()]
        name = _qualified_name(func)
        if name.startswith("torch.Tensor."):
            member = name.split(".")[2]
            return f"{written[0]}.{member}" + ("" if short_name == "__get__" else f"({', '.join(written[1:])})")
        return f"{name}({', '.join(written)})"

    def expression(self, value: Any) -> str:
        if id(value) in self._names:
            return self._names[id(value)][0]
        if isinstance(value, torch.Tensor):
            self._constants.append(value.detach().cpu())
            return f"CONSTANTS[{len(self._constants) - 1}]"
        if isinstance(value, (list, tuple)):
            items = "".join(f"{self.expression(item)}, " for item in value).removesuffix(" ")
            return f"[{items.removesuffix(',')}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, slice):
            return f"slice({', '.join(self.expression(part) for part in (value.start, value.stop, value.step))})"
        return "DEVICE" if isinstance(value, torch.device) else literal(value)


def operators_in(source: str) -> list[str]:
    """The custom operators that the source calls."""
    found = dict.fromkeys(re.findall(r"torch\.ops\.(\w+)\.(\w+)", source))
    return [f"{space}::{name}" for space, name in found if is_custom(getattr(getattr(torch.ops, space), name))]


def _qualified_name(func: Callable[..., Any]) -> str:
    if isinstance(func, OPERATOR_TYPES):
        return f"torch.ops.{func}"
    name = getattr(func, "__name__", "")
    for module in FUNCTION_MODULES:
        if getattr(module, name, None) is func:
            return f"{module.__name__}.{name}"
    if resolved := resolve_name(func):
        return str(resolved)
    raise CannotReproduce(f"{name or func} has no name in torch")


def literal(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if value is ... or type(value) in (type(None), bool, int, str, torch.dtype, torch.layout, torch.memory_format):
        return repr(value)
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(literal, value)) + "]"
    raise CannotReproduce(f"an argument of type {type(value).__name__} cannot be written as source")
