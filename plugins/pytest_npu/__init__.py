"""pytest-npu: conformance tests for PyTorch on Ascend NPUs. Importing this package does not import torch."""

from pytest_npu.large_tensors import largeTensorTest
from pytest_npu.settings import npu_settings

__all__ = ["largeTensorTest", "npu_settings"]
