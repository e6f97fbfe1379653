"""Lays the samples out as a checkout of PyTorch, and says how each of their tests must end on any NPU."""

import shutil
from pathlib import Path

SAMPLES = Path(__file__).with_name("samples")

# Like PyTorch's, it has a hook with an argument that this pytest does not offer.
_RUNNERS_CONFTEST = "def pytest_pycollect_makemodule(module_path, argument_of_another_pytest): ...\n"

GENERIC = "TestGenericPRIVATEUSE1"
ON_THE_DEVICE = [
    f"{GENERIC}::test_given_the_target_npu",
    f"{GENERIC}::test_dtypes_npu_float16",
    f"{GENERIC}::test_dtypes_npu_float32",
    f"{GENERIC}::test_own_dtypes_npu_int32",
    f"{GENERIC}::test_only_cuda_npu",
    f"{GENERIC}::test_nvidias_defects_are_not_the_targets_npu",
    f"{GENERIC}::test_large_fits_npu",
    f"{GENERIC}::test_two_devices_npu",
    "TestOnlyForCudaPRIVATEUSE1::test_given_the_target_npu",
    "TestCuda::test_device_arguments",
    "TestCuda::test_cuda_methods",
    "TestCuda::test_torch_cuda",
    "TestCuda::test_autocast",
    "TestCuda::test_all_device_types",
    "TestCuda::test_neighbour",
    "TestCuda::test_large_fits",
    "TestCuda::test_second_card",
    "TestScript::test_device_in_a_script",
    "TestScript::test_queries_in_a_script",
    "TestInductor::test_gpu_type",
    "TestInductor::test_traced",
]
OFF_THE_DEVICE = [
    f"{GENERIC}::test_ignores_its_device_npu",
    "TestCuda::test_capability",
    "TestCuda::test_pytorch_itself_knows_that_there_is_no_cuda",
    "TestScript::test_graph_executor",
]
SKIPPED = {
    f"{GENERIC}::test_only_cpu_npu": "Only runs on cpu",
    f"{GENERIC}::test_cudnn_npu": "needs NVIDIA's cuDNN",
    f"{GENERIC}::test_hopper_npu": "needs SM90",
    f"{GENERIC}::test_large_does_not_fit_npu": "insufficient npu:0 memory: needs 12.0 GiB",
    "TestCuda::test_large_does_not_fit": "insufficient npu:0 memory: needs 12.0 GiB",
    "TestCuda::test_cudnn_flag": "needs cuDNN",
    "TestCuda::test_cudnn_operator": "needs NVIDIA's cuDNN",
    "TestCuda::test_nvrtc": "needs NVIDIA's NVRTC",
    "TestCuda::test_nccl": "needs NVIDIA's NCCL",
}
DISTRIBUTED = {
    "TestRanks::test_sum_over_nccl": ("pass", ""),
    "TestRanks::test_too_many_cards": ("skipped", "needs 8 cards, and this run has 2"),
    "TestRanks::test_a_release_of_nccl": ("skipped", "Requires NCCL version"),
}
WITH_DEFAULT_DEVICE = [
    "TestNoDevice::test_factory",
    "TestNoDevice::test_class_level_tensor",
    "TestNoDevice::test_scripted_factories",
    "TestNoDevice::test_scripted_on_import",
    "TestNoDevice::test_scripted_module",
    "TestNoDevice::test_scripted_class",
    "TestNoDevice::test_compiled_from_text",
    "TestNoDevice::test_named_device_is_kept",
    "TestToldItsDevicePRIVATEUSE1::test_references_stay_on_the_cpu_npu",
]


def lay_out(root, *samples):
    test = root / "test"
    (test / "unit").mkdir(parents=True)
    (root / "pytest.ini").write_text("[pytest]\naddopts = --capture=sys --assert=plain -p no:warnings\n")
    (test / "conftest.py").write_text(_RUNNERS_CONFTEST)
    for name in ("run_test.py", "pytest_shard_custom.py"):
        (test / name).touch()
    shutil.copy(SAMPLES / "neighbour.py", test)
    for name in samples:
        shutil.copy(SAMPLES / f"{name}.py", test / "unit" / f"test_{name}.py")
