"""Calls a function in a new process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from npu_conformance.fresh_process import run_fresh
from npu_conformance.targets import Target


def call_fresh(
    target: Target, function: Callable[..., Any], *arguments: Any, environment: Mapping[str, str | None] | None = None
) -> Any:
    """Import the device, then the function's module, and return what the function returns. All values are JSON."""
    __tracebackhide__ = True
    source = f"from {function.__module__} import {function.__name__} as function\nanswer(function(*given))"
    return run_fresh(target, source, arguments, environment=environment)
