"""Runs one ASCIR graph on device memory, a whole tensor at a time. Each load and store has a bounds check."""

import functools
from fractions import Fraction

import torch
from torch import Tensor

from npu_emulator import gaps
from npu_emulator.ascendc.graph import PRODUCTS, Graph, Node
from npu_emulator.ascendc.operators import ELEMENTWISE, REDUCING
from npu_emulator.errors import KernelFault
from npu_emulator.host_memory import CPU, storage_at, write_values

_compiled = functools.cache(lambda text: compile(text, "<size>", "eval"))


class Launch:
    """One launch: `words` are its arguments and then its sizes, and `buffers` the addresses that it may touch."""

    def __init__(self, graph: Graph, words: list[int], buffers: list[range]) -> None:
        self._graph, self._words, self._buffers = graph, words, buffers
        # Fractions, because a size such as s0 / 2 * 4 is exact only as a whole.
        self._sizes = dict(zip(graph.size_variables, map(Fraction, words[graph.arguments :]), strict=False))
        self._nodes = {node.name: node for node in graph.nodes}

    def run(self) -> None:
        values: dict[str, Tensor] = {}
        for node in self._graph.nodes:
            if node.kind not in ("Data", "Output"):
                value = self._evaluate(node, values).to(getattr(torch, node.dtype))
                values[node.name] = value.expand(self._numbers(node.sizes)) if node.axes else value
        for node in self._graph.nodes:  # after every load, because an output may be an input too
            if node.kind == "Output":
                store = self._nodes[node.operands[0]]
                write_values(self._memory(node, store), values[store.name])

    def _evaluate(self, node: Node, values: dict[str, Tensor]) -> Tensor:
        match node.kind:
            case "Load":
                return self._memory(self._nodes[node.operands[0]], node).clone(memory_format=torch.contiguous_format)
            case "Scalar":
                return _literal(node.attributes["value"])
            case "ScalarData":
                assert node.argument is not None
                return torch.tensor([self._words[node.argument]], device=CPU).view(getattr(torch, node.dtype))[0]
            case "IndexExpr":
                return torch.tensor(self._number(node.attributes["expr"]), device=CPU)
            case "Arange":
                shape = self._numbers(node.sizes)
                base, step = self._numbers([node.attributes["base"], node.attributes["step"]])
                return base + step * torch.arange(max(shape), device=CPU).reshape(shape)
            case kind if kind in PRODUCTS:
                return _matrix_product(node, *(values[name].float() for name in node.operands))
        operands = [_in_order(values[name], self._nodes[name].axes, node.axes) for name in node.operands]
        if node.kind == "Concat":
            wanted = self._numbers(node.sizes)
            differing = (at for at, size in enumerate(wanted) if any(x.shape[at] != size for x in operands))
            return torch.cat(operands, next(differing, 0))
        if node.kind in REDUCING:
            dims = [at for at, size in enumerate(node.sizes) if size == "1"]
            return REDUCING[node.kind](operands[0], dims, True) if dims else operands[0]
        if node.kind not in ELEMENTWISE:
            raise gaps.record(gaps.GENERATED_KERNEL, f"ASCIR's {node.kind}")
        return ELEMENTWISE[node.kind](*operands)

    def _memory(self, buffer: Node, access: Node) -> Tensor:
        """A view of the elements that a Load or a Store names."""
        assert buffer.argument is not None
        dtype = getattr(torch, access.dtype)
        sizes, strides = self._numbers(access.sizes), self._numbers(access.strides)
        if 0 in sizes:
            return torch.empty(sizes, dtype=dtype, device=CPU)
        base, offset = self._words[buffer.argument], self._number(access.attributes.get("offset", "0"))
        reaches = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
        first, last = (offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        start, end = base + first * dtype.itemsize, base + (last + 1) * dtype.itemsize
        owner = next((each for each in self._buffers if base in each), range(base, base))
        if start < owner.start or end > owner.stop:
            held = [(address - base) // dtype.itemsize for address in (owner.start, owner.stop)]
            raise KernelFault(
                f"out of bounds: a {access.kind} reaches elements {first} to {last} of argument {buffer.argument}, "
                f"whose memory holds {held[0]} to {held[1] - 1} (sizes {sizes}, strides {strides}, {self._graph.name})"
            )
        if min(strides, default=0) < 0:
            raise gaps.record(gaps.GENERATED_KERNEL, f"a {access.kind} with a negative stride")
        view = torch.empty(0, dtype=dtype, device=CPU)
        return view.set_(storage_at(start, end - start), 0, sizes, strides)

    def _number(self, expression: str) -> int:
        value = eval(_compiled(expression), {}, self._sizes)
        if value != int(value):
            raise KernelFault(f"the size {expression} is {value}, not a whole number, in {self._graph.name}")
        return int(value)

    def _numbers(self, expressions: list[str]) -> list[int]:
        return list(map(self._number, expressions))


def _literal(text: str) -> Tensor:
    if text.lstrip("-").isdigit():
        return torch.tensor(int(text), device=CPU)
    return torch.tensor(float(text), dtype=torch.float64, device=CPU)


def _in_order(value: Tensor, axes: list[str], wanted: list[str]) -> Tensor:
    return value.permute([axes.index(axis) for axis in wanted]) if axes else value


def _matrix_product(node: Node, a: Tensor, b: Tensor, bias: Tensor | int = 0) -> Tensor:
    def is_transposed(operand: str) -> bool:
        return node.attributes.get(f"transpose_{operand}", node.attributes.get(f"adj_{operand}")) == "True"

    return (a.mT if is_transposed("x1") else a) @ (b.mT if is_transposed("x2") else b) + bias
