"""What a call must give, computed on the CPU. Most operators are their own reference there; this has the others."""

import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from npu_conformance import fused_references
from npu_conformance.calls.backward_operators import differentiated, portable_attention
from npu_conformance.calls.call import Call, Results
from npu_conformance.fused_references.common import attend, widened
from npu_conformance.operators import canonical
from npu_conformance.torch_internals.dispatch import is_overload, schema_of
from npu_conformance.utils.trees import named_leaves

_HALVES = (torch.float16, torch.bfloat16)
# Their further outputs are saved for the backward pass, in a form that each device chooses.
_ONLY_THE_FIRST_OUTPUT = {"native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training"}
_ONLY_THE_FIRST_OUTPUT |= {"max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d"}
_ONLY_THE_FIRST_OUTPUT |= {
    "nll_loss_forward",
    "nll_loss2d_forward",
    "log_sigmoid_forward",
    "_embedding_bag",
    "_ctc_loss",
}
# Of tied elements, any may be named. So the elements that the indices point at are compared.
_TIES = {
    "topk": canonical.top_values,
    "sort": canonical.sorted_by_indices,
    "kthvalue": canonical.values_at_indices(1),
    **dict.fromkeys(("max", "min", "median", "mode", "cummax", "cummin"), canonical.values_at_indices(0)),
}
_WITHOUT_EFFECT = {"inner_precise", "gen_mask_parallel", "sync", "seed", "offset"}  # the last two with no dropout
_BAND = {"pre_tockens", "next_tockens", "pre_tokens", "next_tokens"}  # a causal `sparse_mode` replaces it


class NoReference(Exception):
    """Why a call cannot be judged."""


def expected(call: Call, own: Callable[..., Any] | None = None, may_guess: bool = False) -> Results:
    """The results that have one right value, for a call whose tensors are on the CPU. `own` is the test's reference."""
    if own:
        return call.results_on_copies(own)
    if backward := differentiated(call, may_guess):
        return backward.results(expected)
    call = portable_attention(call) or call
    if reference := _reference_of(call):
        copy = call.with_copies_of_written()
        return copy.results(_call_by_name(reference, copy))
    if call.name.startswith("npu."):
        raise NoReference("it has no reference")
    if call.arguments.get("half_to_float"):  # the CPU refuses it
        return expected(Call(call.operator, {**in_float32(call).arguments, "half_to_float": False}))
    if "pin_memory" in call.arguments:
        call = Call(call.operator, {**call.arguments, "pin_memory": False})
    return comparable(call, call.results_on_copies())


def comparable(call: Call, results: Results) -> Results:
    """The form of the results on which all right answers agree."""
    if call.short_name in _ONLY_THE_FIRST_OUTPUT:
        return {label: each for label, each in results.items() if label == "output[0]" or "output" not in label}
    if call.short_name in _TIES and list(results) == ["output[0]", "output[1]"]:
        source, *_ = call.arguments.values()
        options = {name: value for name, value in call.arguments.items() if name != "self"}
        agreed = _TIES[call.short_name](tuple(results.values()), source, **options)
        return {label: leaf for label, leaf in named_leaves(agreed, "output") if isinstance(leaf, Tensor)}
    return results


def has_several_answers(call: Call) -> bool:
    return call.short_name in _TIES or call.short_name in _ONLY_THE_FIRST_OUTPUT


def in_float32(call: Call) -> Call:
    def widen(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.float() if leaf.dtype in _HALVES else leaf
        return torch.float32 if isinstance(leaf, torch.dtype) and leaf in _HALVES else leaf

    return call.mapped(widen)


def is_random(call: Call) -> bool:
    given = call.with_defaults
    if "dropout_p" in given or "keep_prob" in given:
        return bool(given.get("dropout_p")) or given.get("keep_prob", 1) != 1
    return is_overload(call.operator) and torch.Tag.nondeterministic_seeded in call.operator.tags


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if enable_gqa:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = widened(query) @ widened(key).mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    if attn_mask is not None:
        scores = scores + attn_mask if attn_mask.is_floating_point() else scores.masked_fill(~attn_mask, -math.inf)
    return attend(scores, value)


def _rms_norm_backward(dy: Tensor, input: Tensor, gamma: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    normalised, scaled = widened(input) * rstd, widened(dy) * gamma
    along = (scaled * normalised).mean(tuple(range(-gamma.dim(), 0)), keepdim=True)
    return ((scaled - normalised * along) * rstd).to(input.dtype), (dy * normalised).sum_to_size(gamma.shape)


def _scaled_masked_softmax_backward(y_grad: Tensor, y: Tensor, mask: Tensor, scale: float, **unused: Any) -> Tensor:
    products = widened(y_grad) * y
    return ((products - y * products.sum(-1, keepdim=True)) * scale).masked_fill(mask, 0).to(y.dtype)


def _grouped_mm(self: Tensor, mat2: Tensor, offs: Tensor | None, out_dtype: torch.dtype | None) -> Tensor:
    """The CPU's kernel has no float64. `offs` ends each group of the rows, the columns or the summed axis."""
    a, b = widened(self), widened(mat2)
    if offs is None:
        return (a @ b).to(out_dtype or self.dtype)
    groups = [slice(*ends) for ends in itertools.pairwise([0, *offs.tolist()])]
    if a.dim() == b.dim():
        result = torch.stack([a[:, group] @ b[group] for group in groups])
    elif groups[-1].stop != (len(a) if a.dim() == 2 else b.shape[1]):
        raise NoReference("the part of its result after the last group is not initialised")
    elif a.dim() == 2:
        result = torch.cat([a[group] @ matrix for group, matrix in zip(groups, b, strict=True)])
    else:
        result = torch.cat([matrix @ b[:, group] for group, matrix in zip(groups, a, strict=True)], 1)
    return result.to(out_dtype or self.dtype)


_REFERENCES: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _attention,
    "_grouped_mm": _grouped_mm,
    "npu_fusion_attention_v3": fused_references.npu_fusion_attention,
    "npu_fused_infer_attention_score": fused_references.npu_fused_infer_attention_score_v2,
    "npu_rms_norm_backward": _rms_norm_backward,
    "npu_scaled_masked_softmax_backward": _scaled_masked_softmax_backward,
    "npu_linear": lambda input, weight, bias: torch.nn.functional.linear(input, weight, bias),
    "_npu_dtype_cast": lambda input, dtype: input.to(dtype, copy=True),
    "npu_format_cast": lambda input, acl_format: input.clone(),
}
_SECOND_VERSION_NAMES = {old: new for new, old in fused_references.FIRST_VERSION_NAMES.items()}


def _reference_of(call: Call) -> Callable[..., Any] | None:
    name = call.short_name
    return _REFERENCES.get(name) or (getattr(fused_references, name, None) if name.startswith("npu_") else None)


def _call_by_name(reference: Callable[..., Any], call: Call) -> Any:
    """A parameter takes the argument of its name, or else of its position. No other argument may be set."""
    parameters, schema = inspect.signature(reference).parameters, schema_of(call.operator)
    given, taken = call.with_defaults, dict[str, Any]()
    if call.short_name == "npu_fused_infer_attention_score":
        given = {_SECOND_VERSION_NAMES.get(name, name): value for name, value in given.items()}
    for at, (name, parameter) in enumerate(parameters.items()):
        source = name if name in given or parameter.kind is not parameter.POSITIONAL_OR_KEYWORD else schema.names[at]
        if source in given:
            value = given.pop(source)
            taken[name] = value.tolist() if name.startswith("actual_seq") and isinstance(value, Tensor) else value
    ignored = _WITHOUT_EFFECT | (_BAND if taken.get("sparse_mode") in (2, 3) else set())
    for name in given.keys() - ignored if "unused" not in parameters else ():
        if isinstance(given[name], Tensor) or given[name] not in (None, schema.defaults.get(name)):
            raise NoReference(f"its reference lacks the argument {name}")
    if taken.get("sparse_mode", 0) > 3:
        raise NoReference(f"its reference lacks sparse_mode {taken['sparse_mode']}")
    return reference(**taken)
