"""pytest examples --npu-backend=ascendc"""

import pytest
import torch

from pytest_npu import largeTensorTest


def test_mul_sub(npu_compare, npu_dtype):
    """One test for each dtype and backend."""
    x, y = torch.randn(2, 64, 64).to(npu_dtype)
    npu_compare(lambda a, b: a * b - a, x, y)


def test_a_module_with_its_gradients(npu_compare):
    block = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.LayerNorm(16), torch.nn.SiLU())
    npu_compare(block, torch.randn(4, 16, requires_grad=True))


def test_a_sequence_of_calls(npu_compare):
    """The function is compiled once, so the later calls test its guards and recompiles."""

    def scaled(x, factor):
        return x * factor

    for length, factor in ((8, 2), (8, 3), (33, 3)):
        npu_compare(scaled, torch.randn(length), factor)


@pytest.mark.npu_cards(2)
def test_a_copy_between_cards(npu_devices):
    first, second = npu_devices
    assert torch.arange(4, device=first).to(second).tolist() == [0, 1, 2, 3]


@largeTensorTest("256MB")
def test_a_large_tensor(npu_device):
    ones = torch.ones(64 << 20, dtype=torch.uint8, device=npu_device)
    assert ones.min() == 1
