"""Ascend's documented limits. Each is asked of the device where it can be, so a chip that lifts one gets tested."""

import functools

from npu_conformance.targets.ascend import runtime

MAX_DIMENSIONS = 8

FLOAT64 = "Ascend has no float64 arithmetic"
BFLOAT16 = "this Ascend chip has no bfloat16"
DIMENSIONS = f"Ascend operators take at most {MAX_DIMENSIONS} dimensions"
CHANNELS_LAST = "torch_npu rejects the channels_last memory formats"
SATURATION = "this Ascend chip saturates on overflow instead of giving infinity and NaN"


@functools.cache
def has_float64() -> bool:
    """Without it, a cast on the device quietly gives float32."""
    runtime.load()
    import torch

    return torch.zeros(1, dtype=torch.float32).to("npu").double().dtype == torch.float64


@functools.cache
def has_channels_last() -> bool:
    runtime.load()
    import torch

    tensor = torch.zeros(2, 2, 2, 2, dtype=torch.float32).to("npu")
    try:
        tensor.to(memory_format=torch.channels_last)
        tensor.contiguous(memory_format=torch.channels_last)
    except RuntimeError as error:
        if "contiguous" not in str(error):
            raise
        return False
    return True


@functools.cache
def has_bfloat16() -> bool:
    return bool(runtime.load().is_bf16_supported())


@functools.cache
def has_nonfinite() -> bool:
    return bool(runtime.load().utils.is_support_inf_nan())
