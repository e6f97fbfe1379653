import textwrap

import pytest

from pytest_npu.upstream.translation import translate

FACADE = '__import__("torch").npu_as_cuda'


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('f("cuda", "cuda:1", b"cuda:0", f"cuda:{i}")', 'f("npu", "npu:1", b"npu:0", f"npu:{i}")'),
        ('é = "é"; f("cuda")', 'é = "é"; f("npu")'),
        ('x.type("torch.cuda.FloatTensor")', 'x.type("torch.npu.FloatTensor")'),
        ("x.cuda().cuda(1)", 'x.to(device="npu").npu(1)'),
        ("x.cuda(non_blocking=True)", 'x.to(device="npu", non_blocking=True)'),
        ("not x.cuda().is_cuda", 'not (x.to(device="npu").device.type == "npu")'),
        ("stream.cuda_stream", "stream.npu_stream"),
        ("torch.cuda.amp.autocast()", "torch.npu_as_cuda.amp.autocast()"),
        ("from torch.cuda.amp import autocast", "from torch.npu_as_cuda.amp import autocast"),
        ("from torch import cuda, nn", "from torch import npu_as_cuda as cuda, nn"),
        ("import torch.cuda.comm as comm", "import torch.npu_as_cuda.comm as comm"),
        ("torch.version.cuda.split()", '(torch.version.cuda or "0.0").split()'),
        ('lib.impl("f", f, "CUDA")', "lib.impl(\"f\", f, 'PrivateUse1')"),
        ('init_process_group("nccl")', f'init_process_group({FACADE}.skip("needs NVIDIA\'s NCCL"))'),
        (
            "import torch._inductor.utils as u\nu.GPU_TYPES",
            f"import torch._inductor.utils as u\n{FACADE}.inductor_utils.GPU_TYPES",
        ),
    ],
)
def test_cuda_becomes_the_target(source, expected):
    assert translate(source, "npu") == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('init_process_group("nccl")', 'init_process_group("hccl")'),
        ('backend = "cpu:gloo,cuda:nccl"', 'backend = "cpu:gloo,npu:hccl"'),
        ("name == dist.Backend.NCCL", "name == 'hccl'"),
        ("not c10d.is_nccl_available()", "not (lambda: True)()"),
        ("c10d.ProcessGroupNCCL.Options()", f"{FACADE}.ProcessGroupNCCL.Options()"),
        ('"nccl:all_reduce", "ncclx", "needs nccl"', '"nccl:all_reduce", "ncclx", "needs nccl"'),
    ],
)
def test_nccl_becomes_the_targets_backend(source, expected):
    assert translate(source, "npu", backend="hccl") == expected


@pytest.mark.parametrize(
    "source",
    [
        'open("/usr/local/cuda/version.txt"), "barracuda", "cuda_graphs", "torch.cuda.graph", "cuda-12"',
        "self.is_cuda = torch.backends.cuda.is_built()  # cuda",
        'DecorateInfo(unittest.expectedFailure, device_type="cuda")',
        'op.supported_dtypes("cuda")',
        'instantiate_device_type_tests(T, globals(), except_for="cuda")',
        "my_utils.GPU_TYPES",
        "import triton",
    ],
)
def test_other_mentions_stay(source):
    assert translate(source, "npu") == source


@pytest.mark.parametrize(
    ("body", "means_the_target"),
    [
        ('if device == "cuda":\n    tolerance = 1\ncheck()', False),
        ('if device == "cuda":\n    self.skipTest("defect")\ncheck()', False),
        ('on_cuda = device == "cuda"\ncheck(on_cuda)', False),
        ('if device != "cuda":\n    return\ncheck()', True),
        ('if device == "cuda":\n    check()', True),
        ('check(x.to("cuda"))', True),
    ],
)
def test_what_a_test_for_every_device_means_by_cuda(body, means_the_target):
    method = f"def test(self, device):\n{textwrap.indent(body, '    ')}"
    source = f"class T:\n{textwrap.indent(method, '    ')}\ninstantiate_device_type_tests(T, globals())"
    assert translate(source, "npu") == (source.replace("cuda", "npu") if means_the_target else source)


def test_no_line_moves():
    source = "from triton import (\n    jit,\n)\ny = (torch\n    .cudnn_convolution)(x\n    .cuda(\n))\nlast = 1\n"
    translated = translate(source, "npu", has_triton=False)
    compile(translated, "translated", "exec")
    assert "cudnn" not in translated and "from triton" not in translated
    assert translated.splitlines().index("last = 1") == source.splitlines().index("last = 1")


@pytest.mark.parametrize("installed", [True, False])
def test_shared_triton_kernels_are_defined_though_pytorch_finds_no_gpu_for_them(installed):
    assert translate("if has_triton():\n    import triton\n", "npu", has_triton=installed).startswith("if True:")


def test_a_file_that_copes_without_triton_is_left_to_it():
    source = "try:\n    import triton\nexcept ImportError:\n    triton = None\n"
    assert translate(source, "npu", has_triton=False) == source
