import torch
from torch._inductor import utils
from torch._inductor.utils import GPU_TYPES, get_gpu_type, run_and_get_code
from torch.testing._internal.common_utils import TestCase
from torch.testing._internal.inductor_utils import GPU_TYPE, HAS_GPU, RUN_GPU, requires_gpu

if HAS_GPU:
    import triton
    from torch.testing._internal.triton_utils import add_kernel
    from triton import language as tl

    @triton.jit
    def fill(pointer, value: tl.constexpr):
        tl.store(pointer, value)


@requires_gpu()
class TestInductor(TestCase):
    def test_gpu_type(self):
        self.assertTrue(RUN_GPU)
        self.assertIn("npu", GPU_TYPES)
        self.assertTrue(utils.is_gpu("npu"))
        self.assertEqual([get_gpu_type(), torch.ones(1, device=GPU_TYPE).device.type], ["npu", "npu"])

    def test_traced(self):
        def move(x):
            return x.cuda() + torch.cuda.current_device() if torch.cuda.is_available() else x

        self.assertTrue(torch.compile(move, backend="eager", fullgraph=True)(torch.ones(2)).is_cuda)

    def test_generated_kernel(self):
        x = torch.ones(8, device=GPU_TYPE)
        result, (code,) = run_and_get_code(torch.compile(lambda x: x * 2 + 1), x)
        self.assertEqual(result, x + 2)
        self.assertIn("fused_add_mul", code)

    def test_triton_kernel_of_the_file(self):
        x = torch.zeros(1, device=GPU_TYPE)
        fill[(1,)](x, 3)
        self.assertEqual(x.item(), 3)

    def test_triton_kernel_of_the_helpers(self):
        x = torch.ones(4, device=GPU_TYPE)
        add_kernel[(1,)](x, x, x, 4, BLOCK_SIZE=4)
        self.assertEqual(x.sum().item(), 8)
