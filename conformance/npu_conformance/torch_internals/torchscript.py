"""Private names of TorchScript: what its executor did with a function."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from npu_conformance.errors import CheckFailed
from npu_reports.outcomes import Outcome

# The executor profiles first and optimises then, and a backward graph starts doing so one call later.
CALLS_UNTIL_OPTIMISED = 3
_BOOKKEEPING = {"size", "_size_if_not_equal"}  # what autodiff adds, to undo broadcasting


def script(function: Any) -> Any:
    """`torch.jit.script`, with no plan left over from earlier calls. Fails if nothing was scripted."""
    __tracebackhide__ = True
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*torch.jit.*deprecated")
        scripted = torch.jit.script(function)
    if not isinstance(scripted, (torch.jit.ScriptFunction, torch.jit.ScriptModule)):
        causes = "PYTORCH_JIT=0 turns scripting off, and so does importing torch_npu.contrib.transfer_to_npu."
        raise CheckFailed(Outcome.NOT_COMPILED, "torch.jit.script returned its argument unscripted", [causes])
    if isinstance(scripted, torch.jit.ScriptFunction):
        scripted._debug_flush_compilation_cache()  # type: ignore[attr-defined]
    return scripted


@contextlib.contextmanager
def autodiff_subgraphs_kept() -> Iterator[None]:
    """The executor otherwise inlines every differentiable subgraph that it could not fuse."""
    torch._C._debug_set_autodiff_subgraph_inlining(False)
    try:
        yield
    finally:
        torch._C._debug_set_autodiff_subgraph_inlining(True)


def autodiff_subgraphs(scripted: Callable[..., Any], *args: Any) -> list[list[str]]:
    """The ATen operators in each differentiable subgraph of the optimised plan for these arguments, sorted."""
    for _ in range(CALLS_UNTIL_OPTIMISED):
        scripted(*args)
    nodes = _nodes(torch.jit.last_executed_optimized_graph())
    return sorted(_operators(node.g("Subgraph")) for node in nodes if node.kind() == "prim::DifferentiableGraph")


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _operators(graph: Any) -> list[str]:
    names = set()
    for node in _nodes(graph):
        if node.hasAttribute("Subgraph"):  # a fusion group
            names.update(_operators(node.g("Subgraph")))
        elif node.kind().startswith("aten::"):
            names.add(node.kind().removeprefix("aten::"))
    return sorted(names - _BOOKKEEPING)
