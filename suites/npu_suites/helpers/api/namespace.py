"""`torch.npu` or `torch.cuda` as the tests see it: a name that it lacks ends the test with a precise reason."""

import gc
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import pytest
import torch

from npu_conformance import CheckFailed, Outcome, Target
from npu_suites.helpers.api.recorded import RELEASE
from npu_suites.helpers.cards import accelerator_module


def wheel_version() -> str | None:
    version = getattr(sys.modules.get("torch_npu"), "__version__", None)
    return version and str(version).partition("+")[0]


def lacks(what: str) -> NoReturn:
    """Another release may lack anything. The recorded one is known to have all that the tests use."""
    __tracebackhide__ = True
    version = wheel_version()
    if version == RELEASE:
        raise CheckFailed(Outcome.FAIL, f"this wheel lacks {what}, which the released torch_npu {RELEASE} has")
    pytest.skip(f"{f'torch_npu {version}' if version else 'this target'} lacks {what}")


def attribute(owner: Any, name: str) -> Any:
    __tracebackhide__ = True
    if not hasattr(owner, name):
        lacks(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")
    return getattr(owner, name)


def require_parameter(function: Callable[..., Any], name: str) -> None:
    __tracebackhide__ = True
    if name not in inspect.signature(function).parameters:
        lacks(f"the parameter {name} of {function.__name__}")


def require_torch_npu() -> None:
    if wheel_version() is None:
        pytest.skip("only torch_npu promises this")


class Namespace:
    """Stands for a module of torch, such as `npu.amp`, and for its submodules. It can be sent to another process."""

    def __init__(self, path: str) -> None:
        vars(self)["_path"] = path

    def __reduce__(self) -> tuple[Any, ...]:
        return Namespace, (self._path,)

    def __repr__(self) -> str:
        return f"torch.{self._path}"

    def __getattr__(self, name: str) -> Any:
        __tracebackhide__ = True
        if name.startswith("__"):
            raise AttributeError(name)
        if not hasattr(module := module_of(self), name):
            lacks(f"{self}.{name}")
        value = getattr(module, name)
        return Namespace(f"{self._path}.{name}") if isinstance(value, ModuleType) else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(module_of(self), name, value)


def module_of(namespace: Namespace) -> Any:
    module = torch
    for name in vars(namespace)["_path"].split("."):
        module = getattr(module, name)
    return module


@pytest.fixture(name="npu")
def fixture(npu_target: Target) -> Namespace:
    accelerator_module(npu_target)
    return Namespace(npu_target.device_type)


@pytest.fixture(name="npu")
def fixture_for_counting(npu_target: Target) -> Namespace:
    """No tensor of an earlier test is freed while this one counts memory."""
    accelerator_module(npu_target)
    gc.collect()
    return Namespace(npu_target.device_type)
