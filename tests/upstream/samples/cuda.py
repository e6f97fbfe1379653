import unittest

import torch
from neighbour import ones_on_cuda
from torch.cuda.jiterator import _create_jit_fn
from torch.testing._internal.common_cuda import TEST_CUDA, TEST_CUDNN, TEST_MULTIGPU, SM80OrLater
from torch.testing._internal.common_device_type import get_all_device_types, largeTensorTest
from torch.testing._internal.common_utils import TestCase

twice = _create_jit_fn("template <typename T> T twice(T x) { return x + x; }")


@unittest.skipIf(not TEST_CUDA, "CUDA unavailable")
class TestCuda(TestCase):
    def test_device_arguments(self):
        for device in ("cuda", "cuda:0", f"cuda:{torch.cuda.current_device()}", torch.device("cuda", 0)):
            self.assertEqual(str(torch.ones(2, device=device).device), "npu:0")

    def test_cuda_methods(self):
        layer = torch.nn.Linear(2, 2)
        weight = layer.weight
        output = layer.cuda()(torch.ones(2).cuda(0))
        self.assertIs(layer.weight, weight)
        self.assertTrue(output.is_cuda)
        self.assertFalse(output.cpu().is_cuda)

    def test_torch_cuda(self):
        before = torch.cuda.memory_allocated()
        with torch.cuda.device(0):
            tensor = torch.empty(1024, device="cuda")
        torch.cuda.synchronize()
        self.assertGreaterEqual(torch.cuda.memory_allocated() - before, tensor.nbytes)

    def test_autocast(self):
        matrix = torch.ones(2, 2, device="cuda")
        for autocast in (torch.autocast("cuda"), torch.cuda.amp.autocast()):
            with autocast:
                self.assertEqual(torch.mm(matrix, matrix).dtype, torch.half)

    @unittest.skipIf(not SM80OrLater, "needs SM80")
    def test_capability(self):
        properties = torch.cuda.get_device_properties(0)
        self.assertEqual((properties.major, properties.minor), torch.cuda.get_device_capability("cuda"))
        self.assertTrue(properties == torch.cuda.get_device_properties("cuda:0"))
        self.assertGreater(properties.total_memory, 0)

    def test_all_device_types(self):
        self.assertEqual([torch.ones(1, device=each).device.type for each in get_all_device_types()], ["cpu", "npu"])

    def test_neighbour(self):
        self.assertEqual(ones_on_cuda().device.type, "npu")

    def test_pytorch_itself_knows_that_there_is_no_cuda(self):
        self.assertFalse(eval("torch.cuda.is_available()"))

    @largeTensorTest(1 << 20, device="cuda")
    def test_large_fits(self):
        self.assertEqual(torch.empty(1 << 20, dtype=torch.uint8, device="cuda").nbytes, 1 << 20)

    @largeTensorTest("12GB", device="cuda")
    def test_large_does_not_fit(self):
        self.fail("the card is smaller")

    @unittest.skipIf(not TEST_MULTIGPU, "multi-GPU not supported")
    def test_second_card(self):
        self.assertEqual(torch.ones(2).cuda(1).device.index, 1)

    @unittest.skipIf(not TEST_CUDNN, "needs cuDNN")
    def test_cudnn_flag(self):
        self.assertIsNotNone(torch.backends.cudnn.version())

    def test_cudnn_operator(self):
        grid = torch.cudnn_affine_grid_generator(torch.ones(1, 2, 3, device="cuda"), 1, 1, 2, 2)
        self.assertEqual(grid.shape, (1, 2, 2, 2))

    def test_nvrtc(self):
        self.assertEqual(twice(torch.ones(1, device="cuda")).item(), 2)

    def test_nccl(self):
        self.assertGreater(torch.cuda.nccl.version(), (2,))
