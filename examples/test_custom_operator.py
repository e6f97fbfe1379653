"""An operator that has a kernel on the device only is checked against a plain reference."""

import torch


def plain_rms_norm(x, gamma):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gamma


@torch.library.custom_op("example::rms_norm", mutates_args=())
def rms_norm(x: torch.Tensor, gamma: torch.Tensor) -> torch.Tensor:
    # Your kernel goes here.
    return torch.nn.functional.rms_norm(x.float().contiguous(), gamma.shape, gamma.float(), eps=1e-6).to(x.dtype)


@rms_norm.register_fake
def _(x, gamma):
    return x.new_empty(x.shape)


def test_rms_norm(npu_compare, npu_dtype):
    x, gamma = torch.randn(8, 96).to(npu_dtype), torch.randn(96).to(npu_dtype)
    npu_compare.using(reference=plain_rms_norm)(rms_norm, x, gamma)


def test_rms_norm_on_every_kind_of_input(npu_compare_variants, npu_dtype):
    x, gamma = torch.randn(8, 96).to(npu_dtype), torch.randn(96).to(npu_dtype)
    npu_compare_variants(rms_norm, x, gamma, reference=plain_rms_norm)


def plain_quantise(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale


def quantise(x):
    largest = x.abs().amax(-1, keepdim=True)
    return (x * (127 / largest)).round().to(torch.int8), largest / 127


def test_quantise(npu_compare):
    """A product with the reciprocal rounds a few elements to the other side."""
    npu_compare.using(reference=plain_quantise, atol=1, rtol=0, max_mismatch=1e-4)(quantise, torch.randn(256, 4096))
