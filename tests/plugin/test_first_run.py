"""What a user meets first on a new machine: the doctor, the share of the host, and errors that CANN raises there."""

import os
import types

import psutil
import pytest

from npu_conformance.targets import Survey
from pytest_npu.machines.machine import Machine


def test_the_doctor_runs_a_kernel_on_each_card(lab):
    done = lab.pytest("--npu-doctor", "--npu-target=sim", "--npu-sim-fault=dead-card:0")
    assert done.status == 1
    assert done.output.count("PROBLEM") == 1
    assert "PROBLEM: Card 0 does not compute: " in done.output


def test_the_probe_decides_whether_an_inner_error_lost_the_device(lab):
    lab.write(
        """
        import npu_sim, torch

        ERROR = "call aclnnNeg failed, error code is 561002\\n[ERROR]\\nEZ9999: Inner Error!\\nEZ9999: No tiling."

        def test_on_the_host(npu_device):
            raise RuntimeError(ERROR)

        def test_on_the_card(npu_device):
            npu_sim.poison()
            raise RuntimeError(ERROR)
        """
    )
    done = lab.pytest("--npu-target=sim", "--npu-backend=none", "-n0")
    assert done.outcomes == {"test_on_the_host": "fail", "test_on_the_card": "device-lost"}
    assert all("561002 (EZ9999: No tiling.)" in result.message for result in done.results.values())


@pytest.fixture
def large_host(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(192))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=1 << 40))
    for name in ("OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS", "TORCHNPU_PRECOMPILE_THREADS"):
        monkeypatch.delenv(name, raising=False)
    survey = Survey(cards=list(range(8)), memory=[[64 << 30] * 2] * 8, backends={"ascendc": ""})
    machine = Machine("ascend", {})
    monkeypatch.setattr(machine._target, "survey", lambda **_: survey)
    yield machine
    machine.close()


@pytest.mark.parametrize(("workers", "shares"), [(1, ["192", "32", "32"]), (48, ["4", "4", "4"])])
def test_compile_threads_are_a_bounded_share_of_the_host(large_host, workers, shares):
    variables = large_host.environment([0], "ascendc", workers)
    assert [value for name, value in variables.items() if name.endswith("_THREADS")] == shares


@pytest.mark.parametrize(("backend", "workers"), [("ascendc", 6), ("none", 24)])
def test_a_worker_that_compiles_gets_several_cores(large_host, backend, workers):
    assert large_host.describe([], None, [backend]).workers_per_card == workers


def test_a_compile_error_in_the_test_itself_names_its_root_cause(lab):
    lab.write("""
        import torch

        def test_own_compile(npu_compile, npu_device):
            def refuse(graph):
                raise RuntimeError("cannot build the graph") from ValueError("no such instruction")

            with torch._inductor.config.patch(post_grad_custom_post_pass=refuse):
                npu_compile(torch.tanh)(torch.ones(2, device=npu_device))
    """)
    result = lab.pytest("-n0", "--npu-backend=ascendc").results["test_own_compile[ascendc]"]
    assert result.outcome == "error-compiled"
    assert "caused by ValueError: no such instruction" in result.message
