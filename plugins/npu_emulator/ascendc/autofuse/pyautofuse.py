"""What torch_npu's generated graph script imports. It records the script's nodes, and turns them into a `Graph`."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from npu_emulator.ascendc import dtype_rules, kernel_source
from npu_emulator.ascendc.graph import Graph, Node

_OPERANDS = ("x", "x1", "x2", "x3", "bias")
_DTYPES = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
_FIRST_A5 = 260


class SizeExpr:
    """An integer expression over a kernel's size arguments, kept as Python source."""

    def __init__(self, value: object = 1) -> None:
        self._text = str(value)

    def __str__(self) -> str:
        return self._text

    def __neg__(self) -> SizeExpr:
        return SizeExpr(f"(-{self})")


for _name, _sign in {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
}.items():
    setattr(SizeExpr, f"__{_name}__", lambda a, b, sign=_sign: SizeExpr(f"(({a}){sign}({b}))"))
    setattr(SizeExpr, f"__r{_name}__", lambda a, b, sign=_sign: SizeExpr(f"(({b}){sign}({a}))"))


class _Result:
    def __init__(self, node: _ScriptNode) -> None:
        self.node = node
        self.dtype: str | None = None
        self.axis: list[str] = []
        self.size: list[object] = []
        self.strides: list[object] = []

    def __getitem__(self, index: int) -> SimpleNamespace:
        return SimpleNamespace(node=self.node, output=index)


class _ScriptNode:
    """The script assigns its operands as attributes. An AscBackend node is given the graph that it holds, too."""

    x: Any

    def __init__(self, kind: str, name: str, *graphs: _ScriptGraph) -> None:
        self.kind, self.name, self.inner = kind, name.rpartition("/")[2], graphs[0]
        self.y = _Result(self)
        self.attr = SimpleNamespace(ir_attr=SimpleNamespace(), sched=SimpleNamespace())
        graphs[-1].nodes.append(self)

    @property
    def position(self) -> int:
        """Among the inputs or the outputs of its graph."""
        return int(self.attr.ir_attr.index)

    def operands(self) -> list[_ScriptNode]:
        given = [getattr(self, name) for name in _OPERANDS if hasattr(self, name)]
        results: list[Any] = [x for value in given for x in (value if isinstance(value, list) else [value])]
        return [x if isinstance(x, _ScriptNode) else x.node for x in results]


class _ScriptGraph:
    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: list[_ScriptNode] = []
        self.sizes: list[str] = []
        self.sched = SimpleNamespace()

    def create_size(self, name: str) -> SizeExpr:
        self.sizes.append(name)
        return SizeExpr(name)

    def create_axis(self, name: str, size: object) -> str:
        return name

    def infer_dtypes(self) -> None:
        is_a5 = sys.modules["torch_npu"].npu.utils.get_soc_version() >= _FIRST_A5
        for node in self.nodes:
            operands = [str(each.y.dtype) for each in node.operands()]
            node.y.dtype = dtype_rules.result_dtype(node.kind, operands, node.y.dtype, is_a5)


class _Operators:
    def __getattr__(self, kind: str) -> Callable[..., _ScriptNode]:
        return lambda name, *graphs: _ScriptNode(kind, name, *graphs)


ascir = SimpleNamespace(
    HintGraph=_ScriptGraph,
    FusedGraph=_ScriptGraph,
    SizeExpr=SizeExpr,
    ops=_Operators(),
    dtypes=SimpleNamespace(**{name: name for name in _DTYPES.split()}, bf16="bfloat16"),
)
AutofuserOptions = SimpleNamespace


class Autofuser:
    def __init__(self, options: object) -> None:
        pass

    def schedule(self, fused: _ScriptGraph) -> Graph:
        """Bind the inner graph's inputs and outputs to launch arguments, and drop what no output needs."""
        (backend,) = (node for node in fused.nodes if node.kind == "AscBackend")
        inputs = sum(node.kind in ("Data", "ScalarData") for node in fused.nodes)
        outputs = {node.x[0].output: inputs + node.position for node in fused.nodes if node.kind == "Output"}
        sources = [x.position if isinstance(x, _ScriptNode) else outputs[x.output] for x in backend.x]
        needed: set[str] = set()
        nodes = []
        for node in reversed(backend.inner.nodes):
            argument = None
            if node.kind in ("Data", "ScalarData"):
                argument = sources[node.position]
            elif node.kind == "Output" and node.position in outputs:
                argument = outputs[node.position]
                needed.add(node.name)
            # A scalar that nothing reads is still an argument, and its type decides how the later ones are passed.
            if node.name in needed or node.kind == "ScalarData":
                nodes.append(_recorded(node, argument))
                needed.update(nodes[-1].operands)
        sizes = sorted(backend.inner.sizes, key=lambda name: int(re.sub(r"\D", "", name) or 0))
        graph = Graph(fused.name, inputs + len(outputs), sizes, nodes[::-1])
        graph.check_shapes()
        return graph

    def codegen(self, graph: Graph) -> tuple[str, str, str]:
        return kernel_source.TILING_DEFINITION, kernel_source.host_source(graph), kernel_source.device_source(graph)


def _recorded(node: _ScriptNode, argument: int | None) -> Node:
    return Node(
        name=node.name,
        kind=node.kind,
        operands=[each.name for each in node.operands()],
        dtype=str(node.y.dtype),
        axes=list(map(str, node.y.axis)),
        sizes=list(map(str, node.y.size)),
        strides=list(map(str, node.y.strides)),
        attributes={key: str(value) for key, value in vars(node.attr.ir_attr).items()},
        argument=argument,
    )
