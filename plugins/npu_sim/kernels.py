"""The few operators that PyTorch expects of an accelerator and that have no CPU kernel to borrow."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
_library = torch.library.Library("aten", "IMPL")


def register() -> None:
    _library.impl("convolution_overrideable", _convolution, "PrivateUse1")
    _library.impl("convolution_backward_overrideable", _convolution_backward, "PrivateUse1")
    _library.impl("_scaled_dot_product_fused_attention_overrideable", _attention, "PrivateUse1")
    _library.impl("_scaled_dot_product_fused_attention_overrideable_backward", _attention_backward, "PrivateUse1")
    _library.impl("native_dropout", _dropout, "PrivateUse1")
    _library.impl("record_stream", lambda tensor, stream: None, "PrivateUse1")
    for key in ("AutogradPrivateUse1", "PrivateUse1"):  # above autograd, the cells need no backward of their own
        _library.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
        _library.impl("_thnn_fused_gru_cell", _gru_cell, key)
        _library.impl("_has_compatible_shallow_copy_type", _can_swap_data, key)


def _via_cpu(operator: Callable[..., Any], first: Tensor, *rest: Any, **kwargs: Any) -> Any:
    device = first.device

    def to_cpu(tensor: Tensor) -> Tensor:
        if tensor.device != device:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{device} and {tensor.device}!"
            )
        return tensor.cpu().contiguous()

    def to_card(tensor: Tensor) -> Tensor:
        # Contiguous, as the meta kernels promise Inductor. The clone is work that a poisoned card drops.
        return tensor.to(device).clone(memory_format=torch.contiguous_format)

    with torch.autocast("cpu", enabled=False):
        result = operator(*tree_map_only(Tensor, to_cpu, (first, *rest)), **kwargs)
    return tree_map_only(Tensor, to_card, result)


def _convolution(*args: Any) -> Tensor:
    return _via_cpu(aten.convolution.default, *args)


def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, *options: Any) -> tuple[Tensor | None, ...]:
    bias_shape = [grad.shape[1]]
    return _via_cpu(aten.convolution_backward.default, grad, x, weight, bias_shape, *options)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    flash = aten._scaled_dot_product_flash_attention_for_cpu
    out, logsumexp = _via_cpu(flash, q, k, v, dropout, causal, scale=scale)
    seed, offset = q.new_zeros((), dtype=torch.long), q.new_zeros((), dtype=torch.long)
    return torch.empty_like(q).copy_(out), logsumexp, None, None, q.shape[2], k.shape[2], seed, offset, None


def _attention_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *saved: Any, scale: float | None = None
) -> tuple[Tensor | None, ...]:
    _bias, _wanted, out, logsumexp, *_lengths, dropout, causal, _seed, _offset = saved
    flash = aten._scaled_dot_product_flash_attention_for_cpu_backward
    grads = _via_cpu(flash, grad, q, k, v, out, logsumexp, dropout, causal, scale=scale)
    return *(torch.empty_like(like).copy_(g) for like, g in zip((q, k, v), grads, strict=True)), None


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    # The operator has no generator argument, so the CPU's kernel would draw from the CPU's generator.
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    keep = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
    return x * keep * (0.0 if p == 1 else 1 / (1 - p)), keep


def _can_swap_data(old: Tensor, new: Tensor) -> bool:
    """PyTorch's own list lacks PrivateUse1, so Module.to would replace parameters instead of moving them."""
    keys = [torch._C._dispatch_keys(tensor) for tensor in (old, new)]
    dense = (torch._C.DispatchKey.CPU, torch._C.DispatchKey.PrivateUse1)
    return keys[0] == keys[1] or all(any(map(each.has, dense)) for each in keys)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (input_update + hidden_update).sigmoid() * (hidden - new), hidden.new_empty(0)
