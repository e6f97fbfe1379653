"""Runs cases on one device, and copies everything that can be compared back to the CPU."""

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from npu_conformance.cases import Case, argument_state, tensors_among
from npu_conformance.errors import CheckFailed
from npu_conformance.execute.inputs import CPU, Placement, place_arguments, storage_identity, whole_storage
from npu_conformance.torch_internals.eager import version_of
from npu_conformance.torch_internals.lazy_tensors import is_zeros_without_storage
from npu_conformance.utils.state import NUMBERS, holds_tensors, is_object, named_state
from npu_conformance.utils.trees import map_leaves, named_leaves
from npu_reports.outcomes import Outcome

Call = tuple[tuple[Any, ...], dict[str, Any]]
Runner = Callable[[list[Call]], Sequence[Any]]
Block = Callable[[], contextlib.AbstractContextManager[object]]
_NOT_NUMERIC = (type(None), str, bytes, enum.Enum, torch.dtype, torch.layout, torch.memory_format)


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

    @property
    def is_gradient(self) -> bool:
        return self.kind is ValueKind.GRADIENT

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
    numbers: set[ValueKey] = field(default_factory=set)  # values that were Python's or numpy's, and not tensors
    compare_error: Exception | None = None  # from `Case.compare_instead`; the outputs then have no values


def each_call(function: Callable[..., Any]) -> Runner:
    return lambda calls: [function(*args, **kwargs) for args, kwargs in calls]


def run_cases(
    cases: Sequence[Case], placement: Placement, run: Runner, around_backward: Block = contextlib.nullcontext
) -> list[Outputs]:
    """Run the cases forward and backward. `run` makes all calls at once, so one compiled graph can serve them."""
    calls = [place_arguments(case, placement) for case in cases]
    before = [argument_state(*call) for call in calls]
    inputs = list(map(tensors_among, before))
    extents = list(map(_storage_extents, inputs))
    # Taken before the call, because an in-place write gives a tensor a new autograd node.
    edges = [
        {name: torch.autograd.graph.get_gradient_edge(tensor) for name, tensor in named.items() if tensor.requires_grad}
        if torch.is_grad_enabled()
        else {}
        for named in inputs
    ]
    old_gradients = [_gradient_versions(named) for named in inputs]
    returned = run(calls)
    # A function that ran its own backward pass has freed its graph. Its gradients are compared as `.grad`.
    edges = [
        each if old == _gradient_versions(named) else {}
        for each, old, named in zip(edges, old_gradients, inputs, strict=True)
    ]
    with without_autocast(placement.device.type):  # training also runs its backward pass outside the block
        recorded = [_record(*parts) for parts in zip(cases, calls, inputs, returned, strict=True)]
        state = [_state_after(argument_state(*call), *old) for call, *old in zip(calls, before, extents, strict=True)]
        if any(edges):
            roots = [output if named else None for output, named in zip(returned, edges, strict=True)]
            flat = [edge for named in edges for edge in named.values()]
            found = _gradients(cases, roots, flat, placement, around_backward)
            gradients = iter(found)
            for outputs, named, differentiable in zip(recorded, inputs, edges, strict=True) if found else ():
                for name in differentiable:
                    if (gradient := next(gradients)) is None:  # autograd's way to say zero
                        gradient = torch.zeros(named[name].shape, dtype=named[name].dtype)
                    outputs.values[ValueKey(ValueKind.GRADIENT, name)] = _to_cpu(gradient, copy=False)
    for outputs, (values, numbers) in zip(recorded, state, strict=True):
        outputs.values.update(values)
        outputs.numbers.update(numbers)
    return recorded


def _gradient_versions(inputs: dict[str, torch.Tensor]) -> list[tuple[int, int]]:
    gradients = (tensor.grad for tensor in inputs.values() if tensor.requires_grad and tensor.is_leaf)
    return [(id(gradient), version_of(gradient)) for gradient in gradients if gradient is not None]


@contextlib.contextmanager
def without_autocast(device_type: str) -> Iterator[None]:
    with contextlib.ExitStack() as blocks:
        for name in filter(torch.is_autocast_enabled, {"cpu", device_type}):
            blocks.enter_context(torch.autocast(name, enabled=False))
        yield


def _state_after(
    after: dict[str, Any], before: dict[str, Any], extents: dict[str, int]
) -> tuple[dict[ValueKey, torch.Tensor], set[ValueKey]]:
    """Every tensor that the arguments hold now, and each number that the call has changed."""
    numbers = {
        ValueKey(ValueKind.INPUT, name): _number_as_tensor(value)
        for name, value in after.items()
        if _is_number(value) and (isinstance(value, np.ndarray) or repr(value) != repr(before.get(name)))
    }
    return {**input_values(tensors_among(after), extents), **numbers}, set(numbers)


def _is_number(value: Any) -> bool:
    return isinstance(value, NUMBERS) and np.asarray(value).dtype.kind in "biufc"


def _number_as_tensor(value: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(value))


def named_outputs(output: Any) -> Iterator[tuple[str, Any]]:
    """The leaves of a result. An object that holds tensors is replaced by its tensors and numbers."""
    for name, leaf in named_leaves(output, "output"):
        yield from named_state(leaf, name) if is_object(leaf) and holds_tensors(leaf) else [(name, leaf)]


def _record(case: Case, call: Call, inputs: dict[str, torch.Tensor], output: Any) -> Outputs:
    outputs = Outputs()
    storages = {name: storage_identity(tensor) for name, tensor in inputs.items() if tensor.numel()}
    for name, leaf in named_outputs(output):
        if isinstance(leaf, torch.Tensor):
            storage = storages[name] = storage_identity(leaf) if leaf.numel() else None
            shared = tuple(other for other, held in storages.items() if storage and held == storage and other != name)
            strides = significant_strides(leaf) if leaf.layout == torch.strided and leaf.numel() else None
            outputs.metadata[name] = TensorMetadata(tuple(leaf.shape), leaf.dtype, leaf.device, strides, shared)
        elif _is_number(leaf):
            outputs.metadata[name] = type(leaf)
        elif isinstance(leaf, _NOT_NUMERIC):
            outputs.metadata[name] = leaf
        else:
            summary = f"{name} is a {type(leaf).__name__}, which cannot be compared: return its tensors instead"
            raise CheckFailed(Outcome.FAIL, f"{case.name}: {summary}")

    if case.compare_instead:
        (args, kwargs), output = map_leaves(_to_cpu, (call, output))
        try:
            output = case.compare_instead(output, *args, **kwargs)
        except Exception as error:  # it ran on the CPU, so this is not an error of the device
            outputs.compare_error, output = error, None
    for name, leaf in named_outputs(output):
        key = ValueKey(ValueKind.OUTPUT, name)
        if isinstance(leaf, torch.Tensor):
            outputs.values[key] = _to_cpu(leaf)
        elif not isinstance(leaf, _NOT_NUMERIC):
            outputs.values[key] = _number_as_tensor(leaf)
            outputs.numbers.add(key)
    return outputs


def _storage_extents(inputs: dict[str, torch.Tensor]) -> dict[str, int]:
    """The number of elements in the storage of each tensor that does not fill it."""
    return {
        name: extent
        for name, tensor in inputs.items()
        if storage_identity(tensor)
        and (extent := tensor.untyped_storage().nbytes() // tensor.element_size()) > tensor.numel()
    }


def input_values(
    inputs: dict[str, torch.Tensor], extents: dict[str, int] | None = None
) -> dict[ValueKey, torch.Tensor]:
    """Each tensor, and the storage around it.

    After a call, `extents` limits that to the storage that was there before. An operator that resizes its output may
    reserve more than it fills, and nothing is promised about the rest.
    """
    extents = _storage_extents(inputs) if extents is None else extents
    values = {}
    for name, tensor in inputs.items():
        values[ValueKey(ValueKind.INPUT, name)] = _to_cpu(tensor, copy=False)
        if name in extents and storage_identity(tensor):
            values[ValueKey(ValueKind.STORAGE, name)] = _to_cpu(whole_storage(tensor)[: extents[name]], copy=False)
    return values


def _gradients(
    cases: Sequence[Case], outputs: Sequence[Any], edges: list[Any], placement: Placement, around_backward: Block
) -> Sequence[Any]:
    roots, weights = [], []
    for case, output in zip(cases, outputs, strict=True):
        with around_backward():
            differentiated = case.differentiate(output) if case.differentiate and output is not None else output
        for position, (_, leaf) in enumerate(named_outputs(differentiated)):
            if isinstance(leaf, torch.Tensor) and leaf.requires_grad:
                root = leaf if leaf.layout == torch.strided else leaf.to_dense()
                roots.append(root)
                weights.append(
                    Placement(root.device, perturb=placement.perturb).copy_of(gradient_weights(root, position))
                )
    with around_backward():
        try:
            return torch.autograd.grad(roots, edges, weights, allow_unused=True) if roots else [None] * len(edges)
        except RuntimeError as error:
            if "backward through the graph a second time" not in str(error):
                raise
            return []  # the function ran its own backward pass, and then cleared the gradients


def gradient_weights(output: torch.Tensor, position: int) -> torch.Tensor:
    """The gradient that flows into an output. Every float dtype holds it exactly, so all runs get the same one."""
    generator = torch.Generator().manual_seed(position)
    steps = torch.randint(0, 128, output.shape, generator=generator, device=CPU)
    return ((steps // 2 + 32) * (steps % 2 * 2 - 1) / 64).to(output.dtype)


def significant_strides(tensor: torch.Tensor) -> tuple[int | None, ...]:
    """The strides, with None where one has no effect."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return tuple(stride if size > 1 and tensor.numel() else None for size, stride in pairs)


def _to_cpu(value: Any, copy: bool = True) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().to(CPU, copy=copy or is_zeros_without_storage(value))
    return value.resolve_conj().resolve_neg() if value.layout == torch.strided else value.to_dense()
