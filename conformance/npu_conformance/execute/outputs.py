"""Runs cases on one device, and copies everything that can be compared back to the CPU."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.execute.inputs import CPU, Placement, place_arguments, storage_identity, whole_storage
from npu_conformance.utils.trees import map_leaves, named_leaves

Call = tuple[tuple[Any, ...], dict[str, Any]]
Runner = Callable[[list[Call]], Sequence[Any]]
_NOT_NUMERIC = (type(None), str, bytes, torch.dtype, torch.layout, torch.memory_format)


class ValueKind(str, enum.Enum):
    """Each value is the format that messages use."""

    OUTPUT = "{}"
    GRADIENT = "gradient of {}"
    INPUT = "{} after the call"
    STORAGE = "the storage around {} after the call"


class ValueKey(NamedTuple):
    """Names one compared tensor. `name` is the path of an output or an argument, such as `args[0]`."""

    kind: ValueKind
    name: str

    @property
    def is_input(self) -> bool:
        return self.kind in (ValueKind.INPUT, ValueKind.STORAGE)

    def __str__(self) -> str:
        return self.kind.value.format(self.name)


@dataclass(frozen=True)
class TensorMetadata:
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    strides: tuple[int | None, ...] | None  # None where a stride has no effect
    shares_with: tuple[str, ...]  # inputs and earlier outputs on the same storage


@dataclass
class Outputs:
    """Everything that one run of one case returned or changed. All tensors here are on the CPU."""

    metadata: dict[str, object] = field(default_factory=dict)  # TensorMetadata, a number's type, or any other output
    values: dict[ValueKey, torch.Tensor] = field(default_factory=dict)
    compare_error: Exception | None = None  # from `Case.compare_instead`; the outputs then have no values

    def is_python_number(self, key: ValueKey) -> bool:
        return key.kind is ValueKind.OUTPUT and isinstance(self.metadata.get(key.name), type)


def each_call(function: Callable[..., Any]) -> Runner:
    return lambda calls: [function(*args, **kwargs) for args, kwargs in calls]


def run_cases(cases: Sequence[Case], placement: Placement, run: Runner) -> list[Outputs]:
    """Run the cases forward and backward. `run` makes all calls at once, so one compiled graph can serve them."""
    calls = [place_arguments(case, placement) for case in cases]
    inputs = [named_tensors(*call) for call in calls]
    # Taken before the call, because an in-place write gives a tensor a new autograd node.
    edges = [
        {name: torch.autograd.graph.get_gradient_edge(tensor) for name, tensor in named.items() if tensor.requires_grad}
        for named in inputs
    ]
    returned = run(calls)
    recorded = [_record(*parts) for parts in zip(cases, calls, inputs, returned, strict=True)]
    inputs_after = list(map(input_values, inputs))
    if any(edges) and torch.is_grad_enabled():
        gradients = iter(_gradients(cases, returned, [edge for named in edges for edge in named.values()], placement))
        for outputs, named, differentiable in zip(recorded, inputs, edges, strict=True):
            for name in differentiable:
                if (gradient := next(gradients)) is None:  # autograd's way to say zero
                    gradient = torch.zeros(named[name].shape, dtype=named[name].dtype)
                outputs.values[ValueKey(ValueKind.GRADIENT, name)] = _to_cpu(gradient)
    for outputs, values in zip(recorded, inputs_after, strict=True):
        outputs.values.update(values)
    return recorded


def _record(case: Case, call: Call, inputs: dict[str, torch.Tensor], output: Any) -> Outputs:
    outputs = Outputs()
    storages = {name: storage_identity(tensor) for name, tensor in inputs.items() if tensor.numel()}
    for name, leaf in named_leaves(output, "output"):
        if isinstance(leaf, torch.Tensor):
            storage = storages[name] = storage_identity(leaf) if leaf.numel() else None
            shared = tuple(other for other, held in storages.items() if storage and held == storage and other != name)
            strides = significant_strides(leaf) if leaf.layout == torch.strided and leaf.numel() else None
            outputs.metadata[name] = TensorMetadata(tuple(leaf.shape), leaf.dtype, leaf.device, strides, shared)
        elif isinstance(leaf, (bool, int, float, complex, np.generic)):
            outputs.metadata[name] = type(leaf)
        elif isinstance(leaf, _NOT_NUMERIC):
            outputs.metadata[name] = leaf
        else:
            raise TypeError(f"{name} is a {type(leaf).__name__}, which cannot be compared: return its tensors instead")

    if case.compare_instead:
        (args, kwargs), output = map_leaves(_to_cpu, (call, output))
        try:
            output = case.compare_instead(output, *args, **kwargs)
        except Exception as error:  # it ran on the CPU, so this is not an error of the device
            outputs.compare_error, output = error, None
    for name, leaf in named_leaves(output, "output"):
        if not isinstance(leaf, _NOT_NUMERIC):
            value = _to_cpu(leaf) if isinstance(leaf, torch.Tensor) else torch.from_numpy(np.array(leaf))
            outputs.values[ValueKey(ValueKind.OUTPUT, name)] = value
    return outputs


def input_values(inputs: dict[str, torch.Tensor]) -> dict[ValueKey, torch.Tensor]:
    values = {}
    for name, tensor in inputs.items():
        values[ValueKey(ValueKind.INPUT, name)] = _to_cpu(tensor)
        if storage_identity(tensor) and tensor.untyped_storage().nbytes() > tensor.numel() * tensor.element_size():
            values[ValueKey(ValueKind.STORAGE, name)] = _to_cpu(whole_storage(tensor))
    return values


def _gradients(cases: Sequence[Case], outputs: Sequence[Any], edges: list[Any], placement: Placement) -> Sequence[Any]:
    roots, weights = [], []
    for case, output in zip(cases, outputs, strict=True):
        differentiated = case.differentiate(output) if case.differentiate else output
        for position, (_, leaf) in enumerate(named_leaves(differentiated, "output")):
            if isinstance(leaf, torch.Tensor) and leaf.requires_grad:
                root = leaf if leaf.layout == torch.strided else leaf.to_dense()
                roots.append(root)
                weights.append(
                    Placement(root.device, perturb=placement.perturb).copy_of(gradient_weights(root, position))
                )
    return torch.autograd.grad(roots, edges, weights, allow_unused=True) if roots else [None] * len(edges)


def gradient_weights(output: torch.Tensor, position: int) -> torch.Tensor:
    """The gradient that flows into an output. Every float dtype holds it exactly, so all runs get the same one."""
    generator = torch.Generator().manual_seed(position)
    steps = torch.randint(0, 128, output.shape, generator=generator, device=CPU)
    return ((steps // 2 + 32) * (steps % 2 * 2 - 1) / 64).to(output.dtype)


def significant_strides(tensor: torch.Tensor) -> tuple[int | None, ...]:
    """The strides, with None where one has no effect."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return tuple(stride if size > 1 and tensor.numel() else None for size, stride in pairs)


def _to_cpu(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().to(CPU, copy=True)
    return value.resolve_conj().resolve_neg() if value.layout == torch.strided else value.to_dense()
