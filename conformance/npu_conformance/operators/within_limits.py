"""Makes op_db's invalid calls without asking the device for a tensor that its documented limits rule out."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from npu_conformance.execute.inputs import CPU
from npu_conformance.targets import Target


class MadeWithinLimits(TorchFunctionMode):
    """A new tensor for the device is made on the CPU, and moved only if the target allows it.

    op_db makes all calls of an operator in one generator, so one error of the device would lose the others too.
    """

    def __init__(self, target: Target, device: torch.device) -> None:
        super().__init__()
        self._target, self._device = target, device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if str(kwargs.get("device")) != str(self._device) or self._device == CPU:
            return func(*args, **kwargs)
        made = func(*args, **{**kwargs, "device": CPU})
        if self._target.tensor_limit(made):
            return made
        return made.detach().to(self._device).requires_grad_(made.requires_grad)
