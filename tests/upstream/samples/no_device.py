import torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase


@torch.jit.script
def scripted_on_import():
    return torch.zeros(2)


class TestNoDevice(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.ones = torch.ones(2)

    def test_factory(self):
        self.assertEqual(torch.ones(2).device.type, "npu")

    def test_class_level_tensor(self):
        self.assertEqual((self.ones + 1).device.type, "npu")

    def test_scripted_factories(self):
        @torch.jit.script
        def make(x, nested: bool):
            if nested:
                return [x + torch.ones(2), torch.tensor([1.0]), torch.arange(3)]
            return [x]

        self.assertEqual([each.device.type for each in make(torch.ones(2), True)], ["npu"] * 3)

    def test_scripted_on_import(self):
        self.assertEqual(scripted_on_import().device.type, "npu")

    def test_scripted_module(self):
        class Shift(torch.nn.Module):
            def forward(self, x):
                return x + torch.ones(2)

        self.assertEqual(torch.jit.script(torch.nn.Sequential(Shift()))(torch.ones(2)).device.type, "npu")

    def test_scripted_class(self):
        @torch.jit.script
        class Counter:
            def __init__(self):
                self.count = torch.zeros(1)

        @torch.jit.script
        def make():
            return Counter().count

        self.assertEqual(make().device.type, "npu")

    def test_compiled_from_text(self):
        unit = torch.jit.CompilationUnit("def make():\n    return torch.ones(2)\n")
        self.assertEqual(unit.make().device.type, "npu")

    def test_named_device_is_kept(self):
        @torch.jit.script
        def make():
            named = torch.ones(2, device="cpu")
            return named, torch.zeros_like(named), torch.ones(2)

        self.assertEqual([each.device.type for each in make()], ["cpu", "cpu", "npu"])


class TestToldItsDevice(TestCase):
    def test_references_stay_on_the_cpu(self, device):
        reference = torch.ones(2)
        self.assertEqual(reference.device.type, "cpu")
        self.assertEqual(torch.ones(2, device=device), reference)


instantiate_device_type_tests(TestToldItsDevice, globals())
