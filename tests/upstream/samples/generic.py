import torch
from torch.testing._internal.common_cuda import SM90OrLater
from torch.testing._internal.common_device_type import (
    deviceCountAtLeast,
    dtypes,
    dtypesIfCUDA,
    dtypesIfPRIVATEUSE1,
    expectedFailureCUDA,
    instantiate_device_type_tests,
    largeTensorTest,
    onlyCPU,
    onlyCUDA,
    skipCUDAIf,
    skipCUDAIfNoCudnn,
)
from torch.testing._internal.common_utils import TestCase


class TestGeneric(TestCase):
    def test_given_the_target(self, device):
        self.assertEqual(torch.ones(2, device=device).device.type, "npu")

    def test_ignores_its_device(self, device):
        self.assertEqual(torch.ones(2).sum(), 2)

    @dtypesIfCUDA(torch.half, torch.float)
    @dtypes(torch.int64)
    def test_dtypes(self, device, dtype):
        self.assertTrue(torch.ones(2, device=device, dtype=dtype).is_floating_point())

    @dtypesIfPRIVATEUSE1(torch.int32)
    @dtypesIfCUDA(torch.half)
    @dtypes(torch.int64)
    def test_own_dtypes(self, device, dtype):
        self.assertEqual(torch.ones(2, device=device, dtype=dtype).element_size(), 4)

    @onlyCUDA
    def test_only_cuda(self, device):
        self.assertTrue(torch.ones(2, device=device).is_cuda)
        self.assertTrue(self.device_type == "cuda")

    @onlyCPU
    def test_only_cpu(self, device):
        self.assertEqual(device, "cpu")

    @expectedFailureCUDA
    @skipCUDAIf(True, "a defect of CUDA's kernel")
    def test_nvidias_defects_are_not_the_targets(self, device):
        expected = 3 if self.device_type == "cuda" else 2
        self.assertEqual(torch.ones(2, device=device).sum().item(), expected)

    @skipCUDAIfNoCudnn
    @onlyCUDA
    def test_cudnn(self, device):
        self.assertTrue(self.has_cudnn())

    @onlyCUDA
    @skipCUDAIf(not SM90OrLater, "needs SM90")
    def test_hopper(self, device):
        self.assertGreaterEqual(torch.cuda.get_device_capability(), (9, 0))

    @largeTensorTest(1 << 20)
    def test_large_fits(self, device):
        self.assertEqual(torch.empty(1 << 20, dtype=torch.uint8, device=device).nbytes, 1 << 20)

    @largeTensorTest("12GB")
    def test_large_does_not_fit(self, device):
        self.fail("the card is smaller")

    @deviceCountAtLeast(2)
    def test_two_devices(self, devices):
        self.assertEqual([torch.ones(1, device=each).device.index for each in devices], [0, 1])


class TestOnlyForCuda(TestCase):
    def test_given_the_target(self, device):
        self.assertTrue(torch.ones(2, device=device).is_cuda)


instantiate_device_type_tests(TestGeneric, globals(), include_lazy=True)
instantiate_device_type_tests(TestOnlyForCuda, globals(), only_for="cuda")
