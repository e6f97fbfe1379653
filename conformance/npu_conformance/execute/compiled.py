"""Compiles a function with one of a target's backends."""

import itertools
import types
from collections.abc import Callable
from typing import Any

import torch

from npu_conformance.errors import OutsideLimits, SetupError, unknown_choice
from npu_conformance.targets import Target

_serial_numbers = itertools.count()


def with_own_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` in a new code object, because Dynamo keeps its cache and its recompile count per code object."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    code = call.__code__.replace(co_name=f"call_{next(_serial_numbers)}")
    return types.FunctionType(code, call.__globals__, closure=call.__closure__)


def compile_for(target: Target, backend: str, function: Callable[..., Any], **arguments: Any) -> Any:
    return torch.compile(function, **target.compile_arguments(_registered_name(backend) or backend, arguments))


def _registered_name(backend: str) -> str | None:
    return next((name for name in torch.compiler.list_backends(exclude_tags=()) if name.lower() == backend), None)


def check_registered(backend: str, also_valid: list[str]) -> None:
    """Raise unless `backend` is registered with Dynamo, in any letter case."""
    if not _registered_name(backend):
        valid = [*also_valid, "aot_eager", *torch.compiler.list_backends()]
        raise SetupError("--npu-backend: " + unknown_choice("backend", backend, valid))


def is_inductor(target: Target, backend: str) -> bool:
    return target.kernel_pattern(backend) is not None


def require_inductor(target: Target, backend: str) -> None:
    """Skip the test unless the backend is one of Inductor's code generators."""
    if not is_inductor(target, backend):
        raise OutsideLimits(f"needs one of Inductor's backends, which {backend} is not")
