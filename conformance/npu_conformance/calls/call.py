"""One call of one operator, with its arguments by name."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import describe_tensor
from npu_conformance.dtypes import dtype_name
from npu_conformance.execute.inputs import CPU
from npu_conformance.torch_internals.dispatch import is_overload, schema_of
from npu_conformance.utils.trees import map_leaves, named_leaves

Results = dict[str, Tensor]  # by labels such as "output[0]" and "self after the call"

_ALIGNMENT = 512  # in elements. Kernels differ by the alignment of an offset, not by its size
_UNDECLARED_WRITES = dict.fromkeys(("native_batch_norm", "cudnn_batch_norm"), ("running_mean", "running_var"))
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_UNINITIALISED |= {"empty_with_format", "resize_", "resize_as_"}
_WITHOUT_VALUES = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "set_", "record_stream"}


@dataclass(frozen=True)
class Layout:
    """A tensor without its values."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    strides: tuple[int, ...]
    offset: int = 0
    on_host: bool = False

    @classmethod
    def of(cls, tensor: Tensor) -> Layout:
        offset = int(tensor.storage_offset())
        offset = offset and (offset % _ALIGNMENT or _ALIGNMENT)
        return cls(tuple(tensor.shape), tensor.dtype, tensor.stride(), offset, tensor.is_cpu)

    @property
    def storage_elements(self) -> int:
        span = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)) + 1
        return self.offset + (span if math.prod(self.shape) else 0)

    def without_values(self) -> Tensor:
        storage = torch.empty(self.storage_elements, dtype=self.dtype, device="meta")
        return storage.as_strided(self.shape, self.strides, self.offset)

    def holding(self, values: Tensor, device: torch.device) -> Tensor:
        """A tensor with this layout and these values. Only a dense copy goes to the device."""
        storage = torch.zeros(self.storage_elements, dtype=self.dtype)
        first = tuple(slice(None) if stride else slice(1) for stride in self.strides)
        sizes = values[first].shape
        storage.as_strided(sizes, self.strides, self.offset).copy_(values[first])
        return storage.to(CPU if self.on_host else device).as_strided(self.shape, self.strides, self.offset)


@dataclass(frozen=True, eq=False)
class Call:
    """`operator` is an overload, or a function that takes the arguments in their order and changes none."""

    operator: Any
    arguments: dict[str, Any]

    @classmethod
    def of(cls, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return cls(operator, {**dict(zip(schema_of(operator).names, args, strict=False)), **kwargs})

    @cached_property
    def name(self) -> str:
        return str(self.operator).removesuffix(".default")

    @cached_property
    def short_name(self) -> str:
        """Without the namespace and the overload. Empty for a function, or for an operator of the user's."""
        is_known = is_overload(self.operator) and self.operator.namespace in ("aten", "npu")
        return self.operator.overloadpacket.__name__ if is_known else ""

    @property
    def with_defaults(self) -> dict[str, Any]:
        return {**schema_of(self.operator).defaults, **self.arguments} if is_overload(self.operator) else self.arguments

    @cached_property
    def leaves(self) -> list[tuple[str, Any]]:
        return [each for name, value in self.arguments.items() for each in named_leaves(value, name)]

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {path: leaf for path, leaf in self.leaves if isinstance(leaf, Tensor)}

    @cached_property
    def written(self) -> dict[str, Tensor]:
        declared = schema_of(self.operator).written if is_overload(self.operator) else ()
        names = (*declared, *_UNDECLARED_WRITES.get(self.short_name, ()))
        return {path: tensor for path, tensor in self.tensors.items() if path.partition("[")[0] in names}

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        return {path: Layout.of(tensor) for path, tensor in self.tensors.items()}

    @cached_property
    def signature(self) -> tuple[Any, ...]:
        """Equal for calls that differ only in the values of their tensors."""
        return self.operator, *((path, self.layouts.get(path) or _as_key(leaf)) for path, leaf in self.leaves)

    @property
    def is_dense(self) -> bool:
        return all(map(is_dense, self.tensors.values()))

    @property
    def is_uninitialised(self) -> bool:
        return self.short_name in _UNINITIALISED

    @property
    def is_view(self) -> bool:
        if not is_overload(self.operator):
            return False
        return (
            self.operator.is_view or torch.Tag.inplace_view in self.operator.tags or self.short_name in _WITHOUT_VALUES
        )

    def mapped(self, change: Callable[[Any], Any]) -> Call:
        return Call(self.operator, map_leaves(change, self.arguments))

    def with_tensors(self, tensors: dict[str, Tensor]) -> Call:
        """The same call with other tensors at these paths."""
        if not tensors:
            return self
        leaves = iter([tensors.get(path, leaf) for path, leaf in self.leaves])
        return self.mapped(lambda _: next(leaves))

    def on(self, device: torch.device) -> Call:
        """The same call, with every argument that names a device set to this one."""
        return self.mapped(lambda leaf: device if isinstance(leaf, torch.device) else leaf)

    def on_host(self) -> Call:
        return self.with_tensors(host_copies(self.tensors)).on(CPU)

    def placed(self, layouts: dict[str, Layout], device: torch.device) -> Call:
        tensors = {path: layouts[path].holding(tensor, device) for path, tensor in self.tensors.items()}
        return self.with_tensors(tensors).on(device)

    def args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not is_overload(self.operator):
            return tuple(self.arguments.values()), {}
        schema, given = schema_of(self.operator), self.arguments
        positional = list(itertools.takewhile(given.__contains__, schema.names[: schema.positional]))
        keywords = {name: value for name, value in given.items() if name not in positional}
        return tuple(given[name] for name in positional), keywords

    def run(self, function: Callable[..., Any] | None = None) -> Any:
        """Calls the operator, or another function with the same arguments."""
        args, kwargs = self.args_and_kwargs()
        return (function or self.operator)(*args, **kwargs)

    def results(self, returned: Any) -> Results:
        """What the call returned, and the arguments that it wrote to."""
        written = {id(tensor) for tensor in self.written.values()}
        leaves = named_leaves(returned, "output")
        outputs = {label: leaf for label, leaf in leaves if isinstance(leaf, Tensor) and id(leaf) not in written}
        return {**outputs, **{f"{path} after the call": tensor for path, tensor in self.written.items()}}

    def with_copies_of_written(self) -> Call:
        return self.with_tensors({path: _copy_with_strides(tensor) for path, tensor in self.written.items()})

    def results_on_copies(self, function: Callable[..., Any] | None = None) -> Results:
        """Runs the call, and leaves its arguments as they are."""
        call = self.with_copies_of_written()
        return call.results(call.run(function))

    def list_items(self) -> list[Call]:
        """For an operator on lists, as in optimizers, one call for each position. Otherwise the call itself."""
        if not self.is_on_lists:
            return [self]
        length = len(next(iter(self.arguments.values())))

        def item(name: str, value: Any, at: int) -> Any:
            has_items = isinstance(value, (list, tuple)) or name == "scalars"
            return value[at : at + 1] if has_items and len(value) == length else value

        items = ({name: item(name, value, at) for name, value in self.arguments.items()} for at in range(length))
        return [Call(self.operator, arguments) for arguments in items]

    @property
    def is_on_lists(self) -> bool:
        first = next(iter(self.arguments.values()), None)
        return self.short_name.startswith(("_foreach_", "_fused_")) and isinstance(first, (list, tuple))

    def shapes(self) -> str:
        return ", ".join(f"{dtype_name(each.dtype)}{list(each.shape)}" for each in list(self.tensors.values())[:6])

    def describe_arguments(self) -> list[str]:
        lines = [f"{path}: {describe_tensor(tensor)}" for path, tensor in self.tensors.items()]
        holding = {path.partition("[")[0] for path in self.tensors}
        others = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items() if name not in holding)
        return [*lines, others[:300]] if others else lines


def is_dense(tensor: Tensor) -> bool:
    """False for a sparse, nested or quantised tensor, and for a subclass that holds its values in other tensors."""
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (tensor.is_nested or tensor.is_quantized)


def host_copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: each.detach().to(CPU, copy=True).resolve_conj().resolve_neg() for name, each in tensors.items()}


def _copy_with_strides(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() or 0 in tensor.stride():
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def _as_key(value: Any) -> str:
    is_plain = isinstance(value, (int, float, complex, str, torch.dtype, torch.device, torch.memory_format))
    return repr(value) if is_plain else type(value).__name__
