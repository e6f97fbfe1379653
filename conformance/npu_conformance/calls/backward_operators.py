"""Backward operators whose saved arguments differ between devices. Each is the gradient of a forward call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from npu_conformance.calls.call import Call, Results
from npu_conformance.torch_internals.dispatch import find_overload, schema_of

_SDPA = "aten.scaled_dot_product_attention.default"
ATTENTION_KERNELS = (
    "_scaled_dot_product_fused_attention_overrideable",
    "_scaled_dot_product_flash_attention_for_cpu",
    *(f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")),
)
_ATTENTION_NAMES = {"attn_bias": "attn_mask"}


@dataclass(frozen=True)
class Backward:
    forward: str
    inputs: tuple[str, ...]  # the forward arguments whose gradients it returns, in order
    renamed: dict[str, str] = field(default_factory=dict)  # its own names that the forward operator has otherwise
    added: dict[str, Any] = field(default_factory=dict)  # forward arguments that it is not given
    gradient: int = 0  # the position of the output's gradient among its arguments
    is_exact: bool = True  # False if `added` is a guess, so that it cannot give the reference of a real call


_QKV = ("query", "key", "value")
_BACKWARD = {
    **{f"{name}_backward": Backward(_SDPA, _QKV, _ATTENTION_NAMES) for name in ATTENTION_KERNELS},
    "matmul_backward": Backward("aten.matmul.default", ("self", "other")),
    "linear_backward": Backward("aten.linear.default", ("input", "weight"), {"self": "input"}, gradient=1),
    "max_pool2d_with_indices_backward": Backward("aten.max_pool2d_with_indices.default", ("self",)),
    "native_batch_norm_backward": Backward(
        "aten.native_batch_norm.default", ("input", "weight", "bias"), {"train": "training"}, {"momentum": 0.0}
    ),
    "native_layer_norm_backward": Backward(
        "aten.native_layer_norm.default", ("input", "weight", "bias"), added={"eps": 1e-5}, is_exact=False
    ),
    "npu_rms_norm_backward": Backward("npu.npu_rms_norm.default", ("input", "gamma"), is_exact=False),
    "npu_swiglu_backward": Backward("npu.npu_swiglu.default", ("input",)),
    "npu_geglu_grad": Backward("npu.npu_geglu.default", ("input",)),
    "npu_fast_gelu_backward": Backward("npu.npu_fast_gelu.default", ("input",)),
    "npu_rotary_mul_backward": Backward("npu.npu_rotary_mul.default", ("input", "r1", "r2")),
    **{
        f"npu_fusion_attention_grad{version}": Backward(
            f"npu.npu_fusion_attention{version}.default", _QKV, {"scale_value": "scale"}, gradient=3
        )
        for version in ("", "_v3")
    },
}


@dataclass(frozen=True)
class Differentiated:
    """A forward call, and the gradient that flows into its first result."""

    forward: Call
    inputs: tuple[str, ...]
    gradient: Tensor

    def results(self, run: Callable[[Call], Results]) -> Results:
        """The gradients, under the labels that the backward operator gives them."""
        given = {name: value for name in self.inputs if (value := self.forward.arguments.get(name)) is not None}
        leaves = {name: value.detach().clone().requires_grad_() for name, value in given.items()}
        with torch.enable_grad():
            output = next(iter(run(self.forward.with_tensors(leaves)).values()))
            gradients = torch.autograd.grad(output, list(leaves.values()), self.gradient.to(output.dtype))
        labels = [f"output[{self.inputs.index(name)}]" for name in leaves] if len(self.inputs) > 1 else ["output"]
        return dict(zip(labels, gradients, strict=True))


def differentiated(call: Call, may_guess: bool = False) -> Differentiated | None:
    backward = _BACKWARD.get(call.short_name)
    if not backward or not (backward.is_exact or may_guess) or not (operator := find_overload(backward.forward)):
        return None
    given = {**backward.added, **{backward.renamed.get(name, name): value for name, value in call.arguments.items()}}
    if "bias" in backward.inputs and "bias" not in given:  # its values do not change any gradient
        given["bias"] = None if given["weight"] is None else torch.zeros_like(given["weight"])
    gradient = list(call.arguments.values())[backward.gradient]
    return Differentiated(_call_of(operator, given), backward.inputs, gradient)


def portable_attention(call: Call) -> Call | None:
    """For the attention kernel of any device, the public operator that chose it."""
    if call.short_name not in ATTENTION_KERNELS:
        return None
    given = {_ATTENTION_NAMES.get(name, name): value for name, value in call.arguments.items()}
    return _call_of(find_overload(_SDPA), given)


def _call_of(operator: Any, given: dict[str, Any]) -> Call:
    if str(operator) == _SDPA:
        given = {**given, "enable_gqa": given["query"].shape[-3] != given["key"].shape[-3]}
    return Call(operator, {name: given[name] for name in schema_of(operator).names if name in given})
