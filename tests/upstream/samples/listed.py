import os

import torch
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, skipCUDAMemoryLeakCheckIf

kept = []


class TestListed(TestCase):
    @dtypes(torch.int32, torch.float32)
    def test_half_of_one(self, device, dtype):
        self.assertEqual(torch.tensor(0.5, device=device).to(dtype).item(), 0.5)

    def test_not_listed(self, device):
        os.write(2, b"a message from C++\n")
        self.assertEqual(torch.ones(1).cuda().item(), 2)


class TestKeeping(TestCase):
    def test_leaks(self):
        kept.append(torch.ones(2, device="cuda"))

    @skipCUDAMemoryLeakCheckIf(True)
    def test_says_so(self):
        kept.append(torch.ones(2, device="cuda"))


instantiate_device_type_tests(TestListed, globals())
