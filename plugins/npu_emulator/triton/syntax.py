"""A kernel as a Python function that means what Triton's compiler reads in its source.

Python would take a block in `a and b` or `not a` for one truth value, and would leave `n = 4` an int.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

import triton.language as tl

from npu_emulator.triton.builder import builder


def as_python(kernel: Any) -> Callable[..., Any]:
    if "as_python" not in vars(kernel):
        tree = ast.fix_missing_locations(_Rewriter().visit(ast.parse(kernel.src)))
        scope = {**_HELPERS, **kernel.fn.__globals__}
        builtins = {name: value for name, value in scope.items() if tl.core.is_builtin(value)}
        scope.update({name: functools.partial(value, _builder=builder) for name, value in builtins.items()})
        defined: dict[str, Any] = {}
        exec(compile(tree, f"<{kernel.__name__}>", "exec"), scope, defined)
        kernel.as_python = defined[kernel.__name__]
    return kernel.as_python


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _Rewriter(ast.NodeTransformer):
    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = _call("_assigned", self.visit(node.value))
        return node

    def visit_If(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _call("_truth", node.test)
        return node

    visit_IfExp = visit_While = visit_If

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("_not", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        name = "_and" if isinstance(node.op, ast.And) else "_or"
        return functools.reduce(functools.partial(_call, name), map(self.visit, node.values))


def _for_blocks_or_constants(on_blocks: Callable[..., Any], on_constants: Callable[..., Any]) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        if not any(isinstance(value, tl.tensor) for value in values):
            return on_constants(*values)
        return functools.reduce(on_blocks, (tl.semantic.to_tensor(value, builder) for value in values))

    return function


# Lambdas, because the interpreter replaces the functions of `tl` during a launch.
_HELPERS: dict[str, Callable[..., Any]] = {
    "_assigned": lambda value: tl.semantic.to_tensor(value, builder, False),
    "_truth": lambda value: value.handle.data.item() if isinstance(value, tl.tensor) else value,
    "_not": lambda value: value.__not__() if isinstance(value, tl.tensor) else not value,
    "_and": _for_blocks_or_constants(lambda a, b: a.logical_and(b), lambda a, b: a and b),
    "_or": _for_blocks_or_constants(lambda a, b: a.logical_or(b), lambda a, b: a or b),
    "min": _for_blocks_or_constants(lambda a, b: tl.minimum(a, b), min),
    "max": _for_blocks_or_constants(lambda a, b: tl.maximum(a, b), max),
}
