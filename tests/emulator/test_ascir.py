"""The checks that the emulator makes of an ASCIR graph: dtypes, sizes, and the bounds of each load and store."""

import pytest
import torch

from npu_emulator.ascendc.dtype_rules import InvalidGraph, result_dtype
from npu_emulator.ascendc.graph import Graph, Node
from npu_emulator.ascendc.interpreter import Launch
from npu_emulator.errors import KernelFault


def node(name, kind, *operands, sizes=("s0",), strides=("1",), argument=None, **attributes):
    shape = (["z0"], list(sizes), list(strides)) if sizes else ([], [], [])
    return Node(name, kind, list(operands), "float32", *shape, attributes, argument)


def negation(load=None, store=None):
    nodes = [
        node("x", "Data", sizes=(), argument=0),
        node("load", "Load", "x", **(load or {})),
        node("neg", "Neg", "load"),
        node("store", "Store", "neg", **(store or {})),
        node("y", "Output", "store", sizes=(), argument=1),
    ]
    return Graph.from_json(Graph("kernel", 2, ["s0"], nodes).to_json())


def run(graph, length=4):
    """Each buffer is the middle of a larger tensor, so a stray access would succeed if nothing checked it."""
    x, y = torch.arange(12.0)[4:8], torch.zeros(12)[4:8]
    buffers = [range(each.data_ptr(), each.data_ptr() + each.nbytes) for each in (x, y)]
    Launch(graph, [x.data_ptr(), y.data_ptr(), length], buffers).run()
    return y.tolist()


def test_accesses_up_to_the_last_element_run():
    assert run(negation()) == [-4, -5, -6, -7]
    assert run(negation({"offset": "1", "strides": ["2"]}, {"offset": "s0"}), length=2) == [0, 0, -5, -7]


@pytest.mark.parametrize("access", ["load", "store"])
@pytest.mark.parametrize("mistake", [{"offset": "1"}, {"offset": "-1"}, {"strides": ["2"]}, {"strides": ["-1"]}])
def test_an_access_outside_its_buffer_is_a_fault(access, mistake):
    with pytest.raises(KernelFault, match=f"out of bounds: a {access.title()} .* holds 0 to 3"):
        run(negation(**{access: mistake}))


def test_a_size_that_is_no_whole_number_is_a_fault():
    with pytest.raises(KernelFault, match="not a whole number"):
        run(negation({"offset": "s0 / 3"}))


def test_sizes_that_contradict_each_other_are_refused():
    graph = Graph("kernel", 0, [], [node("a", "Load", sizes=["3"]), node("b", "Neg", "a", sizes=["4"])])
    with pytest.raises(InvalidGraph, match="reads a"):
        graph.check_shapes()


@pytest.mark.parametrize(
    ("kind", "operands", "declared", "on_a2_and_a3", "on_a5"),
    [
        ("Add", ["float16", "float16"], None, "float16", "float16"),
        ("Add", ["int64", "int64"], None, None, "int64"),
        ("Add", ["float32", "float16"], None, None, None),
        ("Floor", ["float32"], None, None, "float32"),
        ("Sin", ["int32"], None, None, None),
        ("Lt", ["float32", "float32"], None, "uint8", "bool"),
        ("TrueDiv", ["int32", "int32"], None, "float32", None),
        ("Cast", ["int64"], "float32", None, "float32"),
        ("Cast", ["bfloat16"], "int8", None, None),
        ("Argmax", ["float32"], None, None, None),
    ],
)
def test_dtype_rules_of_each_chip(kind, operands, declared, on_a2_and_a3, on_a5):
    def result(is_a5):
        try:
            return result_dtype(kind, operands, declared, is_a5)
        except InvalidGraph:
            return None

    assert (result(False), result(True)) == (on_a2_and_a3, on_a5)
