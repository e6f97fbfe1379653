"""Private names of Dynamo: which compiled graphs ran, why none did, and how to free them."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar
from unittest import mock

import torch

from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.torch_internals.custom_operators import is_custom
from npu_reports.outcomes import Outcome


@dataclass(eq=False)
class _Graph:
    sources: list[str] = field(default_factory=list)  # Inductor's wrapper code, forward and backward


class CompileMonitor:
    """While entered, records which compiled graphs run and their source. Dynamo can silently run eager mode."""

    _entered: ClassVar[list[CompileMonitor]] = []  # a graph also reports to monitors that did not compile it
    before_each_compile: ClassVar[Callable[[], None]] = staticmethod(lambda: None)

    def __init__(self) -> None:
        self._graphs: list[_Graph] = []
        self._compiling: _Graph | None = None
        self._patches = contextlib.ExitStack()

    def __enter__(self) -> CompileMonitor:
        from torch._dynamo.output_graph import OutputGraph
        from torch._inductor.graph import GraphLowering

        call_compiler, save_elsewhere = OutputGraph.call_user_compiler, GraphLowering.save_output_code

        def compile_graph(output: Any, module: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Callable[..., Any]:
            CompileMonitor.before_each_compile()
            if _calls_custom_operator(module):  # the keys of the caches leave out its fake kernel and backward formula
                self._patches.enter_context(torch._inductor.config.patch(fx_graph_cache=False))
                self._patches.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
            graph = self._compiling = _Graph()
            try:
                return _recording_runs(call_compiler(output, module, *args, **kwargs), graph)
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

    def kernels(self, call: re.Pattern[str] | None) -> int:
        """How many different kernels the graphs that ran call. Group 1 of the pattern is a kernel's name."""
        return len(self.kernel_names(call))

    def kernel_names(self, call: re.Pattern[str] | None) -> list[str]:
        in_each = ({found[1] for found in call.finditer(source)} for source in self.sources) if call else ()
        return [name for names in in_each for name in names]

    def require_graph(self) -> None:
        if not self._graphs:
            raise CheckFailed(Outcome.NOT_COMPILED, f"no compiled graph ran: {_why_no_graph()}")


def _calls_custom_operator(module: torch.fx.GraphModule) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    return any(is_custom(node.target) for graph in graphs for node in graph.nodes)


def _recording_runs(compiled: Callable[..., Any], graph: _Graph) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        for monitor in CompileMonitor._entered:
            if graph not in monitor._graphs:
                monitor._graphs.append(graph)
        return compiled(*args)

    return run


def _why_no_graph() -> str:
    for variable in ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"):
        if os.environ.get(variable) == "1":
            return f"Dynamo is turned off by {variable}=1"
    if torch._dynamo.config.disable:
        return "Dynamo is turned off by torch._dynamo.config.disable"
    return "Dynamo skipped the function, was told to run eagerly, or found no tensor operation in it"


def why_not_compiled(error: BaseException) -> str | None:
    """Why Dynamo declined to compile, if that is what the error says. Any other error is the backend's."""
    exceptions = torch._dynamo.exc
    names = ("Unsupported", "UserError", "FailOnRecompileLimitHit", "RecompileLimitExceeded")
    if isinstance(error, tuple(getattr(exceptions, name) for name in names if hasattr(exceptions, name))):
        return f"Dynamo cannot compile it: {first_line(error)}"
    return "no compiled graph ran: " + _why_no_graph() if "found no compiled frames" in str(error) else None


def forget_compiled_code() -> None:
    """Free all compiled functions of this process, and the device memory that they hold."""
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()
    if codecache := sys.modules.get("torch._inductor.codecache"):
        # Each loaded wrapper holds its graph's constants, which would look like a leak.
        for module in codecache.PyCodeCache.modules:
            if any(isinstance(value, torch.Tensor) for value in vars(module).values()):
                sys.modules.pop(module.__name__, None)
        codecache.PyCodeCache.modules.clear()
    if export := sys.modules.get("torch._dynamo.functional_export"):
        # A strict export leaves its graph, with the weights, among this module's globals.
        vars(export).update({name: None for name, value in vars(export).items() if isinstance(value, torch.nn.Module)})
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
