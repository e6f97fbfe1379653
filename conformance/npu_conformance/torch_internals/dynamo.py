"""Compiles functions and finds out what really ran."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar
from unittest import mock

import torch

from npu_conformance.errors import CheckFailed, SetupError, first_line, unknown_choice
from npu_conformance.targets.base import Target
from npu_reports.outcomes import Outcome

_serial_numbers = itertools.count()


@dataclass(eq=False)
class _Graph:
    sources: list[str] = field(default_factory=list)  # Inductor's wrapper code, forward and backward


class CompileMonitor:
    """While entered, notes which compiled graphs run. Dynamo falls back to eager mode in silence otherwise."""

    _entered: ClassVar[list[CompileMonitor]] = []

    def __init__(self) -> None:
        self._graphs: list[_Graph] = []
        self._compiling: _Graph | None = None
        self._patches = contextlib.ExitStack()

    def __enter__(self) -> CompileMonitor:
        from torch._dynamo.output_graph import OutputGraph
        from torch._inductor.graph import GraphLowering

        call_compiler, save_elsewhere = OutputGraph.call_user_compiler, GraphLowering.save_output_code

        def compile_graph(*args: Any, **kwargs: Any) -> Callable[..., Any]:
            graph = self._compiling = _Graph()
            try:
                return _announcing(call_compiler(*args, **kwargs), graph)
            finally:
                self._compiling = None

        def save_source(source: str) -> None:
            # A backward graph is compiled when it is first needed, after its forward graph has run.
            if graph := self._compiling or next(reversed(self._graphs), None):
                graph.sources.append(source)
            if save_elsewhere:
                save_elsewhere(source)

        self._patches.enter_context(mock.patch.object(OutputGraph, "call_user_compiler", compile_graph))
        self._patches.enter_context(mock.patch.object(GraphLowering, "save_output_code", save_source))
        self._patches.enter_context(torch._dynamo.config.patch(suppress_errors=False, fail_on_recompile_limit_hit=True))
        CompileMonitor._entered.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        CompileMonitor._entered.remove(self)
        self._patches.close()

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(source for graph in self._graphs for source in graph.sources))

    def kernels(self, target: Target, backend: str) -> int:
        """How many of the backend's generated kernels the graphs that ran call."""
        return self._calls(target.kernel_pattern(backend))

    def fallback_kernels(self, target: Target, backend: str) -> int:
        """How many kernels they call that another code generator wrote in the backend's place."""
        return self._calls(target.fallback_kernel_pattern(backend))

    def _calls(self, pattern: re.Pattern[str] | None) -> int:
        return sum(len({call[1] for call in pattern.finditer(source)}) for source in self.sources) if pattern else 0

    def require_graph(self) -> None:
        if not self._graphs:
            raise CheckFailed(Outcome.NOT_COMPILED, f"no compiled graph ran: {_why_no_graph()}")


def _announcing(compiled: Callable[..., Any], graph: _Graph) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        for watch in CompileMonitor._entered:
            if graph not in watch._graphs:
                watch._graphs.append(graph)
        return compiled(*args)

    return run


def _why_no_graph() -> str:
    for variable in ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"):
        if os.environ.get(variable) == "1":
            return f"Dynamo is turned off by {variable}=1"
    if torch._dynamo.config.disable:
        return "Dynamo is turned off by torch._dynamo.config.disable"
    return "Dynamo skipped the function, was told to run eagerly, or found no tensor operation in it"


def dynamo_gave_up(error: BaseException) -> str | None:
    """Why Dynamo declined to compile, if that is what the error says. Any other error is the backend's."""
    exceptions = torch._dynamo.exc
    names = ("Unsupported", "UserError", "FailOnRecompileLimitHit", "RecompileLimitExceeded")
    if isinstance(error, tuple(getattr(exceptions, name) for name in names if hasattr(exceptions, name))):
        return f"Dynamo gave up: {first_line(error)}"
    return "no compiled graph ran: " + _why_no_graph() if "found no compiled frames" in str(error) else None


def with_own_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """Calls `function` from a new code object.

    Dynamo keeps its cache, its recompile count and its memory of shapes per code object, so functions that shared
    one would change how each other compile.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    code = call.__code__.replace(co_name=f"call_{next(_serial_numbers)}")
    return types.FunctionType(code, call.__globals__, closure=call.__closure__)


def compile_for(target: Target, backend: str, function: Callable[..., Any], **arguments: Any) -> Any:
    return torch.compile(function, **target.compile_arguments(_registered_spelling(backend), arguments))


def _registered_spelling(backend: str) -> str:
    return next((name for name in torch._dynamo.list_backends(exclude_tags=()) if name.lower() == backend), backend)


def check_registered(backend: str, also_valid: list[str]) -> None:
    """Raise unless `backend` is registered with Dynamo, in any letter case."""
    if backend not in (name.lower() for name in torch._dynamo.list_backends(exclude_tags=())):
        valid = [*also_valid, "aot_eager", *torch._dynamo.list_backends()]
        raise SetupError("--npu-backend: " + unknown_choice("backend", backend, valid))


def forget_compiled_code() -> None:
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()
    if codecache := sys.modules.get("torch._inductor.codecache"):
        # Each loaded wrapper holds its graph's constants, which would pass for a leak.
        for module in codecache.PyCodeCache.modules:
            if any(isinstance(value, torch.Tensor) for value in vars(module).values()):
                sys.modules.pop(module.__name__, None)
        codecache.PyCodeCache.modules.clear()
    if simd := sys.modules.get("torch._inductor.codegen.simd"):
        _clear_method_caches(simd.SIMDScheduling)
    if graph_trees := sys.modules.get("torch_npu.npu._graph_tree"):
        graph_trees.reset_npugraph_trees()  # Dynamo's reset frees CUDA's graphs only


def _clear_method_caches(scheduling: Any) -> None:
    """A cached method, such as `candidate_tilings`, keeps the nodes that it was given, and their graph's constants."""
    for member in vars(scheduling).values():
        if clear := getattr(getattr(member, "__func__", member), "cache_clear", None):
            clear()
    for subclass in scheduling.__subclasses__():
        _clear_method_caches(subclass)
