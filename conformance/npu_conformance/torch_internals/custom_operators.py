"""Private names of custom operators: their calls, their fake kernels, and where they were defined."""

import re
import sys
from dataclasses import dataclass
from typing import Any

import torch

from npu_conformance.torch_internals.eager import OPERATOR_TYPES, EagerDispatchMode
from npu_conformance.utils.trees import map_leaves

# torch_npu's own operators have the `fused` suite, with references and a test of their fake kernels.
_BUILT_IN = ("aten", "prim", "prims", "profiler", "quantized", "inductor", "npu")


@dataclass
class CustomCall:
    """One call of an operator that is not PyTorch's or torch_npu's."""

    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return operator_name(self.operator)


def operator_name(operator: Any) -> str:
    return str(getattr(operator, "overloadpacket", operator)._qualified_op_name)


def is_custom(function: Any) -> bool:
    return isinstance(function, OPERATOR_TYPES) and operator_name(function).partition("::")[0] not in _BUILT_IN


class FakeKernelLog(EagerDispatchMode):
    """Collects, for each custom operator with a fake kernel, its name and what both of its kernels returned."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, Any, Any]] = []

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        real = func(*args, **kwargs)
        if is_custom(func) and (fake := _fake_result(func, args, kwargs)) is not None:
            self.calls.append((operator_name(func), real, fake))
        return real


def _fake_result(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    mode = FakeTensorMode(allow_fallback_kernels=False, shape_env=ShapeEnv(), static_shapes=True)
    args, kwargs = map_leaves(lambda each: mode.from_tensor(each) if torch.is_tensor(each) else each, (args, kwargs))
    try:
        with mode:
            return func(*args, **kwargs)
    except Exception:  # it has none, or one that raises. Compiling reports both
        return None


def defining_file(name: str) -> str | None:
    """The Python file that registered the operator's kernel."""
    if definition := torch._library.custom_ops.OPDEFS.get(name):
        return getattr(sys.modules.get(definition._init_fn.__module__), "__file__", None)
    found = re.search(r"debug: registered at (.+\.py):\d+", torch._C._dispatch_dump(name))
    return found[1] if found else None
