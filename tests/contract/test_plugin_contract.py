"""`pytest --npu-target=ascend` on the real wheel, as a user would run it.

A run takes seconds to start, so related tests read the report of one.
"""

from dataclasses import dataclass
from pathlib import Path

import pytest

from npu_conformance.targets.base import ASCEND_BACKENDS
from npu_reports.journal import read_journal
from npu_reports.outcomes import Outcome

PINNING = """
import os, time
from pathlib import Path
import pytest, torch

@pytest.mark.parametrize("turn", range(4))
def test_where(npu_device, record_property, turn):
    record_property("cards", torch.npu.device_count())
    record_property("megabytes", torch.npu.mem_get_info(npu_device)[1] >> 20)
    # Hold this worker until the other has begun, so that it cannot take all the tests.
    Path(f"worker-{os.getpid()}").touch()
    while len(list(Path().glob("worker-*"))) < 2:
        time.sleep(0.05)
"""

MEMORY = """
import pytest, torch
from pytest_npu import largeTensorTest

def allocate(megabytes):
    return torch.empty(megabytes << 20, dtype=torch.uint8, device="npu")

@pytest.fixture
def quarter_of_the_card(npu_device):
    torch.npu.set_per_process_memory_fraction(0.25)
    yield
    torch.npu.set_per_process_memory_fraction(1.0)

def test_fills_the_cache(npu_device):
    allocate(800)

@largeTensorTest("700 MiB")
def test_fits(npu_device):
    allocate(700)

@largeTensorTest("12GB", "npu")
def test_too_large(npu_device):
    allocate(12 << 10)

@largeTensorTest("700 MiB")
def test_over_the_fraction(quarter_of_the_card):
    allocate(700)

def test_not_gated(npu_device):
    allocate(2048)

def test_afterwards(npu_device):
    assert torch.ones(4, device=npu_device).sum().item() == 4
"""

POISON = """
import contextlib
import stand_in_controls, torch

def healthy(device):
    assert torch.ones(4, device=device).sum().item() == 4

def fail_a_kernel(device):
    tensor = torch.ones(4, device=device)
    stand_in_controls.fail_next_kernel()
    tensor.half()

def test_before(npu_device):
    healthy(npu_device)

def test_returns_before_the_error(npu_device):
    fail_a_kernel(npu_device)

def test_between(npu_device):
    healthy(npu_device)

def test_swallows_the_error(npu_device):
    with contextlib.suppress(RuntimeError):
        fail_a_kernel(npu_device)
        torch.npu.synchronize()

def test_after(npu_device):
    healthy(npu_device)
"""

COMPILING = """
import torch

def test_compiled(npu_compare, npu_backend):
    npu_compare(lambda x: x.exp() + 1, torch.randn(8))

def test_eager(npu_device):
    assert torch.special.bessel_j0(torch.zeros(1, device=npu_device)).item() == 1
"""


@dataclass
class Finished:
    status: int
    output: str
    report: Path

    @property
    def run(self):
        assert (self.report / "results.jsonl").exists(), self.output
        return read_journal(self.report / "results.jsonl")

    @property
    def results(self):
        return {name.rpartition("::")[2]: result for name, result in self.run.results.items()}

    @property
    def outcomes(self):
        return {name: result.outcome for name, result in self.results.items()}


@pytest.fixture(scope="module")
def run_pytest(stand_in, tmp_path_factory):
    def run_pytest(source, *options, **variables):
        folder = tmp_path_factory.mktemp("project")
        (folder / "pytest.ini").touch()
        (folder / "test_user.py").write_text(source)
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"), "PYTEST_ADDOPTS": None, **variables}
        run = stand_in.run("-m", "pytest", *options, cwd=folder, **variables)
        print(run.stdout, run.stderr)
        return Finished(run.returncode, run.stdout + run.stderr, folder / "npu-report")

    return run_pytest


@pytest.fixture(scope="module")
def pinned(run_pytest):
    machine = {
        "NPU_EMULATOR_CARDS": "4",
        "NPU_EMULATOR_MEMORY_MB": "100,200,300,400",
        "ASCEND_RT_VISIBLE_DEVICES": "1,3",
    }
    return run_pytest(PINNING, "-n", "auto", "--npu-timeout=120", **machine)  # `auto` has to find the target too


def test_each_worker_gets_one_of_the_visible_cards(pinned):
    assert pinned.status == 0, pinned.output
    seats = {(*r.cards, r.properties["cards"], r.properties["megabytes"]) for r in pinned.results.values()}
    assert seats == {(1, "1", "200"), (3, "1", "400")}


def test_the_report_names_the_machine(pinned):
    expected = {"target": "ascend", "chip": "Ascend910B4", "torch_npu": "2.13.0", "cann": "8.5.0"}
    assert expected.items() <= pinned.run.info.environment.items()


def test_every_report_says_that_the_runtime_was_a_stand_in(pinned):
    words = "stand-in for the CANN runtime"
    assert words in pinned.run.info.stand_in
    assert words in pinned.output
    assert words in (pinned.report / "junit.xml").read_text()
    assert words in (pinned.report / "index.html").read_text()


@pytest.fixture(scope="module")
def memory(run_pytest):
    return run_pytest(MEMORY, "--npu-target=ascend", TASK_QUEUE_ENABLE="1").results


def test_the_memory_gate_counts_cached_memory_as_free(memory):
    assert memory["test_fills_the_cache"].outcome == memory["test_fits"].outcome == Outcome.PASS


@pytest.mark.parametrize(
    ("test", "needed"), [("test_too_large", "12"), ("test_over_the_fraction", "700")], ids=["card", "fraction"]
)
def test_the_memory_gate_skips_what_cannot_fit(memory, test, needed):
    assert memory[test].outcome == Outcome.SKIPPED
    assert needed in memory[test].message


def test_running_out_of_memory_fails_that_test_alone(memory):
    assert memory["test_not_gated"].outcome == Outcome.FAIL
    assert "NPU out of memory" in memory["test_not_gated"].message
    assert memory["test_afterwards"].outcome == Outcome.PASS


def test_a_poisoned_queue_is_charged_to_the_test_that_poisoned_it(run_pytest):
    finished = run_pytest(POISON, "--npu-target=ascend", "-n", "1", TASK_QUEUE_ENABLE="1")
    assert finished.outcomes == {
        "test_before": Outcome.PASS,
        "test_returns_before_the_error": Outcome.DEVICE_LOST,
        "test_between": Outcome.PASS,
        "test_swallows_the_error": Outcome.DEVICE_LOST,
        "test_after": Outcome.PASS,
    }
    assert finished.status == 1


@pytest.fixture(scope="module")
def no_toolchains(run_pytest):
    return run_pytest(COMPILING, "--npu-target=ascend", f"--npu-backend={','.join(ASCEND_BACKENDS)}", "-n", "1")


@pytest.mark.parametrize(
    ("backend", "error"),
    [
        ("ascendc", "No module named 'autofuse'"),
        ("triton", "Device npu not supported"),
        ("triton_experimental", "Device npu not supported"),
        ("mlir", "torch_mlir is not installed"),
        ("dvm", "Cannot find a working triton installation"),
    ],
)
def test_a_missing_toolchain_fails_the_preflight_with_the_wheels_error(no_toolchains, backend, error):
    preflight, test = (no_toolchains.results[f"{name}[{backend}]"] for name in ("test_preflight", "test_compiled"))
    assert (preflight.outcome, test.outcome) == (Outcome.ERROR_COMPILED, Outcome.NOT_RUN), preflight.message
    assert error in preflight.message + preflight.details
    assert preflight.message in test.message


def test_a_backend_that_does_not_load_in_a_pipeline_says_what_to_do(run_pytest):
    finished = run_pytest(COMPILING, "--npu-target=ascend", "--npu-backend=dvm", CI="true")
    preflight = finished.results["test_preflight[dvm]"]
    assert preflight.outcome == Outcome.ERROR_COMPILED
    assert "does not load while the variable CI is set" in preflight.message


def test_eager_tests_go_on_without_a_toolchain_and_note_cpu_fallbacks(no_toolchains):
    result = no_toolchains.results["test_eager"]
    assert (result.outcome, result.fallbacks) == (Outcome.PASS, ["aten::special_bessel_j0.out"])


def test_the_doctor_describes_the_machine_and_a_missing_toolchain(run_pytest):
    doctor = run_pytest("", "--npu-doctor", "--npu-backend=ascendc", NPU_EMULATOR_MEMORY_MB="512,2048")
    for words in ("target: ascend", "Ascend910B4", "torch_npu: 2.13.0", "cann: 8.5.0", "512", "card 1", "stand-in"):
        assert words in doctor.output
    assert "PROBLEM: The ascendc backend lacks CANN's autofuse" in doctor.output
    assert doctor.status == 1


def test_a_card_that_the_run_leaves_out_is_not_opened(run_pytest):
    doctor = run_pytest("", "--npu-doctor", "--npu-backend=none", "--npu-cards=1", NPU_EMULATOR_MEMORY_MB="512,2048")
    assert "card 1:" in doctor.output
    assert "card 0:" not in doctor.output


def test_the_cpu_target_leaves_an_installed_torch_npu_unloaded(run_pytest):
    source = "import sys\ndef test_it(npu_device): assert 'torch_npu' not in sys.modules"
    assert run_pytest(source, "--npu-target=cpu").outcomes == {"test_it": Outcome.PASS}


@pytest.mark.parametrize("option", ["--npu-doctor", "--npu-level=smoke"], ids=["doctor", "run"])
def test_cann_not_sourced_is_diagnosed_and_never_simulated(run_pytest, option):
    finished = run_pytest(COMPILING, option, LD_LIBRARY_PATH=None)
    assert finished.status != 0
    assert "CANN is not set up" in finished.output
    assert "Traceback" not in finished.output


def test_the_ops_suite(run_pytest):
    operators = ("tanh", "amax", "addmm")
    # Only CANN can refuse some bad calls of amax. The `emulator` target leaves those out, and `ascend` cannot know.
    names = f"({' or '.join(operators)}) and not (amax and test_eager_errors)"
    selection = ["--pyargs", "npu_suites", "-m", "ops", "-k", names, "--npu-dtype=float32"]
    finished = run_pytest("", "--npu-target=ascend", "--npu-backend=aot_eager", *selection, TASK_QUEUE_ENABLE="1")
    assert finished.status == 0, finished.output
    compiled = [result for result in finished.results.values() if result.backend and result.outcome == Outcome.PASS]
    assert {result.operator for result in compiled} >= set(operators)
