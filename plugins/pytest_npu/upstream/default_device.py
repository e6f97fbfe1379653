"""--npu-default-device. PyTorch's default device does not reach into TorchScript, so its graphs are edited too."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch


class DefaultDevice:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._places_scripts = True  # also between tests: a file may script functions as it is imported
        compiled = torch._C.CompilationUnit
        self._after(torch._C, "_jit_script_compile", lambda function, *_: [function])
        self._after(torch._C, "_jit_script_compile_overload", lambda function, *_: [function])
        self._after(torch._C, "_jit_script_class_compile", _methods_of_class)
        self._after(torch.jit._recursive, "create_script_module_impl", lambda module, *_: _methods_of(module))
        self._after(torch.jit.RecursiveScriptModule, "define", lambda _, module, *__: _methods_of(module))
        for method in ("__init__", "define"):
            self._after(compiled, method, lambda _, unit, *__: unit.get_functions())

    @contextlib.contextmanager
    def during_test(self, wanted: bool) -> Iterator[None]:
        self._places_scripts = wanted
        if wanted:
            torch.set_default_device(self._device)
        try:
            yield
        finally:
            self._places_scripts = True
            if wanted:
                torch.set_default_device(None)

    def _after(self, owner: Any, name: str, functions_of: Callable[..., Iterable[Any]]) -> None:
        compile_ = getattr(owner, name)

        @functools.wraps(compile_)
        def compile_and_place(*args: Any, **kwargs: Any) -> Any:
            result = compile_(*args, **kwargs)
            for function in functions_of(result, *args) if self._places_scripts else ():
                place_factories(function.graph, self._device)
            return result

        setattr(owner, name, compile_and_place)


def _methods_of(module: Any) -> list[Any]:
    return [module._c._get_method(name) for name in module._c._method_names()]


def _methods_of_class(class_type: Any, qualified_name: str, definition: Any, *_: Any) -> list[Any]:
    unit: Any = torch.jit._state._python_cu
    return [
        each for each in unit.get_functions() if each.qualified_name.rpartition(".")[0] == class_type.qualified_name()
    ]


def place_factories(graph: Any, device: torch.device) -> None:
    for node in list(_nodes(graph)):
        position = _device_position(node.schema()) if node.kind().startswith("aten::") else None
        if position is not None and node.inputsAt(position).node().mustBeNone():
            with graph.insert_point_guard(node):
                node.replaceInput(position, graph.insertConstant(device))


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)
        if node.hasAttribute("Subgraph"):
            yield from _nodes(node.g("Subgraph"))


@functools.cache
def _device_position(schema: str) -> int | None:
    """None for an operator that takes no device, or that follows the tensor that it is given, as zeros_like does."""
    if "Device? device" not in schema:
        return None
    arguments = torch._C.parse_schema(schema).arguments
    if any(isinstance(argument.type, torch.TensorType) for argument in arguments):
        return None
    return [argument.name for argument in arguments].index("device")
