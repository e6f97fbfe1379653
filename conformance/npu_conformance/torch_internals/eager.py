"""Private names of eager mode: the dispatcher, global switches and PyTorch's test databases."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from npu_conformance.torch_internals.dispatch import composite_kernel, is_overload

if TYPE_CHECKING:
    from typing_extensions import Self

OPERATOR_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
FUNCTION_MODULES = (torch, torch.nn.functional, torch._C._nn, torch._C)


def without_compiling() -> contextlib.AbstractContextManager[Any]:
    """`torch.cond` and `flex_attention` call `torch.compile` in eager mode too, which fails under a mode of ours."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()


class EagerDispatchMode(TorchDispatchMode):
    """Passes each operator to `call`. Control flow such as `torch.cond` runs as it is, with all that it contains."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._stance = contextlib.ExitStack()
        self._depth = 0  # a handler may enter its mode again

    def __enter__(self) -> Self:
        if not self._depth:
            self._stance.enter_context(without_compiling())
        self._depth += 1
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._depth -= 1
        if not self._depth:
            self._stance.close()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            return func(*args, **(kwargs or {}))
        return self.call(func, args, kwargs or {})

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping would import Dynamo into a run that compiles nothing


class CpuKernelMode(EagerDispatchMode):
    """Passes `call` the operators that have a CPU kernel, which are the same in every grad mode.

    Autograd replaces a composite operator such as `linear` or `log_softmax` with its parts. In inference mode there is
    no autograd, so the operator arrives whole.
    """

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if is_overload(func) and (kernel := composite_kernel(func, "cpu")):
            with self:
                return kernel(*args, **(kwargs or {}))
        return super().__torch_dispatch__(func, types, args, kwargs)


def computes_new_values(operator: Any) -> bool:
    """False for views, casts and in-place operators."""
    return not (operator.is_view or operator._schema.is_mutable or operator.overloadpacket is torch.ops.aten._to_copy)


def version_of(tensor: torch.Tensor) -> int:
    """A number that each in-place write raises."""
    return tensor._version


def decomposition_of(operator: Any) -> Callable[..., Any] | None:
    return torch._decomp.decomposition_table.get(operator)


@contextlib.contextmanager
def mkldnn_disabled() -> Iterator[None]:
    enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)  # PyTorch's test helpers freeze the public flag
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(enabled)


@contextlib.contextmanager
def uninitialised_memory_as_nan() -> Iterator[None]:
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)  # the public function imports Inductor
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before[0], warn_only=before[1])


def typed_storage(tensor: torch.Tensor) -> Any:
    return tensor._typed_storage()


def op_db() -> list[Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def optim_db() -> list[Any]:
    from torch.testing._internal.common_optimizers import optim_db

    return optim_db


def module_db() -> list[Any]:
    from torch.testing._internal.common_modules import module_db

    return module_db
