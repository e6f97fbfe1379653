"""Real, silent miscompilations of torch 2.13's Inductor on the CPU, each found by a general check."""

import subprocess
import sys

import pytest
import torch

from npu_conformance.check.compare import Compare
from npu_conformance.errors import CheckFailed
from npu_conformance.repro import write_repro

pytestmark = pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="these are defects of torch 2.13")


def shift(rows):
    rows[1:] = rows[:-1].clone()
    return rows


def permute_in_place(table, ids, order):
    rows = torch.nn.functional.embedding(ids, table)
    return rows.index_copy(1, order, rows)


def negated_twice_over(x):
    negated = x.abs().neg()
    return torch.cat((negated, negated)).sum()


def clamp_to_scale(x, limit):
    return (x * limit).clamp(max=limit)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


DEFECTS = {
    "gradient": (
        lambda a, b: torch.atan2(a, b).amin(-1),
        [(normal(64, 5).requires_grad_(), normal(1, 64, 5)[0])],
        "gradient of",
    ),
    "value": (permute_in_place, [(normal(4, 40), torch.tensor([3, 1]), torch.arange(40).roll(-1))], "compiled output"),
    "dtype": (torch.matmul, [(torch.ones(2, 1, 3).char(), torch.ones(2, 3, 2).char())], "has dtype torch.int64"),
    "aliasing": (lambda x: x * torch.ones_like(x), [(normal(3),)], "is a view of args[0]"),
    "mutation": (shift, [(normal(6, 64),)], "args[0] after the call"),
    "later call": (clamp_to_scale, [(torch.arange(4.0), limit) for limit in (1.25, 2.25, 6.5)], "call 3 of"),
    "nan": (lambda x: x * 0, [(torch.tensor([1.0, torch.nan]),)], "NaN or infinity"),
    "wrapping": (negated_twice_over, [(torch.tensor([5, 200], dtype=torch.uint8),)], "an exact match is required"),
}


def failure_of(checker, defect):
    function, calls, _ = DEFECTS[defect]
    checker.backend = "inductor"
    compare = Compare(checker)
    with pytest.raises(CheckFailed) as caught:
        for call in calls:
            compare(function, *call)
    return caught.value


@pytest.mark.parametrize("defect", DEFECTS)
def test_flagged(checker, defect):
    failure = failure_of(checker, defect)
    assert failure.outcome == "wrong-compiled"
    assert DEFECTS[defect][2] in str(failure)


def test_a_repro_script_replays_the_calls_that_led_up_to_it(checker, tmp_path):
    script, data = write_repro("id", failure_of(checker, "later call").finding, checker.target, checker.device)
    (tmp_path / "repro.py").write_text(script)
    (tmp_path / "repro.pt").write_bytes(data)
    ran = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout[:9]) == (1, "output is")
