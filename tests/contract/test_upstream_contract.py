"""Upstream mode on the real wheel, with the same samples as on the simulator."""

import pytest

from lab import Finished
from upstream import tree


@pytest.fixture(scope="module")
def run_samples(stand_in, tmp_path_factory):
    def run_samples(samples, *options):
        root = tmp_path_factory.mktemp("pytorch")
        tree.lay_out(root, *samples)
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(root / "inductor"), "PYTEST_ADDOPTS": None}
        run = stand_in.run("-m", "pytest", "--npu-target=ascend", "--npu-max-reruns=0", *options, cwd=root, **variables)
        print(run.stdout, run.stderr)
        return Finished(run.returncode, run.stdout + run.stderr, root / "npu-report")

    return run_samples


@pytest.fixture(scope="module")
def adapted(run_samples):
    # The stand-in has no compiler for the wheel's kernels.
    return run_samples(["generic", "cuda", "script", "inductor"], "--npu-upstream", "-k", "not kernel")


@pytest.fixture(scope="module")
def with_default_device(run_samples):
    return run_samples(["no_device"], "--npu-default-device", "-n0")


@pytest.mark.parametrize("name", tree.ON_THE_DEVICE + tree.OFF_THE_DEVICE)
def test_passes_and_says_whether_it_used_the_device(adapted, name):
    result = adapted.results[name]
    assert (result.outcome, result.used_device) == ("pass", name in tree.ON_THE_DEVICE), result.details


@pytest.mark.parametrize("name", tree.SKIPPED)
def test_skips_with_the_reason(adapted, name):
    result = adapted.results[name]
    assert result.outcome == "skipped" and result.message.startswith(tree.SKIPPED[name]), result.message


@pytest.mark.parametrize("name", tree.WITH_DEFAULT_DEVICE)
def test_default_device(with_default_device, name):
    result = with_default_device.results[name]
    assert (result.outcome, result.used_device) == ("pass", True), result.details
