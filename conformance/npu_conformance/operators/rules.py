"""The operators that cannot be compared as they are: one row for each reason."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from npu_conformance.cases import Case
from npu_conformance.execute.inputs import CPU
from npu_conformance.operators import canonical
from npu_conformance.operators.families.common import operands, tensors_in, with_tensors
from npu_conformance.operators.families.values import refilled

_MOST_DISTINCT_VALUES = 4096


@dataclass(frozen=True)
class Rule:
    reason: str = ""
    compare_instead: Callable[..., Any] | None = None
    change_case: Callable[[Case], Case | None] | None = None  # None from it leaves the case out
    breaks_ties: bool = False  # a gradient goes to whichever tied element was picked
    dtypes: frozenset[str] | None = None  # the only ones that can be compared
    checked: bool = True

    def adapt(self, case: Case, gradients: bool) -> Case | None:
        changed = _without_ties(case) if gradients and self.breaks_ties else case
        return self.change_case(changed) if changed and self.change_case else changed


def _without_ties(case: Case) -> Case | None:
    source = case.args[0]
    if source.numel() > _MOST_DISTINCT_VALUES:
        return case if source.unique().numel() == source.numel() else None
    # Consecutive bfloat16 numbers from 2**-7 upwards, which float16 holds exactly too.
    rank = torch.randperm(source.numel())
    distinct = (0x3C00 + rank // 2).to(torch.int16).view(torch.bfloat16) * (1 - rank % 2 * 2)
    untied = refilled(source.detach(), distinct.reshape(source.shape)).requires_grad_()
    return dataclasses.replace(case, args=(untied, *case.args[1:]))


def _on_host(*positions: int) -> Callable[[Case], Case]:
    def change(case: Case) -> Case:
        arguments = [case.args[position] for position in positions if position < len(case.args)]
        return dataclasses.replace(
            case, host_tensors=tuple(each for each in arguments if isinstance(each, torch.Tensor))
        )

    return change


def _cpu_means_the_device(case: Case) -> Case | None:
    if any(type(each) in (int, float) for each in case.args[1:2]):
        return None  # a number is taken for the index of a device, or for a tensor on the CPU
    return dataclasses.replace(case, args=tuple(CPU if isinstance(each, str) else each for each in case.args))


def _limiting(position: int, limit: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Case], Case]:
    """Brings the values of one argument into the range for which the operator is defined."""

    def change(case: Case) -> Case:
        operand = case.args[position]
        return with_tensors(case, case.name, lambda each: refilled(each, limit(each)) if each is operand else each)

    return change


def _cast_to(dtype: torch.dtype) -> Rule:
    info = torch.iinfo(dtype)

    def limit(x: torch.Tensor) -> torch.Tensor:
        real = x.real if x.is_complex() else x
        fits = (real.double() > info.min - 1.0) & (real.double() < float(info.max))
        return torch.where(fits, x, 1) if real.is_floating_point() else x

    return Rule("a float that the integer type cannot hold has no defined result", change_case=_limiting(0, limit))


def _is_signed_integer(x: torch.Tensor) -> bool:
    return x.dtype.is_signed and not (x.is_floating_point() or x.is_complex())


def _above_the_least(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(min=torch.iinfo(x.dtype).min + 1) if _is_signed_integer(x) else x


def _dividing(dividend: int) -> Rule:
    nonzero = _limiting(1 - dividend, lambda x: x if x.is_floating_point() else x.masked_fill(x == 0, 1))
    reason = "an integer may not be divided by 0, nor the least one by -1"
    return Rule(reason, change_case=lambda case: nonzero(_limiting(dividend, _above_the_least)(case)))


def _raising(exponent: int) -> Rule:
    limit = _limiting(exponent, lambda x: x.remainder(8) if _is_signed_integer(x) else x)
    return Rule("an integer power is defined for exponents from 0, and compared for small ones", change_case=limit)


def _off_the_poles(case: Case) -> Case:
    is_trigamma = 1 in (*case.args[1:], *(value for name, value in case.kwargs.items() if name == "n"))
    return _limiting(0, lambda x: x.clamp(min=0) if _is_signed_integer(x) else x)(case) if is_trigamma else case


def _dense_out(case: Case) -> Case | None:
    return case if all(out.is_contiguous() for out in tensors_in(case.kwargs.get("out"))) else None


def _first_output(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)[0]


@cache  # the cases of an operator must keep one function between them
def _with_one_output(function: Callable[..., Any]) -> Callable[..., Any]:
    return partial(_first_output, function)


def _only_the_first_output(case: Case) -> Case | None:
    if "out" in case.kwargs:
        return None
    is_changed = isinstance(case.function, partial)  # a case that is derived from a sample comes here again
    return case if is_changed else dataclasses.replace(case, function=_with_one_output(case.function))


def _without_half_types(case: Case) -> Case | None:
    return None if any(each.is_floating_point() and each.element_size() == 2 for each in operands(case)) else case


def _valid_for_each_attention_kernel(case: Case) -> Case | None:
    mask, inputs = case.kwargs.get("attn_mask"), tensors_in(case.args[:3])
    has_bad_mask = isinstance(mask, torch.Tensor) and (case.kwargs.get("is_causal") or mask.dim() < 2)
    is_empty_and_broadcast = not all(map(torch.numel, inputs)) and len({each.shape[:-2] for each in inputs}) > 1
    return None if has_bad_mask or is_empty_and_broadcast or case.kwargs.get("dropout_p", 0) < 0 else case


def _with_a_bias_like_the_input(case: Case) -> Case | None:
    every = operands(case)
    return case if all(bias.dtype == every[0].dtype for bias in every[2:]) else None


def _with_the_right_output_size(case: Case) -> Case | None:
    repeats, size = case.kwargs.get("repeats"), case.kwargs.get("output_size")
    return None if size and isinstance(repeats, torch.Tensor) and not repeats.numel() else case


def _of_several_variables(case: Case) -> Case | None:
    is_one_variable = case.args[0].dim() < 2 or len(case.args[0]) == 1
    return None if is_one_variable and case.args[0].requires_grad else case


def _along_an_axis_that_exists(case: Case) -> Case | None:
    rank, axes = case.args[0].dim(), [*case.args[1:2], case.kwargs.get("dim")]
    return None if any(isinstance(axis, int) and not -rank <= axis < rank for axis in axes) else _dense_out(case)


def _with_a_bag(case: Case) -> Case | None:
    offsets = case.kwargs.get("offsets")
    return None if case.kwargs.get("include_last_offset") and offsets is not None and offsets.numel() < 2 else case


def _small_factors(case: Case) -> Case:
    return _limiting(1, lambda x: x.fmod(11))(_limiting(0, lambda x: x.fmod(11))(case))


def _tied(compare_instead: Callable[..., Any]) -> Rule:
    reason = "the index of any tied element is right, so the elements that the indices point at are compared"
    return Rule(reason, compare_instead, breaks_ties=True)


def _factorised(compare_instead: Callable[..., Any]) -> Rule:
    return Rule("the signs and the order of the vectors are free, so their product is compared", compare_instead)


_ROWS: list[tuple[str, Rule]] = [
    (
        "empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize_ resize_as_",
        Rule("the output is uninitialised, so only its shape and dtype are compared", canonical.nothing),
    ),
    ("sort argsort", _tied(canonical.sorted_by_indices)),
    ("topk", _tied(canonical.top_values)),
    ("kthvalue", _tied(canonical.values_at_indices(1))),
    ("median nanmedian mode cummax cummin", _tied(canonical.values_at_indices(0))),
    *(
        (f"nn.functional.max_pool{rank}d nn.functional.adaptive_max_pool{rank}d", _tied(canonical.pooled_values(rank)))
        for rank in (1, 2, 3)
    ),
    (
        "msort masked.median quantile nanquantile max_pool2d_with_indices_backward",
        Rule("the gradient goes to any one of the tied elements", breaks_ties=True),
    ),
    ("unique", Rule("an unsorted result may come in any order", canonical.unique_in_order)),
    ("qr linalg.qr", _factorised(canonical.qr_product)),
    ("svd", _factorised(canonical.svd_product)),
    ("linalg.svd", _factorised(canonical.linalg_svd_product)),
    ("linalg.eigh", _factorised(canonical.eigh_product)),
    ("linalg.eig", _factorised(canonical.eig_product)),
    ("linalg.eigvals", Rule("eigenvalues may come in any order", canonical.eigenvalues_in_order)),
    ("linalg.lstsq", Rule("which further outputs are filled depends on the driver", canonical.first_output)),
    ("to", Rule("its samples name their own device by a string", change_case=_cpu_means_the_device)),
    *(
        (name, _cast_to(getattr(torch, dtype)))
        for name, dtype in {"byte": "uint8", "char": "int8", "short": "int16", "int": "int32", "long": "int64"}.items()
    ),
    ("div.trunc_rounding div.floor_rounding floor_divide remainder fmod", _dividing(0)),
    ("__rmod__", _dividing(1)),
    ("pow", _raising(1)),
    ("__rpow__", _raising(0)),
    (
        "bitwise_left_shift bitwise_right_shift",
        Rule(
            "devices differ on a shift by less than 0 or by the whole width",
            change_case=_limiting(1, lambda x: x.remainder(8 * x.element_size())),
        ),
    ),
    (
        "gcd",
        Rule(
            "the least integer has no absolute value",
            change_case=lambda case: _limiting(1, _above_the_least)(_limiting(0, _above_the_least)(case)),
        ),
    ),
    (
        "nn.functional.linear_cross_entropy.chunked nn.functional.linear_cross_entropy.chunked_none",
        Rule(
            "in half types PyTorch picks the accumulator by the type of the device, so those are left out",
            change_case=_without_half_types,
            dtypes=frozenset({"float32", "float64"}),
        ),
    ),
    (
        "nn.functional.scaled_dot_product_attention",
        Rule(
            "PyTorch's kernels disagree on a mask with is_causal or of rank below 2, on a negative dropout_p, and on "
            "empty inputs that broadcast",
            change_case=_valid_for_each_attention_kernel,
        ),
    ),
    (
        " ".join(f"nn.functional.conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
        Rule("only some of the CPU's kernels take a bias of another dtype", change_case=_with_a_bias_like_the_input),
    ),
    (
        "repeat_interleave",
        Rule("with no repeats the CPU ignores a wrong output_size", change_case=_with_the_right_output_size),
    ),
    ("corrcoef", Rule("for one variable it is 1, and its gradient only rounding", change_case=_of_several_variables)),
    (
        "linalg.lu lu_unpack",
        Rule(
            "the CPU's kernel writes out of bounds to a strided out=, so there is no reference", change_case=_dense_out
        ),
    ),
    (
        "narrow_copy",
        Rule(
            "the CPU has a kernel of its own, which ignores the strides of out= and has another error for a bad axis",
            change_case=_along_an_axis_that_exists,
        ),
    ),
    (
        "nn.functional.avg_pool3d",
        Rule("the CPU ignores the strides of out=, so there is no reference", change_case=_dense_out),
    ),
    (
        "nn.functional.pixel_unshuffle",
        Rule(
            "the CPU gives an empty input's own shape, against its meta kernel",
            change_case=lambda case: case if case.args[0].numel() else None,
        ),
    ),
    (
        "masked.logsumexp",
        Rule(
            "over no element it is minus infinity, which an integer type cannot hold",
            change_case=lambda case: case if case.args[0].numel() or case.args[0].is_floating_point() else None,
        ),
    ),
    (
        "native_batch_norm _native_batch_norm_legit _batch_norm_with_update",
        Rule("the shape and dtype of the saved statistics differ between devices", change_case=_only_the_first_output),
    ),
    (
        "native_layer_norm",
        Rule(
            "for a 16-bit input the CPU saves its statistics in that type, and accelerators in float32",
            change_case=lambda case: _only_the_first_output(case) if case.args[0].element_size() == 2 else case,
        ),
    ),
    (
        " ".join(["special.polygamma.special_polygamma_n_0", *(f"polygamma.polygamma_n_{n}" for n in range(5))]),
        Rule("each negative integer is a pole of trigamma, where the CPU gives a rounding error", None, _off_the_poles),
    ),
    ("nn.functional.embedding_bag", Rule("with no bag the CPU's backward kernel crashes", change_case=_with_a_bag)),
    (
        "nn.functional.pdist",
        Rule(
            "with no row the CPU's backward kernel crashes",
            change_case=lambda case: None if case.args[0].requires_grad and case.args[0].shape[:1] == (0,) else case,
        ),
    ),
    ("lcm", Rule("a multiple that overflows has no defined result", change_case=_small_factors)),
    ("tensor_split", Rule("its indices must be on the CPU", change_case=_on_host(1))),
    (
        "jiterator_unary jiterator_binary jiterator_binary_return_by_ref jiterator_4inputs_with_extra_args "
        "jiterator_2inputs_2outputs",
        Rule("it compiles CUDA source, and has no CPU version to give a reference", checked=False),
    ),
    (
        "torch._scaled_mm torch._scaled_mm_v2",
        Rule("it takes 8-bit floats only, which are outside the suite", checked=False),
    ),
    (
        "torch.ops.aten._flash_attention_forward torch.ops.aten._efficient_attention_forward "
        "nn.functional.batch_norm.without_cudnn",
        Rule("it has no CPU version to give a reference", checked=False),
    ),
    (
        "sparse.sampled_addmm sparse.mm.reduce to_sparse",
        Rule(
            "sparse layouts are outside the suite: neither the simulator nor Ascend's kernels serve them", checked=False
        ),
    ),
]

RULES = {name: rule for names, rule in _ROWS for name in names.split()}


# Dynamo breaks the graph at these, so they would run eagerly and nothing compiled would be compared.
NOT_COMPILED = {
    **dict.fromkeys(
        ("allclose", "equal", "cov", "corrcoef", "nn.functional.one_hot", "nn.functional.gaussian_nll_loss"),
        "Dynamo cannot trace it, because Python code depends on the values of its tensors",
    ),
    **dict.fromkeys(
        ("nn.functional.ctc_loss", "linalg.lstsq", "linalg.lstsq.grad_oriented"),
        "Dynamo cannot trace it, because the shape of a result depends on values",
    ),
    **dict.fromkeys(
        ("resize_", "resize_as_", *(f"nn.functional.linear_cross_entropy.chunked{end}" for end in ("", "_none"))),
        "Dynamo declines to trace it",
    ),
}

# The CPU's kernel and PyTorch's meta kernel choose different strides, so a device may follow either.
STRIDES_NOT_PROMISED = frozenset(
    {"unique", "unique_consecutive", "nn.functional.max_unpool2d", "nn.functional.max_unpool2d.grad"}
)


def rule_for(operator: str) -> Rule:
    return RULES.get(operator, Rule())
