"""torch.autocast("npu"). The lists are a short form of CUDA's, not torch_npu's."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_LOW_PRECISION = (
    *("mm", "bmm", "addmm", "baddbmm", "addbmm", "addmv", "mv", "matmul", "linear"),
    *("conv1d", "conv2d", "conv3d", "convolution", "scaled_dot_product_attention"),
)
_FLOAT32 = (
    *("exp", "log", "softmax.int", "log_softmax.int", "layer_norm", "group_norm"),
    *("mse_loss", "nll_loss", "l1_loss"),
)

_KEY = "AutocastPrivateUse1"
_aten = torch.library.Library("aten", "IMPL")
_every_namespace = torch.library.Library("_", "IMPL")


def register() -> None:
    _every_namespace.fallback(torch.library.fallthrough_kernel, _KEY)
    for name in _LOW_PRECISION:
        _aten.impl(name, _casting_kernel(name, lambda: torch.get_autocast_dtype("npu")), _KEY)
    for name in _FLOAT32:
        _aten.impl(name, _casting_kernel(name, lambda: torch.float32), _KEY)


def _casting_kernel(name: str, choose_dtype: Callable[[], torch.dtype]) -> Callable[..., Any]:
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    autocast_key = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _KEY))

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        eligible = tensor.device.type == "npu" and tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(choose_dtype()) if eligible else tensor

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(autocast_key):
            args, kwargs = tree_map_only(torch.Tensor, cast, (args, kwargs))
            return operator(*args, **kwargs)

    return kernel
