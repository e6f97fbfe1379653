"""What the plugins that give the simulator another arithmetic share. Half types are computed in float32."""

import warnings

import numpy as np
import torch

_libraries = []


def replace_kernel(overload, compute, operands=1):
    """`compute` takes float32 arrays. The CPU's kernel still gives the shape, dtype, strides and errors."""
    packet, _, name = overload.partition(".")
    real = getattr(getattr(torch.ops.aten, packet), name or "default")

    def kernel(*args, **kwargs):
        device = next(each.device for each in args if torch.is_tensor(each) and not each.is_cpu)
        on_host = [each.cpu() if torch.is_tensor(each) else each for each in args]
        result, tensors = real(*on_host, **kwargs), on_host[:operands]
        is_usual = all(torch.is_tensor(x) and x.dtype == result.dtype and x.numel() and x.dim() for x in tensors)
        if is_usual and result.dtype in (torch.float32, torch.float16, torch.bfloat16) and not any(kwargs.values()):
            with np.errstate(all="ignore"):
                values = compute(*(each.float().contiguous().numpy() for each in tensors), *on_host[operands:])
            result.copy_(torch.from_numpy(np.array(values)).reshape(result.shape))
        return result.to(device)

    _libraries.append(torch.library.Library("aten", "IMPL"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _libraries[-1].impl(overload, kernel, "PrivateUse1")


def keep_tests_of(operators, items):
    """Narrows the `ops` suite to the float tests of these operators. Tests of other files stay."""

    def is_wanted(item):
        marker = item.get_closest_marker("npu_operator")
        if item.path.parent.name != "npu_suites":
            return True
        return marker and marker.args[0] in operators and "float" in item.name and "errors" not in item.name

    items[:] = filter(is_wanted, items)
