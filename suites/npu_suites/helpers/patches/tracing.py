"""Probes of Dynamo, AOTAutograd and export, with tensors that are not on a card."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from npu_conformance import replacements
from npu_suites.helpers.patches.answers import attempt


def _traced(function: Callable[..., Any], *args: Any) -> Any:
    """The result, and the calls in the one graph."""
    calls: list[str] = []

    def backend(graph: Any, inputs: Any) -> Any:
        calls.extend(getattr(node.target, "__name__", node.op) for node in graph.graph.nodes)
        return graph

    return torch.compile(function, backend=backend, fullgraph=True)(*args), calls


@dataclasses.dataclass
class _Pair:
    first: torch.Tensor
    second: int


def classes_and_identities() -> Any:
    def function(x: torch.Tensor, module: torch.nn.Module) -> Any:
        pair = _Pair(x + 1, 2)
        return module(pair.first) * pair.second + torch.FloatTensor([1.0]), id(module) == id(x), isinstance(x, _Pair)

    return _traced(function, torch.ones(2), torch.nn.ReLU())


def autocast_blocks() -> Any:
    def function(x: torch.Tensor) -> Any:
        with torch.autocast("cpu", dtype=torch.float16):
            with torch.amp.autocast(device_type="cpu", enabled=False):
                inner = x @ x
            return inner, x @ x

    return _traced(function, torch.eye(2))


def checkpoints_with_dropout() -> Any:
    def function(x: torch.Tensor) -> torch.Tensor:
        return checkpoint(lambda x: F.dropout(x * x).sin(), x, use_reentrant=False)

    torch.manual_seed(0)
    x = torch.ones(16, requires_grad=True)
    y = torch.compile(function, backend="aot_eager", fullgraph=True)(x)
    return y, torch.autograd.grad(y.sum(), x), torch.rand(1)


def exported_graph() -> Any:
    """The operators after decomposition, with the dtype and shape of each result."""
    network = torch.nn.Sequential(
        *(torch.nn.Linear(4, 4), torch.nn.GELU(), torch.nn.LayerNorm(4), torch.nn.Dropout(), torch.nn.LogSoftmax(1))
    )
    program = torch.export.export(network, (torch.ones(3, 4),)).run_decompositions()
    return [(str(node.target), node.meta.get("val")) for node in program.graph.nodes]


def options_of_compile() -> Any:
    """A wrapper is made, and never called."""
    choices: list[dict[str, Any]] = [{"mode": "max-autotune"}, {"mode": "unknown"}, {"options": {"unknown": 1}}]
    choices += [{"options": {"max-fusion-size": 3}}, {"options": {"max_fusion_size": "3"}}, {"backend": "unknown"}]
    choices += [{"mode": "default", "options": {}}, {"dynamic": True, "name": "ours"}, {"disable": True}]
    return {str(each): attempt(lambda each=each: callable(torch.compile(torch.sin, **each))) for each in choices}


def copies_of_settings() -> Any:
    """Only Inductor's settings gain entries for the NPU."""
    inductor = replacements.compiler_config("inductor")
    with inductor.patch(max_fusion_size=3):
        patched = inductor.get_config_copy()["max_fusion_size"]
    return patched, [sorted(replacements.compiler_config(name).get_config_copy()) for name in ("dynamo", "functorch")]
