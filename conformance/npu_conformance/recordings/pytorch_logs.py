"""Parses PyTorch's operator logs (benchmarks/dynamo/microbenchmarks/operator_inp_logs). They look like Python, but are
read as a syntax tree, and never evaluated."""

import ast
import re
from typing import Any

import msgspec

from npu_conformance.recordings.entries import CallEntry

HEADING = "Operator: "
_DTYPES = {"b8": "bool", "u8": "uint8", "bf16": "bfloat16"}
_DTYPES |= {
    f"{name[0]}{bits}": f"{name}{bits}" for name in ("int", "float", "complex") for bits in (8, 16, 32, 64, 128)
}
_RENAMED = {"aten.sum.SymInt": "aten.sum.dim_IntList"}  # since the logs were written


class LogParser:
    """Takes one line at a time. Raises ValueError for a line that it cannot read."""

    def __init__(self) -> None:
        self._operator = ""

    def __call__(self, line: str) -> CallEntry | None:
        if line.startswith(HEADING):
            self._operator = line.removeprefix(HEADING).strip()
            return None
        if not (found := re.fullmatch(r"cnt: (\d+), (.+)", line)):
            raise ValueError(f"expected {HEADING!r}, or 'cnt: N, (args, kwargs)'")
        try:
            call = _value(ast.parse(found[2], mode="eval").body)
        except (SyntaxError, MemoryError) as error:
            raise ValueError(f"the arguments are incomplete or damaged: {getattr(error, 'msg', error)}") from None
        if not isinstance(call, list) or len(call) != 2:
            raise ValueError("expected a pair of the arguments and the keywords")
        fields = {"operator": _RENAMED.get(self._operator, self._operator), "count": int(found[1])}
        return msgspec.convert({**fields, "args": call[0], "kwargs": call[1]}, CallEntry)


def _value(node: ast.expr | None) -> Any:
    """The form that the same value has in our own files."""
    match node:
        case ast.Tuple(items) | ast.List(items):
            return list(map(_value, items))
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            return {getattr(key, "value", None): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Constant("cuda") | ast.Call(ast.Attribute(ast.Name("torch"), "device"), [ast.Constant("cuda")]):
            return _constant("device")
        case ast.Constant("cpu") | ast.Call(ast.Attribute(ast.Name("torch"), "device"), [ast.Constant("cpu")]):
            return _constant("cpu")
        case ast.Constant(None | bool() | int() | float() | str() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.Name("inf" | "nan") | ast.UnaryOp(ast.USub(), ast.Name("inf")) | ast.Attribute(ast.Name("torch")):
            return _constant(ast.unparse(node))
        case ast.Name(name) if name in _DTYPES:
            return _constant(f"torch.{_DTYPES[name]}")
        case ast.Call(ast.Name("T"), [shape, ast.Name(dtype)], [] | [ast.keyword("stride")] as named) if (
            dtype in _DTYPES
        ):
            strides = _value(named[0].value) if named else None
            return {"type": "tensor", "shape": _value(shape), "dtype": _DTYPES[dtype], "strides": strides}
        case ast.Call(ast.Name("ST")):
            return {"type": "other", "what": "a sparse tensor"}
    raise ValueError(
        f"{ast.unparse(node)[:80] if node else 'an empty value'} is not among the values of an operator log"
    )


def _constant(name: str) -> dict[str, str]:
    return {"type": "constant", "name": name}
