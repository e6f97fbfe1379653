"""An ASCIR graph, in the form that is stored inside a kernel's library."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass

from npu_emulator.ascendc.dtype_rules import InvalidGraph

REDUCTIONS = ("Sum", "Mean", "Prod", "Max", "Min", "Any", "All")
PRODUCTS = ("MatMul", "MatMulBias", "BatchMatMul", "BatchMatMulBias")


@dataclass(frozen=True)
class Node:
    """One operator. Its sizes and strides are Python expressions over the graph's size variables."""

    name: str
    kind: str
    operands: list[str]
    dtype: str
    axes: list[str]
    sizes: list[str]
    strides: list[str]
    attributes: dict[str, str]
    argument: int | None  # for an input or an output, its position among the launch arguments


@dataclass(frozen=True)
class Graph:
    name: str
    arguments: int  # inputs, then outputs. The values of the size variables follow them in a launch
    size_variables: list[str]
    nodes: list[Node]  # each after its operands

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Graph:
        fields = json.loads(text)
        return cls(**{**fields, "nodes": [Node(**node) for node in fields["nodes"]]})

    def check_shapes(self) -> None:
        """Raise InvalidGraph if sizes that are known before the launch contradict each other."""
        by_name = {node.name: node for node in self.nodes}
        for node in self.nodes:
            if not len(node.axes) == len(node.sizes) == len(node.strides):
                raise InvalidGraph(f"{node.name} has axes {node.axes}, sizes {node.sizes} and strides {node.strides}")
            if node.kind in ("Output", "Concat", *PRODUCTS):
                continue
            own = dict(zip(node.axes, node.sizes, strict=True))
            for source in map(by_name.__getitem__, node.operands):
                for axis, size in zip(source.axes, source.sizes, strict=True):
                    wanted = own.get(axis, "")
                    is_reduced = node.kind in REDUCTIONS and wanted == "1"
                    if size.isdigit() and wanted.isdigit() and size not in ("1", wanted) and not is_reduced:
                        raise InvalidGraph(f"{node.name} of sizes {node.sizes} reads {source.name} of {source.sizes}")
