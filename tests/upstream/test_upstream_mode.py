"""Files in PyTorch's style, run on the simulator. A run takes seconds to start, so many tests read one report."""

import importlib.util
import json

import pytest

from lab import Lab
from npu_reports.cli import main
from upstream import tree

SIM = ("--npu-target=sim", "--npu-sim-memory=64MB", "--npu-max-reruns=0")
LISTED = "TestListedPRIVATEUSE1"
TRITON = ["TestInductor::test_triton_kernel_of_the_file", "TestInductor::test_triton_kernel_of_the_helpers"]


def sources(lab):
    return {path: path.read_bytes() for path in lab.path.rglob("*.py")}


@pytest.fixture(scope="module")
def checkout(module_lab):
    tree.lay_out(module_lab.path, "generic", "cuda", "script", "inductor", "listed")
    return module_lab, sources(module_lab)


@pytest.fixture(scope="module")
def adapted(checkout):
    lab, _ = checkout
    lab.write(json.dumps({"test_half_of_one (__main__.TestListed)": ["truncates", [""]]}), "skips.json")
    assert main(["import", str(lab.path / "skips.json"), "-o", str(lab.path / "skips.toml")]) == 0
    return lab.pytest(*SIM, "--npu-upstream", "--npu-expect=skips.toml", "test/unit")


@pytest.fixture(scope="module")
def with_default_device(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    tree.lay_out(lab.path, "no_device")
    return lab.pytest(*SIM, "-o", "npu_default_device=true", "-n0")


@pytest.mark.parametrize("name", [*tree.ON_THE_DEVICE, "TestInductor::test_generated_kernel"])
def test_passes_on_the_device(adapted, name):
    result = adapted.results[name]
    assert (result.outcome, result.used_device) == ("pass", True), result.details or result.message


@pytest.mark.parametrize("name", tree.OFF_THE_DEVICE)
def test_passes_without_touching_it(adapted, name):
    result = adapted.results[name]
    assert (result.outcome, result.used_device) == ("pass", False), result.details or result.message


def test_the_summary_counts_those(adapted):
    assert f"passed without touching the device: {len(tree.OFF_THE_DEVICE)}\n" in adapted.output


@pytest.mark.parametrize("name", tree.SKIPPED)
def test_skips_with_the_reason(adapted, name):
    result = adapted.results[name]
    assert result.outcome == "skipped" and result.message.startswith(tree.SKIPPED[name]), result.message


@pytest.mark.skipif(importlib.util.find_spec("triton") is not None, reason="Triton is installed")
@pytest.mark.parametrize("name", TRITON)
def test_only_the_tests_that_launch_triton_kernels_miss_triton(adapted, name):
    assert adapted.results[name].message == "needs Triton, which is not installed"


def test_tests_of_nccl_get_their_cards_and_the_targets_backend(lab):
    tree.lay_out(lab.path, "ranks")
    done = lab.pytest(*SIM, "--npu-upstream", "test/unit")
    assert done.outcomes == {name: outcome for name, (outcome, _) in tree.DISTRIBUTED.items()}
    for name, (_, says) in tree.DISTRIBUTED.items():
        assert says in done.results[name].message
    assert done.results["TestRanks::test_sum_over_nccl"].cards == [0, 1]


def test_templates_are_instantiated_for_the_target_alone(adapted):
    named = {*tree.ON_THE_DEVICE, *tree.OFF_THE_DEVICE, *tree.SKIPPED}
    generic = {name for name in adapted.results if name.startswith(("TestGeneric", "TestOnlyFor"))}
    assert generic == {name for name in named if "PRIVATEUSE1" in name}


def test_an_imported_list_tells_which_skipped_tests_now_pass(adapted):
    assert {name: outcome for name, outcome in adapted.outcomes.items() if name.startswith(LISTED)} == {
        f"{LISTED}::test_half_of_one_npu_int32": "expected",
        f"{LISTED}::test_half_of_one_npu_float32": "unexpected-pass",
        f"{LISTED}::test_not_listed_npu": "fail",
    }


def test_a_leak_is_found_unless_the_test_is_exempt_from_pytorchs_check(adapted):
    assert [adapted.outcomes[f"TestKeeping::{name}"] for name in ("test_leaks", "test_says_so")] == ["leak", "pass"]


def test_a_failure_has_its_real_line_its_output_and_its_command(adapted):
    result = adapted.results[f"{LISTED}::test_not_listed_npu"]
    lines = (tree.SAMPLES / "listed.py").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if ".cuda()" in text)
    assert f"test_listed.py:{line}:" in result.details
    assert "a message from C++" in result.output
    assert "--npu-upstream" in result.rerun.split()


def test_no_test_file_is_changed(checkout, adapted):
    lab, before = checkout
    assert sources(lab) == before
    # A later run without the flag would load translated code from there.
    assert not [*lab.path.rglob("test_*.pyc"), *lab.path.rglob("neighbour*.pyc")]


@pytest.mark.parametrize("name", tree.WITH_DEFAULT_DEVICE)
def test_default_device(with_default_device, name):
    result = with_default_device.results[name]
    assert (result.outcome, result.used_device) == ("pass", True), result.details or result.message


def test_nothing_is_adapted_without_the_flag(lab):
    lab.write("""
        import sys, torch

        def test_stock():
            assert not torch.cuda.is_available()
            assert torch.device("cuda").type != "npu"
            assert not [name for name in sys.modules if name.startswith("pytest_npu.upstream")]
    """)
    finished = lab.pytest(*SIM, "-n0")
    assert finished.outcomes == {"test_stock": "pass"}
    assert finished.results["test_stock"].used_device is None


def test_helpers_that_were_imported_too_early_are_an_error(lab):
    lab.write("import torch.testing._internal.common_utils", "conftest.py")
    lab.write("def test_it(): ...")
    finished = lab.pytest(*SIM, "--npu-upstream", "-n0")
    assert finished.status == pytest.ExitCode.USAGE_ERROR
    assert "was imported before the device had started" in finished.output
