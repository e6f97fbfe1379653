"""The minimal program of each known defect of torch_npu. It shows which of them this wheel and this card have.

The programs are in the shipped expectations. Each passes where its defect is absent.
"""

import pytest
import torch

from npu_conformance import CheckFailed, Outcome, Target, features, forget_compiled_code, with_root_cause
from npu_reports.defects import PROGRAM_PREAMBLE, Entry, shipped_defects
from npu_suites.helpers.levels import full
from pytest_npu import npu_settings

pytestmark = [pytest.mark.defects, full, pytest.mark.filterwarnings("ignore::UserWarning")]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "npu_backend" not in metafunc.fixturenames:
        eager = [defect for defect in shipped_defects() if not defect.backends]
        metafunc.parametrize("defect", eager, ids=[defect.name for defect in eager])
        return
    pairs = [
        pytest.param(defect, backend, id=f"{defect.name}-{backend}")
        for defect in shipped_defects()
        for backend in npu_settings(metafunc.config).backends
        if backend in defect.backends
    ]
    nothing = pytest.param(None, None, id="nothing", marks=pytest.mark.npu_deselect)
    metafunc.parametrize(("defect", "npu_backend"), pairs or [nothing])


def test_eager(npu_target: Target, npu_device: torch.device, defect: Entry) -> None:
    run_program(npu_target, npu_device, defect, Outcome.WRONG_EAGER, Outcome.ERROR_EAGER)


def test_compiled(npu_target: Target, npu_device: torch.device, defect: Entry, npu_backend: str) -> None:
    """A plain `torch.compile` uses the backend that this worker was started for."""
    try:
        run_program(npu_target, npu_device, defect, Outcome.WRONG_COMPILED, Outcome.ERROR_COMPILED)
    finally:
        forget_compiled_code()


def run_program(target: Target, device: torch.device, defect: Entry, wrong: Outcome, raised: Outcome) -> None:
    __tracebackhide__ = True
    features.require(target, features.PACKAGE)
    names: dict[str, object] = {"__name__": "program"}
    exec(PROGRAM_PREAMBLE, names)
    try:
        exec(compile(defect.program, defect.name, "exec"), names)
        target.synchronize(device)
    except Exception as error:
        outcome = wrong if isinstance(error, AssertionError) else raised
        if Outcome.FAIL in defect.outcomes and outcome not in defect.outcomes:
            outcome = Outcome.FAIL  # a defect that is about neither values nor an operator's error
        raise CheckFailed(outcome, with_root_cause(error), defect.program.splitlines()) from error
    finally:
        # Its functions refer to it, so its tensors would wait for the garbage collector. Dynamo deletes its own keys.
        names.update(dict.fromkeys(names))
