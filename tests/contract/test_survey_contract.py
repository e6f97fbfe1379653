"""What the ascend target finds on a sound machine, and what it says about each broken one."""

import ast
import itertools
import json
import os
import sys

import pytest
import torch
from stand_in import PINNED_VERSION, Mutation
from stand_in.mutations import mutated

from npu_conformance.errors import SetupError
from npu_conformance.targets.ascend import AscendTarget, ascend_is_present
from npu_conformance.targets.ascend.installation.visibility import VARIABLE, visible_cards
from npu_conformance.targets.ascend.survey import look
from npu_conformance.targets.base import Survey

MIB = 2**20
CONTROLLER = """
import dataclasses, json, sys
from npu_conformance.targets.ascend import AscendTarget, ascend_is_present
assert "torch_npu is installed" in ascend_is_present()
print(json.dumps(dataclasses.asdict(AscendTarget().survey(thorough=True))))
assert "torch" not in sys.modules
"""
AS_IF_BUILT_FOR_CUDA = """
import os, sys
if any(argument.endswith("child.py") for argument in sys.orig_argv):
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    import torch
    torch._C._get_accelerator = lambda *_: torch.device("cuda")
"""


def survey_from_controller(stand_in, **variables):
    run = stand_in.run("-c", CONTROLLER, **variables)
    assert run.returncode == 0, run.stderr
    return Survey(**json.loads(run.stdout))


def test_a_sound_machine(stand_in):
    survey = survey_from_controller(
        stand_in,
        NPU_EMULATOR_CARDS="4",
        NPU_EMULATOR_MEMORY_MB="100,200,300,400",
        NPU_EMULATOR_SOC="Ascend910_9391",
        NPU_EMULATOR_CANN="9.0.0",
        ASCEND_RT_VISIBLE_DEVICES="1,3",
    )
    assert (survey.problems, survey.warnings) == ([], [])
    assert survey.cards == [1, 3]
    assert survey.memory == [[200 * MIB] * 2, [400 * MIB] * 2]
    assert survey.chip == "Ascend910_9391"
    assert survey.versions == {"torch": torch.__version__, "torch_npu": PINNED_VERSION, "cann": "9.0.0"}
    assert "stand-in" in survey.stand_in
    assert set(survey.backends) == {"ascendc", "triton", "triton_experimental", "mlir", "dvm", "inductor"}
    assert "autofuse" in survey.backends["ascendc"]
    assert "torch_mlir" in survey.backends["mlir"]
    assert survey.backends["inductor"] == survey.backends["triton"] == "triton-ascend"


def test_the_wheel_stays_out_of_this_environment(stand_in):
    assert str(stand_in.wheel) not in (ascend_is_present() or "")


def quick_survey():
    survey = look(thorough=False)
    return survey, torch.npu.is_initialized(), "torch_npu._inductor" in sys.modules


def test_a_quick_survey_starts_no_card_and_loads_no_backend(on_wheel, tmp_path):
    trace = tmp_path / "trace"
    survey, initialised, backend_loaded = on_wheel(quick_survey, NPU_EMULATOR_TRACE=str(trace))
    assert (survey.cards, survey.memory, survey.chip) == ([0, 1], [], "Ascend910B4")
    assert not initialised
    assert not backend_loaded
    assert {line.split()[1] for line in trace.read_text().splitlines()} == {"drvGetDevNum", "aclrtGetDeviceCount"}


def loaders_and_survey():
    backends = look(thorough=False).backends
    import torch_npu._inductor

    return set(torch_npu._inductor._BACKEND_LOADERS), set(backends)


def test_the_backends_are_those_that_the_wheel_can_load(on_wheel):
    loaders, ours = on_wheel(loaders_and_survey)
    assert ours - {"triton", "inductor"} == loaders - {"default"}


def wheel_counts(values):
    counts = []
    for value in values:
        os.environ[VARIABLE] = value
        counts.append(torch.npu.device_count())
    return counts


def test_our_visibility_rules_are_the_wheels(on_wheel):
    values = ["".join(text) for length in range(6) for text in itertools.product("0258,- ", repeat=length)]
    counts = on_wheel(wheel_counts, values, NPU_EMULATOR_CARDS="8")
    assert set(counts) == {0, 1, 2, 3}
    assert [value for value, count in zip(values, counts, strict=True) if len(visible_cards(value, 8)) != count] == []


def survey_and_activation():
    survey = look(thorough=False)
    try:
        AscendTarget().activate()
    except SetupError as error:
        return survey, [str(error)]
    return survey, []


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"NPU_EMULATOR_CARDS": "0"}, "No Ascend card"),
        ({"NPU_EMULATOR_CARDS": "0", VARIABLE: "0"}, "No Ascend card"),
        ({VARIABLE: ""}, "hides every card: it is empty"),
        ({VARIABLE: "1,0"}, f"Set {VARIABLE}=0,1"),
        ({VARIABLE: "2"}, "there is no card 2"),
    ],
    ids=["no card", "no card to list", "empty list", "descending list", "missing card"],
)
def test_no_visible_card_is_a_problem(on_wheel, variables, words):
    survey, activation_errors = on_wheel(survey_and_activation, **variables)
    (problem,) = survey.problems
    assert words in problem
    assert survey.cards == []
    assert activation_errors == [problem]


def test_a_list_that_drops_cards_is_a_warning(on_wheel):
    survey, activation_errors = on_wheel(survey_and_activation, NPU_EMULATOR_CARDS="4", **{VARIABLE: "1-3"})
    assert (survey.cards, survey.problems, activation_errors) == ([1], [], [])
    (warning,) = survey.warnings
    assert f"Set {VARIABLE}=1,2,3" in warning


@pytest.mark.parametrize(
    ("unset", "cause"), [("LD_LIBRARY_PATH", "libhccl.so"), ("ASCEND_OPP_PATH", "ASCEND_OPP_PATH")]
)
def test_cann_not_sourced(stand_in, unset, cause):
    survey = survey_from_controller(stand_in, **{unset: None})
    (problem,) = survey.problems
    assert problem.startswith("CANN is not set up")
    assert "set_env.sh" in problem
    assert cause in problem
    assert survey.versions == {"torch": torch.__version__, "torch_npu": PINNED_VERSION}
    assert "ascendc" in survey.backends


def test_the_wheels_refusal_of_a_second_accelerator(stand_in, tmp_path):
    """The refusal is the wheel's own. Only torch's answer to its question is changed."""
    (tmp_path / "sitecustomize.py").write_text(AS_IF_BUILT_FOR_CUDA)
    (problem,) = survey_from_controller(stand_in, PYTHONPATH=str(tmp_path)).problems
    assert "needs the CPU build" in problem
    assert "npu and cuda" in problem


def test_a_wheel_for_another_torch(stand_in):
    # The emulator refuses to set up such a wheel, so this one is only put first on the path.
    mutant = mutated(stand_in.wheel / "torch_npu", [Mutation("version.py", repr(PINNED_VERSION), "'2.7.1.post10'")])
    (problem,) = survey_from_controller(stand_in, PYTHONPATH=str(mutant.parent)).problems
    assert f"is built for torch 2.7.1, but torch {torch.__version__} is installed" in problem
    assert repr(PINNED_VERSION) in (stand_in.wheel / "torch_npu/version.py").read_text()


def test_the_stand_in_leaves_start_up_as_it_is(stand_in):
    """Start-up tests can run on it, and its host kernels are active with no help from the product."""
    script = """
import sys, torch
state = [torch.npu.is_initialized(), "torch._dynamo" in sys.modules]
print([*state, torch.arange(4.0, device="npu").sum().item(), "torch._dynamo" in sys.modules])
"""
    run = stand_in.run("-c", script)
    assert ast.literal_eval(run.stdout) == [False, False, 6.0, False], run.stderr
