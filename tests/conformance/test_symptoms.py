import pytest
import torch

from npu_conformance.symptoms import symptoms_of

ORDINARY = torch.linspace(1, 2, 40)


def flushed(x):
    return x * (x.abs() >= torch.finfo(x.dtype).tiny)


def spoiled(x, index, value):
    return x.index_fill(0, torch.tensor(index), value)


@pytest.mark.parametrize(
    ("wrong", "right", "x", "expected"),
    [
        (lambda x: flushed(x * x), torch.square, ORDINARY * 1e-20, {"values": "subnormal numbers are lost"}),
        (lambda x: flushed(x).log(), torch.log, ORDINARY * 1e-40, {"values": "subnormal numbers are lost"}),
        (lambda x: flushed(x / 64) * 64, torch.clone, ORDINARY * 1e-37, {"values": "subnormal numbers are lost"}),
        (torch.neg, torch.clone, ORDINARY, {"values": "the sign is wrong", "elements": "nearly all elements"}),
        (lambda x: x.sin() * 1.001, torch.sin, ORDINARY, {"values": "small errors", "operators": "sin"}),
        (lambda x: spoiled(x, [38, 39], 0), torch.clone, ORDINARY, {"elements": "only the last elements"}),
        (lambda x: spoiled(x, [3], torch.nan), torch.clone, ORDINARY, {"values": "NaN in place of a number"}),
        (torch.nan_to_num, torch.clone, ORDINARY / 0, {"values": "a finite number in place of infinity"}),
        (lambda x: x.half(), torch.clone, ORDINARY, {"mismatch": "wrong dtype"}),
        (torch.neg, torch.clone, ORDINARY[::2], {"inputs": "an input that is not contiguous"}),
        (torch.neg, torch.clone, torch.arange(1, 300), {"inputs": "an axis longer than 256"}),
        (
            lambda x: x.tanh().detach() + x - x.detach(),
            torch.tanh,
            (ORDINARY / 4).requires_grad_(),
            {"mismatch": "wrong gradients", "operators": "tanh_backward"},
        ),
    ],
)
def test_the_symptoms_of_a_fault(checker, verdict, wrong, right, x, expected):
    assert verdict(wrong, right, x) in ("wrong-eager", "imprecise")
    found = symptoms_of(verdict.failure.finding)
    assert {name: found.get(name) for name in expected} == expected


def test_each_failed_case_has_its_worst_element_with_the_inputs_there(checker, verdict):
    x, y = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([10.0, 20.0])
    verdict(lambda x, y: x + y + (x == 3), torch.add, x, y)
    element = "[1, 0]: reference 13.0, CPU 13.0, eager 14.0; inputs at this position: args[0] 3.0, args[1] 10.0"
    assert f"worst element {element}" in verdict.failure.details
    verdict(torch.add, torch.add, x, y)
    assert [case.element for case in checker.evidence.cases] == [element, None]
