"""Runs cases at one place and brings everything that can be compared back to the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.execute.inputs import CPU, Placement, place_arguments, storage_identity, whole_storage
from npu_conformance.utils.trees import map_leaves, named_leaves

Call = tuple[tuple[Any, ...], dict[str, Any]]
Runner = Callable[[list[Call]], Sequence[Any]]
_PLAIN_VALUES = (type(None), str, bytes, torch.dtype, torch.layout, torch.memory_format)


@dataclass(frozen=True)
class TensorMetadata:
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    strides: tuple[int | None, ...] | None  # None where a stride has no effect
    shares_with: tuple[str, ...]  # inputs and earlier outputs on the same storage


@dataclass
class Outputs:
    outputs: dict[str, object] = field(default_factory=dict)  # TensorMetadata, the type of a number, or a plain value
    values: dict[str, torch.Tensor] = field(default_factory=dict)  # outputs and gradients
    inputs: dict[str, torch.Tensor] = field(default_factory=dict)  # as the call left them
    compare_error: Exception | None = None  # from `Case.compare_instead`; the outputs then have no values


def each_call(function: Callable[..., Any]) -> Runner:
    return lambda calls: [function(*args, **kwargs) for args, kwargs in calls]


def observe(cases: Sequence[Case], place: Placement, run: Runner) -> list[Outputs]:
    """`run` makes all the calls at once and returns their outputs, so that one compiled graph can serve them."""
    calls = [place_arguments(case, place) for case in cases]
    inputs = [named_tensors(*call) for call in calls]
    # Taken before the call, since writing to a tensor in place moves it further along the graph.
    edges = [
        {name: torch.autograd.graph.get_gradient_edge(tensor) for name, tensor in named.items() if tensor.requires_grad}
        for named in inputs
    ]
    outputs = run(calls)
    observations = [_record(*parts) for parts in zip(cases, calls, inputs, outputs, strict=True)]
    if any(edges) and torch.is_grad_enabled():
        gradients = iter(_gradients(cases, outputs, [edge for named in edges for edge in named.values()], place))
        for observation, named, differentiable in zip(observations, inputs, edges, strict=True):
            for name in differentiable:
                gradient = next(gradients)
                absent = gradient is None  # which autograd uses for zero
                observation.values[f"gradient of {name}"] = (
                    torch.zeros(named[name].shape, dtype=named[name].dtype) if absent else _to_host(gradient)
                )
    return observations


def _record(case: Case, call: Call, inputs: dict[str, torch.Tensor], output: Any) -> Outputs:
    observation = Outputs()
    storages = {name: storage_identity(tensor) for name, tensor in inputs.items() if tensor.numel()}
    for name, leaf in named_leaves(output, "output"):
        if isinstance(leaf, torch.Tensor):
            storage = storage_identity(leaf) if leaf.numel() else None
            shared = tuple(other for other, held in storages.items() if storage and held == storage)
            observation.outputs[name] = TensorMetadata(
                tuple(leaf.shape), leaf.dtype, leaf.device, _strides(leaf), shared
            )
            storages[name] = storage
        elif isinstance(leaf, (bool, int, float, complex, np.generic)):
            observation.outputs[name] = f"a Python {type(leaf).__name__}"
        elif isinstance(leaf, _PLAIN_VALUES):
            observation.outputs[name] = leaf
        else:
            raise TypeError(f"{name} is a {type(leaf).__name__}, which cannot be compared: return its tensors instead")

    if case.compare_instead:
        args, kwargs = map_leaves(_to_host, call)
        on_host = map_leaves(_to_host, output)
        try:
            output = case.compare_instead(on_host, *args, **kwargs)
        except Exception as error:  # it ran on the CPU, so this is no error of the device
            observation.compare_error, output = error, None
    for name, leaf in named_leaves(output, "output"):
        if isinstance(leaf, torch.Tensor):
            observation.values[name] = _to_host(leaf)
        elif not isinstance(leaf, _PLAIN_VALUES):
            observation.values[name] = torch.from_numpy(np.array(leaf))

    observation.inputs = input_values(inputs)
    return observation


def input_values(inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    values = {}
    for name, tensor in inputs.items():
        values[f"{name} after the call"] = _to_host(tensor)
        if storage_identity(tensor) and tensor.untyped_storage().nbytes() > tensor.numel() * tensor.element_size():
            values[f"the storage around {name} after the call"] = _to_host(whole_storage(tensor))
    return values


def _gradients(cases: Sequence[Case], outputs: Sequence[Any], edges: list[Any], place: Placement) -> Sequence[Any]:
    roots, weights = [], []
    for case, output in zip(cases, outputs, strict=True):
        differentiated = case.differentiate(output) if case.differentiate else output
        for position, (_, leaf) in enumerate(named_leaves(differentiated, "output")):
            if isinstance(leaf, torch.Tensor) and leaf.requires_grad:
                root = leaf if leaf.layout == torch.strided else leaf.to_dense()
                roots.append(root)
                weights.append(Placement(root.device, perturb=place.perturb).receive(gradient_weights(root, position)))
    if not roots:
        return [None] * len(edges)
    return torch.autograd.grad(roots, edges, weights, allow_unused=True)


def gradient_weights(output: torch.Tensor, position: int) -> torch.Tensor:
    """The gradient that flows into an output: the same at every place, since each float dtype holds it exactly."""
    generator = torch.Generator().manual_seed(position)
    steps = torch.randint(0, 128, output.shape, generator=generator, device=CPU)
    return ((steps // 2 + 32) * (steps % 2 * 2 - 1) / 64).to(output.dtype)


def _to_host(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().to(CPU, copy=True)
    return value.resolve_conj().resolve_neg() if value.layout == torch.strided else value.to_dense()


def _strides(tensor: torch.Tensor) -> tuple[int | None, ...] | None:
    if tensor.layout != torch.strided or not math.prod(tensor.shape):
        return None
    return tuple(stride if size > 1 else None for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
