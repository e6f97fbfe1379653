"""For tests that pass `npu_compile` on, or that take the functions to compile as a parameter."""

from collections.abc import Callable
from typing import Any

Compile = Callable[..., Any]  # `npu_compile`, or `not_compiled`


def not_compiled(function: Callable[..., Any], **arguments: Any) -> Callable[..., Any]:
    return function


def by_name(*functions: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {function.__name__: function for function in functions}
