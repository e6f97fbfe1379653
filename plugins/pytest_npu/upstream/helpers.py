"""What each module of torch.testing._internal needs once it has been imported."""

import functools
import unittest
from typing import Any

import torch

from pytest_npu.upstream import device_types, missing
from pytest_npu.upstream.importing import Adaptation


def adaptations(device: str, stands_in_for_cuda: bool) -> dict[str, Adaptation]:
    def common_utils(module: Any) -> None:
        # PyTorch's runner sets it from its command line, before the test file's own imports read it.
        if module.GRAPH_EXECUTOR is None:
            module.GRAPH_EXECUTOR = module.cppProfilingFlagsToProfilingMode()
        if stands_in_for_cuda:
            # Its leak check and its change of stream go through CUDA's runtime. The plugin has its own leak check.
            module.TestCase.wrap_with_cuda_policy = lambda self, method_name, policy: None
            module.TestCase.wrap_with_cuda_memory_check = lambda self, method: method
            module.TEST_CUDA_GRAPH = hasattr(getattr(torch, device), f"{device.upper()}Graph")

    def common_device_type(module: Any) -> None:
        device_types.gate_large_tests(module)
        if stands_in_for_cuda:
            device_types.stand_in_for_cuda(module, device)
        device_types.keep_only(module, device)

    def common_cuda(module: Any) -> None:
        module.TEST_CUDNN, module.TEST_CUDNN_VERSION = False, 0
        module.PLATFORM_SUPPORTS_BF16 = bool(getattr(torch, device).is_bf16_supported())

    common = {"common_utils": common_utils, "common_device_type": common_device_type}
    if not stands_in_for_cuda:
        return dict(common)
    return {
        **common,
        "common_cuda": common_cuda,
        "common_methods_invocations": _skip_jiterator_operators,
        "inductor_utils": functools.partial(_compiles_for_the_gpu, device),
    }


def _skip_jiterator_operators(module: Any) -> None:
    """op_db is not translated, so it holds functions of the real torch.cuda.jiterator."""
    jitted: Any = torch.cuda.jiterator._JittedFunction
    jitted.__call__ = lambda *args, **kwargs: missing.skip(missing.needs_nvidia("NVRTC"))


def _compiles_for_the_gpu(device: str, module: Any) -> None:
    """Upstream takes "has Triton" for "Inductor can compile for the GPU". The target has other code generators."""
    for name in ("HAS_GPU", "HAS_GPU_AND_TRITON", "HAS_CUDA", "HAS_CUDA_AND_TRITON"):
        setattr(module, name, True)
    module.RUN_GPU = any(base.device_type == device for base in module.get_desired_device_type_test_bases())
    module.requires_gpu = functools.partial(unittest.skipIf, False, "requires gpu")
