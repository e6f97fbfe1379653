"""Finds the public names of `torch.npu`, and compares their signatures with those of `torch.cuda`."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch

MISSING = "is missing"
_PACKAGE = "torch_npu.npu"
_METHODS = (FunctionType, staticmethod, classmethod)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def public_modules(package: str = _PACKAGE) -> Iterator[ModuleType]:
    module = importlib.import_module(package)
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(f"{package}.{found.name}")


def public_names() -> dict[str, Any]:
    """Such as `amp.GradScaler.step`. An object that several modules offer has the name of the first."""
    found: dict[str, Any] = {}
    for module in public_modules():
        prefix = f"{module.__name__}.".removeprefix(f"{_PACKAGE}.")
        earlier = {id(value) for value in found.values()}
        for name in dir(module):
            value = None if name.startswith("_") else getattr(module, name, None)
            if value is None or isinstance(value, ModuleType) or id(value) in earlier:
                continue
            if name in getattr(module, "__all__", ()) or _belongs_to(module, value):
                found[prefix + name] = value
                found |= {f"{prefix}{name}.{method}": getattr(value, method) for method in _methods(value)}
    return found


def _belongs_to(module: ModuleType, value: Any) -> bool:
    """It is defined in this module, or in a private one of the package."""
    home = str(getattr(value, "__module__", ""))
    return home == module.__name__ or home.startswith(f"{_PACKAGE}._")


def _methods(value: Any) -> list[str]:
    members = vars(value) if inspect.isclass(value) and value.__module__.startswith(_PACKAGE) else {}
    return [name for name, member in members.items() if not name.startswith("_") and isinstance(member, _METHODS)]


def counterpart(name: str) -> Any:
    """What CUDA has under this name, or None."""
    value: Any
    for value in (torch.cuda, torch.backends.cuda):
        for part in name.replace("NPU", "CUDA").split("."):
            value = getattr(value, part, None)
        if value is not None:
            return value
    return None


def differences(ours: Any, theirs: Any) -> dict[str, str]:
    """For each parameter, why a call that is written for `theirs` does not mean the same to `ours`."""
    try:
        have, want = (dict(inspect.signature(each).parameters) for each in (ours, theirs))
    except (TypeError, ValueError):  # not callable, or written in C++
        return {}
    found = {}
    for position, (name, wanted) in enumerate(want.items()):
        if wanted.kind in _VARIADIC or name == "self":
            continue
        if name not in have:
            found[name] = MISSING
        elif wanted.kind is not wanted.KEYWORD_ONLY and not _is_at(have, name, position):
            found[name] = f"is not positional parameter {position}"
        elif wanted.default is not wanted.empty and _text(have[name].default) != _text(wanted.default):
            found[name] = f"has the default {have[name].default!r}, not {wanted.default!r}"
    for name in list(have)[len(want) :]:
        if name not in want and have[name].default is have[name].empty and have[name].kind not in _VARIADIC:
            found[name] = "is required, and CUDA has no such parameter"
    return found


def _is_at(parameters: dict[str, inspect.Parameter], name: str, position: int) -> bool:
    return list(parameters).index(name) == position and parameters[name].kind is not inspect.Parameter.KEYWORD_ONLY


def _text(default: Any) -> str:
    return repr(default).replace("cuda", "npu")


def differences_from_cuda() -> dict[str, str]:
    """By `name(parameter)`."""
    return {
        f"{name}({parameter})": text
        for name, value in public_names().items()
        for parameter, text in differences(value, counterpart(name)).items()
    }
