"""The mistakes that authors of wrappers make. Each shows in one kind of call: an option, a rank, a list, a mode."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from npu_sim.faults.effects import Call, Effect, in_place, make_wrong, replacing, tensors_in
from npu_sim.faults.kernel_bugs import Row

if TYPE_CHECKING:
    from torch import Tensor

_TILE, _LONG_ROW, _LIST_LIMIT = 4096, 2**16, 50


def _only_if(condition: Callable[[Call], object], effect: Effect = in_place(make_wrong)) -> Effect:  # noqa: B008
    return lambda call: effect(call) if condition(call) else call.run()


def _has_a_zero(call: Call) -> bool:
    return any(type(value) in (int, float) and value == 0 for value in call.arguments.values())


def _has_a_host_operand(call: Call) -> bool:
    return any(tensor.is_cpu for tensor in tensors_in(call.arguments))


def _is_empty_and_keeps_axes(call: Call) -> bool:
    return bool(call.arguments.get("keepdim")) and not call.inputs[0].numel()


def _repeats_an_index(call: Call) -> bool:
    return call.arguments["index"].unique().numel() < call.arguments["index"].numel() / 4


def _reuse_for_equal_numbers(call: Call) -> Any:
    numbers = [value for value in call.arguments.values() if isinstance(value, (int, float))]
    key, types, result = (numbers, [each.tolist() for each in call.inputs]), list(map(type, numbers)), call.run()
    if call.kept and call.kept[0] == key and call.kept[1] != types:
        call.fire()
        return result.to(call.kept[2])
    call.kept[:] = key, types, result.dtype
    return result


def _raise_another_type(call: Call) -> Any:
    try:
        return call.run()
    except IndexError as error:
        call.fire()
        raise RuntimeError(str(error)) from None


def _alternate_last_bit(call: Call) -> Any:
    import torch

    if not torch.are_deterministic_algorithms_enabled():
        return call.run()
    call.kept.append(None)
    towards = math.inf if len(call.kept) % 2 else -math.inf
    return in_place(lambda out: out.copy_(out.nextafter(torch.full_like(out, towards))))(call)


def _spoil_after_the_list_limit(call: Call) -> Any:
    result = call.run()
    for output in (tensors_in(result) or call.written)[_LIST_LIMIT:]:
        call.fire()
        make_wrong(output.data)
    return result


def _miss_the_overflow(call: Call) -> Any:
    result = call.run()
    if call.arguments["found_inf"].item():
        call.fire()
        call.arguments["found_inf"].zero_()
    return result


def _nan_in_rows_of_zeros(out: Tensor) -> None:
    out.masked_fill_((out == 0).all(-1, keepdim=True), math.nan)


def _is_long(out: Tensor) -> bool:
    return out.is_contiguous() and out.numel() > 2 * _TILE


def _repeat_a_tile(out: Tensor) -> None:
    out.view(-1)[_TILE : _TILE + 64] = out.view(-1)[:64]


def _leave_the_last_element(call: Call) -> Any:
    before = [output.data.clone() for output in call.written]
    result = call.run()
    for output, stale in zip(call.written, before, strict=True):
        if output.numel() % 8:
            call.fire()
            output.data[(-1,) * output.dim()] = stale[(-1,) * output.dim()]
    return result


EAGER: list[Row] = [
    ("zero-option", "wrong values if a number among the options is 0", _only_if(_has_a_zero), "softplus"),
    (
        "high-rank",
        "wrong values from 7 dimensions on",
        in_place(make_wrong, when=lambda out: out.dim() >= 7),
        "sigmoid",
    ),
    ("empty-keepdim", "wrong values for an empty input with keepdim", _only_if(_is_empty_and_keeps_axes), "prod"),
    ("host-operand", "wrong values if an operand is a 0-d tensor on the CPU", _only_if(_has_a_host_operand), "maximum"),
    ("cached-number", "after a call with 1, a call with 1.0 has the same dtype", _reuse_for_equal_numbers, "mul"),
    ("error-type", "a bad axis raises RuntimeError, not IndexError", _raise_another_type, "cumsum"),
    (
        "some-gradients",
        "wrong gradients unless all of them are wanted",
        _only_if(lambda call: not call.arguments["output_mask"][0]),
        "native_layer_norm_backward",
    ),
    (
        "contiguous-output",
        "the output for a permuted input is contiguous",
        _only_if(lambda call: not call.inputs[0].is_contiguous(), replacing(lambda out: out.data.contiguous())),
        "exp",
    ),
    ("unrepeatable", "in deterministic mode, the last bit changes between calls", _alternate_last_bit, "cumsum"),
    ("long-list", f"wrong values after the first {_LIST_LIMIT} tensors", _spoil_after_the_list_limit, "_foreach_add"),
    (
        "missed-overflow",
        "an infinite gradient is not reported",
        _miss_the_overflow,
        "_amp_foreach_non_finite_check_and_unscale",
    ),
    ("repeated-index", "wrong values if few indices are repeated often", _only_if(_repeats_an_index), "index_add"),
    (
        "masked-row",
        "a row that is fully masked gives NaN",
        in_place(_nan_in_rows_of_zeros, when=lambda out: bool((out == 0).all(-1).any())),
        "_safe_softmax",
    ),
    (
        "random-long-row",
        "a row of 65,536 random numbers or more ends in NaN",
        in_place(lambda out: out[..., -1].fill_(math.nan), when=lambda out: out.shape[-1:] >= (_LONG_ROW,)),
        "exponential",
    ),
    ("random-repeats", "the second tile starts as the first does", in_place(_repeat_a_tile, when=_is_long), "uniform"),
    ("random-tail", "the last element of a partial block is not written", _leave_the_last_element, "log_normal"),
    ("random-scale", "random numbers are 5% too small", in_place(lambda out: out.mul_(0.95)), "normal"),
    (
        "random-zero-tile",
        "one tile of random numbers is 0",
        in_place(lambda out: out.view(-1)[_TILE : _TILE + 1024].zero_(), when=_is_long),
        "bernoulli",
    ),
]
