"""`pytest --npu-target=emulator`, as a user would run it from an environment that has no torch_npu.

A run takes seconds to start, so related tests read the report of one.
"""

import subprocess
import sys

import pytest

CONFTEST = "import torch_npu"
EAGER = """
import contextlib, os, subprocess, sys, time
from pathlib import Path
import pytest, torch, torch_npu
from npu_emulator import native
from pytest_npu import largeTensorTest

@pytest.mark.parametrize("turn", range(2))
def test_where(npu_device, record_property, turn):
    npu = torch.npu
    record_property("machine", (npu.device_count(), npu.mem_get_info()[1] >> 20, npu.get_device_name()))
    # Hold this worker until the other has begun, so that it cannot take both tests.
    Path(f"worker-{os.getpid()}").touch()
    while len(list(Path().glob("worker-*"))) < 2:
        time.sleep(0.05)

def test_right(npu_compare):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    npu_compare(layer, torch.randn(2, 5, 8, requires_grad=True))
    npu_compare(torch.nn.PReLU(3), torch.randn(2, 3, 4, requires_grad=True))
    npu_compare(torch.nn.LogSigmoid(), torch.randn((), requires_grad=True))
    npu_compare(torch.matmul, torch.randn(4, 3, 8, requires_grad=True), torch.randn(4, 4, 8, 6, requires_grad=True))
    npu_compare(lambda x: (x[x > 0], x.nonzero(), x.round().unique()), torch.randn(6, 5))

def test_a_strided_out_is_right_where_the_cpu_is_wrong(npu_device):
    out = torch.zeros(2, 4, device=npu_device)[:, ::2]
    assert torch.narrow_copy(torch.arange(6.0).view(2, 3).to(npu_device), 1, 0, 2, out=out).tolist() == [[0, 1], [3, 4]]
    pooled = torch.zeros(1, 1, 1, 4, device=npu_device)[..., ::2]
    torch._C._nn.avg_pool3d(torch.arange(4.0).view(1, 1, 1, 4).to(npu_device), (1, 1, 2), out=pooled)
    assert pooled.flatten().tolist() == [0.5, 2.5]

def test_the_wheel_decides_the_dtype(npu_compare):
    npu_compare(torch.exp, torch.ones(3, dtype=torch.int32))

def test_the_wheel_decides_the_size_of_out(npu_compare):
    npu_compare(lambda x, out: torch.softmax(x, 0, out=out), torch.ones(3), torch.empty(0))

def test_the_queue_is_on_and_its_failure_is_charged_here(npu_device):
    x = torch.ones(4, device=npu_device)
    native.fail_next_kernel()
    x.half()

def no_cpu_kernel(x):
    return torch_npu.npu_gelu_mul(x) if x.is_npu else x

def test_gap(npu_device):
    no_cpu_kernel(torch.ones(2, 4, device=npu_device))

def test_gap_taken_for_an_expected_error(npu_device):
    with pytest.raises(RuntimeError):
        no_cpu_kernel(torch.ones(2, 4, device=npu_device))

def test_gap_in_a_child(npu_device):
    source = "import torch, torch_npu; torch_npu.npu_gelu_mul(torch.ones(2, 4).npu())"
    subprocess.run([sys.executable, "-c", source], check=True)

def test_gap_beside_a_right_call(npu_checker):
    from npu_conformance.cases import Case
    npu_checker.check([Case("gap", no_cpu_kernel, (torch.ones(2, 4),)), Case("right", torch.neg, (torch.ones(2),))])

def test_gap_beside_a_wrong_call(npu_checker):
    from npu_conformance.cases import Case
    wrong = Case("wrong", torch.exp, (torch.ones(2, dtype=torch.int32),))
    npu_checker.check([Case("gap", no_cpu_kernel, (torch.ones(2, 4),)), wrong])

@pytest.fixture(scope="module")
def made_with_a_gap():
    with contextlib.suppress(RuntimeError):
        return no_cpu_kernel(torch.ones(2, 4, device="npu"))

@pytest.mark.parametrize("turn", range(3))  # more than there are workers
def test_gap_in_a_wide_fixture(made_with_a_gap, turn):
    assert made_with_a_gap is not None

@largeTensorTest("200 MiB")
def test_fits(npu_device):
    torch.empty(200 << 20, dtype=torch.uint8, device=npu_device)

@largeTensorTest("1GB")
def test_too_large(npu_device):
    pass

def test_crash(npu_device):
    os.abort()

def test_casts_are_those_of_the_cpu(npu_device):
    every_half = torch.arange(-2**15, 2**15, dtype=torch.int32).short().view(torch.float16)
    near_ties = (every_half.float() * (1 + 2.0**-11 + torch.randint(-1, 2, (2**16,)) * 2.0**-22))
    integers = torch.tensor([2**63 - 1, -2**63, 2**53 + 1, 2**31, -129, 257])
    pairs = [(every_half, torch.float32), (near_ties, torch.float16), (near_ties, torch.bfloat16)]
    pairs += [(integers, dtype) for dtype in (torch.int32, torch.int8, torch.uint8, torch.bool, torch.float32)]
    for source, dtype in pairs:
        cast = source.to(npu_device).to(dtype).cpu()
        torch.testing.assert_close(cast, source.to(dtype), rtol=0, atol=0, equal_nan=True)

def test_random_values_follow_the_generator(npu_device):
    def draw(seed):
        torch.npu.manual_seed(seed)
        return [torch.rand(4, device=npu_device).tolist() for _ in range(2)]
    assert draw(1) == draw(1) != draw(2)
    assert draw(1)[0] != draw(1)[1]
"""
MACHINE = ("--npu-sim-cards=3", "--npu-cards=0,2", "--npu-sim-memory=512MiB", "--npu-sim-chip=Ascend910_9391")
NO_KERNEL = "the emulator cannot compute an operator that has no CPU kernel"


@pytest.fixture(scope="module")
def eager(module_lab):
    module_lab.write(CONFTEST, "conftest.py")
    module_lab.write(EAGER)
    options = ("--npu-backend=none", "-n", "auto", "--npu-max-reruns=0", "--npu-timeout=200")
    return module_lab.pytest("--npu-target=emulator", *MACHINE, *options)


def test_each_test_has_its_outcome(eager):
    assert eager.outcomes == {
        "test_where[0]": "pass",
        "test_where[1]": "pass",
        "test_right[none]": "pass",
        "test_a_strided_out_is_right_where_the_cpu_is_wrong": "pass",
        "test_the_wheel_decides_the_dtype[none]": "wrong-eager",
        "test_the_wheel_decides_the_size_of_out[none]": "wrong-eager",
        "test_the_queue_is_on_and_its_failure_is_charged_here": "device-lost",
        "test_gap": "skipped",
        "test_gap_taken_for_an_expected_error": "skipped",
        "test_gap_in_a_child": "skipped",
        "test_gap_beside_a_right_call": "skipped",
        "test_gap_beside_a_wrong_call": "wrong-eager",
        **{f"test_gap_in_a_wide_fixture[{turn}]": "skipped" for turn in range(3)},
        "test_fits": "pass",
        "test_too_large": "skipped",
        "test_crash": "crash",
        "test_casts_are_those_of_the_cpu": "pass",
        "test_random_values_follow_the_generator": "pass",
    }
    assert eager.last_line.strip("= ").startswith("5 failed, 7 passed, 8 skipped")


def test_workers_are_pinned_to_cards_of_the_chosen_shape(eager):
    described = [each for each in eager.results.values() if "machine" in each.properties]
    found = {(*each.cards, each.properties["machine"]) for each in described}
    assert found == {(card, "(1, 512, 'Ascend910_9391')") for card in (0, 2)}


def test_a_gap_is_counted_under_its_reason_and_names_the_kernel(eager):
    assert f"     7  {NO_KERNEL}\n" in eager.output
    assert f"{NO_KERNEL}: aclnnGeluMul" in eager.results["test_gap"].notes


def test_every_report_says_that_it_was_emulated_and_what_that_cannot_show(eager):
    assert "EMULATED npu" in eager.last_line
    for text in (eager.output, *((eager.report / name).read_text() for name in ("junit.xml", "index.html"))):
        assert "EMULATED" in text
        assert "cannot show CANN" in text


def test_a_repro_script_runs_by_itself(eager, module_lab):
    script = eager.report / eager.results["test_the_wheel_decides_the_dtype[none]"].attachments[0]
    assert "Machine(wheel='2.13.0'," in script.read_text()
    run = subprocess.run([sys.executable, script], env=module_lab.environment(), capture_output=True, text=True)
    assert (run.returncode, run.stdout.split("\n")[0]) == (1, "output 0 has dtype torch.int32, not torch.float32"), (
        run.stderr
    )


def test_the_rerun_command_keeps_the_machine(eager):
    assert "--npu-sim-chip=Ascend910_9391" in eager.results["test_crash"].rerun


def test_the_doctor(lab):
    lab.write("raise ImportError('a source tree')", "torch_npu/__init__.py")  # as in a checkout of torch_npu
    done = lab.pytest("--npu-doctor", "--npu-target=emulator", "--npu-wheel=2.13.0", "--npu-backend=ascendc,dvm")
    for words in ("target: emulator", "EMULATED", "torch_npu: 2.13.0", "card 1: 4.0 GiB free", "ascendc: ready"):
        assert words in done.output
    assert "PROBLEM: The dvm backend lacks a compiler, which the emulator does not have" in done.output


def test_a_backend_that_is_not_emulated_skips_in_a_run_without_workers(lab):
    lab.write("import torch\ndef test_it(npu_compare): npu_compare(torch.neg, torch.ones(2))")
    done = lab.pytest("--npu-target=emulator", "--npu-backend=dvm,none", "-n0")
    assert done.outcomes == {"test_preflight[dvm]": "skipped", "test_it[dvm]": "skipped", "test_it[none]": "pass"}
    assert done.results["test_it[dvm]"].message == "the emulator cannot run the kernels of the dvm backend"


@pytest.mark.parametrize("option", ["--npu-doctor", "--npu-level=smoke"], ids=["doctor", "run"])
def test_a_bad_wheel_stops_the_run_with_its_cause(lab, option):
    done = lab.pytest("--npu-target=emulator", "--npu-wheel=.", option)
    assert done.status != 0
    assert "holds no torch_npu package" in done.output
    assert "Traceback" not in done.output
