"""Finds what a package has replaced in torch, and reaches the parts of torch that have no public name.

Importing this module loads no compiler, so a process can be examined as it is right after `import torch`.
"""

import contextlib
import functools
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

_WATCHED = ("torch", "os", "sys", "warnings", "logging", "multiprocessing", "threading", "builtins")


def defined_by(package: str) -> list[str]:
    """The loaded names of torch and of Python's own modules whose code is the package's, as `module:name`."""
    return sorted(name for name, value in _attributes() if package in _origins(value))


def _attributes() -> Iterator[tuple[str, Any]]:
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] not in _WATCHED or getattr(module, "__name__", None) != module_name:
            continue
        for name, value in list(vars(module).items()):
            yield f"{module_name}:{name}", value
            if issubclass(type(value), type) and value.__module__ == module_name:
                yield from ((f"{module_name}:{name}.{member}", each) for member, each in vars(value).items())


def _origins(value: Any) -> set[str]:
    """The packages that hold its code. `functools.wraps` copies `__module__`, so a function's globals decide."""
    kind = type(value)  # not isinstance, which some of torch's deprecated objects warn about
    if kind is types.FunctionType:
        return {value.__globals__.get("__name__", "").partition(".")[0]}
    if kind is property:
        return _origins(value.fget) | _origins(value.fset)
    if kind in (staticmethod, classmethod, types.MethodType):
        return _origins(value.__func__)
    if kind is functools._lru_cache_wrapper:
        return _origins(value.__wrapped__)
    return {str(value.__module__).partition(".")[0]} if issubclass(kind, type) else set()


def fake_mode() -> contextlib.AbstractContextManager[Any]:
    """Under it, new tensors have a device and a layout but no data. `from_tensor` converts a real one."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    return FakeTensorMode()


def compiler_config(name: str) -> Any:
    """The settings module of `dynamo`, `inductor` or `functorch`."""
    return importlib.import_module(f"torch._{name}.config")


def set_logs(**levels: Any) -> None:
    import torch._logging

    torch._logging.set_logs(**levels)
