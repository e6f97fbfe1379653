"""Describing a machine and its faults, which needs no torch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import npu_sim
from npu_sim import MAX_CARDS, Machine, SimulatorError
from npu_sim.faults import CATALOGUE, Site, never_fired, parse


def test_the_controller_s_calls_import_no_torch():
    code = (
        "import sys, npu_sim, npu_sim.faults\n"
        "npu_sim.faults.never_fired(npu_sim.Machine(faults=('leak',))), npu_sim.build.is_built()\n"
        "print(sorted({'torch', 'pytest'} & set(sys.modules)))"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(npu_sim.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "[]\n"


@pytest.mark.parametrize("machine", [Machine(), Machine(MAX_CARDS, 123, ("crash:sin", "dead-card:3"), Path("a 'b\"é"))])
def test_the_environment_carries_a_machine(machine, monkeypatch):
    for name, value in machine.environment().items():
        monkeypatch.setenv(name, value)
    assert Machine.from_environment() == machine


@pytest.mark.parametrize("text", ["{", "[1]", '{"cards": 0}', '{"colour": 1}'])
def test_a_garbled_environment_is_named(text, monkeypatch):
    monkeypatch.setenv("NPU_SIM_MACHINE", text)
    with pytest.raises(SimulatorError, match="NPU_SIM_MACHINE"):
        Machine.from_environment()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cards": 0}, "1 to 16 cards"),
        ({"cards": MAX_CARDS + 1}, "1 to 16 cards"),
        ({"memory": 0}, "memory"),
        ({"memory": 1e9}, "whole bytes"),
        ({"faults": "crash"}, "tuple"),
        ({"faults": ("crush",)}, "unknown fault"),
        ({"faults": ("dead-card:2",)}, "cards 0 to 1"),
    ],
)
def test_an_impossible_machine_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        Machine(**fields)


@pytest.mark.parametrize(
    ("listed", "visible"),
    [
        (None, list(range(8))),
        ("", []),
        ("2,5", [2, 5]),
        ("5,2", []),
        ("2,2", []),
        ("1,3,8", [1, 3]),
        ("1, 2", [1]),
        ("0-3", [0]),
    ],
)
def test_visible_cards_follow_torch_npu(listed, visible, monkeypatch):
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    if listed is not None:
        monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", listed)
    assert Machine(cards=8).visible_cards() == visible


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("wrong-eager", "wrong-eager:tanh"),
        (" Wrong_Eager : SIN ", "wrong-eager:sin"),
        ("crash:aten::_softmax", "crash:_softmax"),
        ("wrong-gradient", "wrong-gradient:tanh_backward"),
        ("NO-KERNELS", "no-kernels"),
        ("dead-card:01", "dead-card:1"),
    ],
)
def test_parse_gives_one_spelling(text, canonical):
    assert parse(text) == parse(canonical) == canonical


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wrong-eagre", "Did you mean 'wrong-eager'.*dead-card:N"),
        ("", "unknown fault"),
        ("crash:", "takes an ATen operator"),
        ("crash:add.Tensor", "no overload"),
        ("crash:../x", "takes an ATen operator"),
        ("no-kernels:tanh", "takes no argument"),
        ("dead-card", "takes a card's number"),
        ("dead-card:-1", "takes a card's number"),
    ],
)
def test_parse_says_what_is_wrong(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


def test_nothing_has_fired_on_a_new_machine(tmp_path):
    machine = Machine(faults=("crash", "CRASH:tanh", "leak:sin"), state=tmp_path / "not made yet")
    assert never_fired(machine) == ["crash:tanh", "leak:sin"]


def test_calls_that_need_a_device_say_so():
    code = "import npu_sim; npu_sim.poison()"
    environment = os.environ | {"PYTHONPATH": str(Path(npu_sim.__file__).parents[1])}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "Call npu_sim.install() first" in result.stderr


def test_the_manual_lists_every_fault():
    manual = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text()
    for fault in CATALOGUE.values():
        assert f"| `{fault.usage}` | {fault.description}" in manual
    assert {fault.site for fault in CATALOGUE.values()} == set(Site)
