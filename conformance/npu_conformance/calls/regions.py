"""Finds the runs of calls that a compiler would fuse into generated kernels, and keeps them until they are compiled."""

from __future__ import annotations

import operator
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from npu_conformance.calls import references
from npu_conformance.calls.backward_operators import differentiated
from npu_conformance.calls.call import Call, Layout
from npu_conformance.calls.stream import Place
from npu_conformance.execute.inputs import storage_identity
from npu_conformance.utils.stopwatch import host_work
from npu_conformance.utils.trees import map_leaves, named_leaves

_MOST_STEPS = 48
_NAMES_SHOWN = 8
_SHAPES_OF_A_REGION = 4  # each needs a compile, and `generate` has new shapes at every step
_LIBRARY_KERNELS = ("mm", "matmul", "linear", "convolution", "attention", "dropout")
_DEPENDS_ON_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class _Value:
    """An argument of the region, or a result of one of its steps. As a dataclass it would not be a leaf."""

    def __init__(self, step: int | None, name: str) -> None:
        self.step, self.name = step, name  # of the argument, or the result's label

    def __repr__(self) -> str:
        return f"{self.step}.{self.name}"


@dataclass(frozen=True, eq=False)
class Region:
    """Consecutive calls as one function. Shapes, dtypes and devices are among its arguments, so they can be changed."""

    parameters: list[str]
    steps: list[Call]  # with a `_Value` in place of each tensor
    outputs: list[_Value]

    @cached_property
    def function(self) -> Callable[..., list[Tensor]]:
        graph = torch.fx.Graph()
        inputs = {name: graph.placeholder(f"_{name}") for name in self.parameters}
        results: list[torch.fx.Node] = []

        def node(value: Any) -> Any:
            if not isinstance(value, _Value):
                return value
            if value.step is None:
                return inputs[value.name]
            index = value.name.removeprefix("output").strip("[]")
            return (
                graph.call_function(operator.getitem, (results[value.step], int(index)))
                if index
                else results[value.step]
            )

        for step in self.steps:
            results.append(graph.call_function(step.operator, *step.mapped(node).args_and_kwargs()))
        graph.output(list(map(node, self.outputs)))
        return torch.fx.GraphModule({}, graph).forward

    @cached_property
    def structure(self) -> str:
        return repr([(step.name, step.arguments) for step in self.steps] + [self.outputs])

    def __call__(self, *arguments: Any) -> list[Tensor]:
        return self.function(*arguments)

    def __str__(self) -> str:
        names = list(dict.fromkeys(step.short_name for step in self.steps if not step.is_view))
        return " + ".join([*names[:_NAMES_SHOWN], *(["..."] if names[_NAMES_SHOWN:] else [])])


def is_generated(call: Call) -> bool:
    """Whether a compiler writes the kernel. For the others it calls the one that eager mode uses."""
    if not call.name.startswith("aten.") or any(name in call.short_name for name in _LIBRARY_KERNELS):
        return False
    is_indexing = call.short_name == "index" and all(each.dtype != torch.bool for each in call.tensors.values())
    depends_on_values = bool(_DEPENDS_ON_VALUES & {*call.operator.tags}) and not is_indexing
    moves = any(leaf.type == "cpu" for _, leaf in call.leaves if isinstance(leaf, torch.device))
    moves |= any(each.is_cpu and each.dim() for each in call.tensors.values())
    on_device = any(not each.is_cpu for each in call.tensors.values())
    return not (depends_on_values or references.is_random(call) or call.is_on_lists or (moves and on_device))


class RegionFinder:
    """Is told of each call before and after it runs, and passes each finished region to `found`.

    A region holds its arguments, and only weak references to its results. Those that the program still holds when the
    region ends are its outputs.
    """

    def __init__(self, found: Callable[[Call, list[Place]], None]) -> None:
        self._found = found
        self._start()

    def _start(self) -> None:
        self._arguments: dict[str, Any] = {}
        self._steps: list[Call] = []
        self._values = WeakTensorKeyDictionary()
        self._storages: dict[_Value, weakref.ref[torch.UntypedStorage]] = {}
        self._places: list[Place] = []
        self._used: set[_Value] = set()
        self._takes_part = False

    def before(self, call: Call, place: Place) -> None:
        own = self._own_storages()
        uses_a_result = any(storage_identity(each) in own for each in call.tensors.values())
        if call.is_view or call.is_uninitialised:
            is_known = all(each in self._values for each in call.tensors.values())
            self._takes_part = call.is_view and uses_a_result and is_known and not call.written
            return
        writes_outside = any(
            each not in self._values or storage_identity(each) not in own for each in call.written.values()
        )
        is_special = references.has_several_answers(call) or differentiated(call) is not None
        takes_part = is_generated(call) and not (writes_outside or is_special)
        is_full = len(self._steps) >= _MOST_STEPS or any(each.is_backward != place.is_backward for each in self._places)
        # A compiler also fuses across a call that does not need the region, such as the second product of a gated MLP.
        if is_full or (not takes_part and (uses_a_result or bool(call.written))):
            self.finish()
            takes_part &= not call.written
        self._takes_part = takes_part
        if is_generated(call) and not takes_part:
            self._found(call, [place])

    def _own_storages(self) -> set[Any]:
        storages = (reference() for reference in self._storages.values())
        return {(each.device, each.data_ptr()) for each in storages if each is not None}

    def after(self, call: Call, returned: Any, place: Place) -> None:
        if not self._takes_part:
            return
        self._steps.append(Call(call.operator, {name: self._lifted(value) for name, value in call.arguments.items()}))
        self._places.append(place)
        for label, result in named_leaves(returned, "output"):
            if isinstance(result, Tensor):
                value = self._values[result] = _Value(len(self._steps) - 1, label)
                if not call.is_view:
                    self._storages[value] = weakref.ref(result.untyped_storage())

    def finish(self) -> None:
        outputs = [
            value for value, storage in self._storages.items() if storage() is not None or value not in self._used
        ]
        if outputs:
            region = Region(list(self._arguments), self._steps, outputs)
            self._found(Call(region, self._arguments), [self._places[value.step or 0] for value in outputs])
        self._start()

    def _lifted(self, argument: Any) -> Any:
        is_a_shape = isinstance(argument, list) and bool(argument) and all(type(size) is int for size in argument)
        return self._new_argument(argument) if is_a_shape else map_leaves(self._lifted_leaf, argument)

    def _lifted_leaf(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return self._new_argument(leaf) if isinstance(leaf, (torch.dtype, torch.device)) else leaf
        if leaf not in self._values:
            self._values[leaf] = self._new_argument(leaf)
        self._used.add(self._values[leaf])
        return self._values[leaf]

    def _new_argument(self, value: Any) -> _Value:
        name = f"x{len(self._arguments)}"
        self._arguments[name] = value
        return _Value(None, name)


@dataclass
class _Waiting:
    call: Call  # with empty tensors
    layouts: dict[str, Layout]
    places: list[Place]
    file: Path

    def load(self) -> Call:
        return self.call.with_tensors(torch.load(self.file, weights_only=True))


class WaitingRegions:
    """The distinct regions of a run. They are compiled after it, and until then their inputs are in files."""

    def __init__(self, every_shape: bool) -> None:
        self.regions: list[_Waiting] = []
        self.left_out = 0  # shapes beyond the limit of their region
        self._every_shape = every_shape
        self._shapes: dict[str, set[Any]] = defaultdict(set)
        self._folder = tempfile.TemporaryDirectory(prefix="pytest-npu-regions-")

    @host_work
    def add(self, call: Call, places: list[Place]) -> None:
        shapes = self._shapes[call.operator.structure if isinstance(call.operator, Region) else call.name]
        if call.signature[1:] in shapes:
            return
        shapes.add(call.signature[1:])
        if len(shapes) > _SHAPES_OF_A_REGION and not self._every_shape:
            self.left_out += 1
            return
        on_host, file = call.on_host(), Path(self._folder.name, f"{len(self.regions)}.pt")
        torch.save(on_host.tensors, file)
        empty = on_host.with_tensors(dict.fromkeys(on_host.tensors, torch.empty(0)))
        self.regions.append(_Waiting(empty, call.layouts, places, file))

    def close(self) -> None:
        self._folder.cleanup()
