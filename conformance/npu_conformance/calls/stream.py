"""Sees every operator call of a running program, and knows from which module it comes."""

import bisect
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from npu_conformance.calls.call import Call
from npu_conformance.torch_internals.dispatch import composite_kernel, next_node_number, running_node_number
from npu_conformance.torch_internals.eager import EagerDispatchMode

Handler = Callable[[Call, Callable[[], Any]], Any]  # given a call and what runs it. Returns the result


class CallStream(EagerDispatchMode):
    """Passes each call that reaches a kernel to `handle`."""

    def __init__(self, handle: Handler) -> None:
        super().__init__()
        self._handle = handle

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call.of(func, args, kwargs)
        device_type = next((each.device.type for each in call.tensors.values() if not each.is_cpu), "cpu")
        # In inference mode an operator such as `linear` arrives whole. Autograd would have taken it apart.
        if kernel := composite_kernel(func, device_type):
            with self:
                return kernel(*args, **kwargs)
        return self._handle(call, lambda: func(*args, **kwargs))


@dataclass(frozen=True)
class Place:
    module: str  # empty outside every module
    is_backward: bool = False

    def __str__(self) -> str:
        direction = "backward" if self.is_backward else "forward"
        return f"{self.module}, {direction}" if self.module else f"{direction}, outside every module"


class ModulePaths:
    """Knows the running module. A backward node belongs to the module that was running when autograd numbered it."""

    def __init__(self) -> None:
        self._paths: dict[torch.nn.Module, str] = {}
        self._running = [""]
        self._first_nodes, self._owners = [0], [""]

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        with register_module_forward_pre_hook(self._enter), register_module_forward_hook(self._exit, always_call=True):
            yield

    def path_of(self, module: torch.nn.Module) -> str:
        if module not in self._paths and self._running[-1]:  # no attribute of the model holds it
            return self._running[-1]
        if module not in self._paths:
            for path, each in module.named_modules(prefix=type(module).__name__):
                self._paths.setdefault(each, path)
        return self._paths[module]

    def current(self) -> Place:
        node = running_node_number()
        if node is None or self._running[-1]:  # a checkpoint runs its modules again in the backward pass
            return Place(self._running[-1], node is not None)
        return Place(self._owners[bisect.bisect_right(self._first_nodes, node) - 1], True)

    def _enter(self, module: torch.nn.Module, args: Any) -> None:
        self._running.append(self.path_of(module))
        self._mark()

    def _exit(self, module: torch.nn.Module, args: Any, output: Any) -> None:
        self._running.pop()
        self._mark()

    def _mark(self) -> None:
        if running_node_number() is None:  # the thread of a backward pass has numbers of its own
            self._first_nodes.append(next_node_number())
            self._owners.append(self._running[-1])
