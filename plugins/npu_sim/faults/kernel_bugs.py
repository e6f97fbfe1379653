"""The mistakes that authors of kernels make. Each shows on one kind of input, and is right on small random ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from npu_sim.faults.effects import Call, Effect, in_place, make_last_element_wrong, tensors_in

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK_BYTES = 32
_TILE = 1024


def _reading(change: Callable[[Tensor], Tensor | None], operand: int = 0) -> Effect:
    """The kernel sees `change(input)` in place of one input, unless that is None."""

    def effect(call: Call) -> Any:
        given = call.inputs[operand] if len(call.inputs) > operand else None
        seen = change(given.data) if given is not None and given.numel() else None
        if given is None or seen is None:
            return call.run()
        call.fire()
        original, given.data = given.data, seen
        try:
            return call.run()
        finally:
            given.data = original

    return effect


def _giving(formula: Callable[..., Tensor | None], operands: int = 1) -> Effect:
    """The output becomes `formula(output, *inputs)`, unless that is None."""

    def effect(call: Call) -> Any:
        inputs = [each.detach().clone() for each in call.inputs[:operands]]
        result = call.run()
        # A formula of the output alone fits each output of a generated kernel.
        for output in (tensors_in(result) or call.written)[: 1 if operands else None]:
            wrong = formula(output.data, *inputs) if output.numel() and len(inputs) == operands else None
            if wrong is not None and wrong.shape == output.shape and str(wrong.tolist()) != str(output.tolist()):
                call.fire()
                output.data.copy_(wrong)
        return result

    return effect


def _for_floats(formula: Callable[..., Tensor | None], operands: int = 1) -> Effect:
    return _giving(lambda out, *inputs: formula(out, *inputs) if out.is_floating_point() else None, operands)


def _along_rows(right: Callable[[Tensor], Tensor], wrong: Callable[[Tensor], Tensor | None]) -> Effect:
    """For an operator that takes a dimension: only the kernel for the last one is faulty."""

    def formula(out: Tensor, x: Tensor) -> Tensor | None:
        if not (x.dim() and x.numel() and x.is_floating_point()):
            return None
        expected = right(x)
        is_last = expected.numel() == out.numel() and expected.flatten().equal(out.flatten().to(expected.dtype))
        result = wrong(x) if is_last else None
        return None if result is None else result.reshape(out.shape).to(out.dtype)

    return _giving(formula)


def _finfo(x: Tensor) -> Any:
    import torch

    return torch.finfo(x.dtype)


def _is(x: Tensor, *dtypes: str) -> bool:
    return str(x.dtype).removeprefix("torch.") in dtypes


def _as_if_contiguous(x: Tensor) -> Tensor | None:
    fits = (x.storage_offset() + x.numel()) * x.element_size() <= x.untyped_storage().nbytes()
    return x.as_strided((x.numel(),), (1,)).view(x.shape) if fits and not x.is_contiguous() else None


def _from_offset(start: Callable[[Tensor], Any]) -> Effect:
    return _reading(lambda x: x.as_strided(x.shape, x.stride(), start(x)) if start(x) != x.storage_offset() else None)


def _first_repeat_only(x: Tensor) -> Tensor | None:
    axis = next((axis for axis, size in enumerate(x.shape) if size > 1 and not x.stride(axis)), None)
    if axis is None:
        return None
    dense = x.contiguous()
    dense.narrow(axis, 1, x.shape[axis] - 1).zero_()
    return dense


def _zeroing(start: Callable[[int, int], int | None], count: int | None = None) -> Effect:
    """`start` is given the number of elements, and of those in a block."""

    def formula(out: Tensor) -> Tensor | None:
        first = start(out.numel(), _BLOCK_BYTES // out.element_size())
        if first is None:
            return None
        flat = out.flatten().clone()
        flat[first:][:count] = 0
        return flat.view(out.shape)

    return _giving(formula, operands=0)


def _without_last_of_long_rows(x: Tensor) -> Tensor | None:
    if not x.dim() or x.shape[-1] <= 256 or not x.shape[-1] % 64:
        return None
    shorter = x.clone()
    shorter[..., -1] = 0
    return shorter


def _summed_in_own_type(x: Tensor) -> Tensor | None:
    if x.element_size() > 2 or x.shape[-1] <= 64:
        return None
    rows = x.cpu()
    total = rows[..., 0].clone()
    for column in rows[..., 1:].unbind(-1):
        total += column
    return total.to(x.device)


def _write_past_the_end(call: Call) -> Any:
    result = call.run()
    for output in call.written:
        end = output.storage_offset() + output.numel()
        if (
            output.is_contiguous()
            and output.storage_offset()
            and end * output.element_size() < output.untyped_storage().nbytes()
        ):
            call.fire()
            output.data.as_strided((1,), (1,), end).zero_()
    return result


def _write_as_if_contiguous(call: Call) -> Any:
    result = call.run()
    for output in call.written:
        if (dense := _as_if_contiguous(output.data)) is not None:
            call.fire()
            dense.copy_(output.data.clone())
    return result


def _add_to_out(call: Call) -> Any:
    is_input = [any(each.data_ptr() == output.data_ptr() for each in call.inputs) for output in call.written]
    before = [output.data.clone() for output in call.written] if call.inputs and not any(is_input) else []
    result = call.run()
    for output, stale in zip(call.written, before, strict=False):
        if output.shape == stale.shape and output.numel():
            call.fire()
            output.data.add_(stale)
    return result


def _lose_in_place_write(call: Call) -> Any:
    before = [] if call.inputs else [output.data.clone() for output in call.written]
    result = call.run()
    for output, stale in zip(call.written, before, strict=False):
        call.fire()
        output.data.copy_(stale)
    return result


def _skip_promotion(call: Call) -> Any:
    if len(call.inputs) < 2 or call.inputs[0].dtype == call.inputs[1].dtype:
        return call.run()
    return _reading(lambda x: x.to(call.inputs[0].dtype), operand=1)(call)


def _refuse_empty(call: Call) -> Any:
    if all(each.numel() for each in call.inputs):
        return call.run()
    call.fire()
    raise RuntimeError(f"NPU function error: {call.name} was given a tensor with no memory")


def _one_dimension_at_least(call: Call) -> Any:
    result = call.run()
    if call.written or result.dim():
        return result
    call.fire()
    return result.data.unsqueeze(0).clone()


def _skip_checks(call: Call) -> Any:
    try:
        return call.run()
    except RuntimeError:
        call.fire()
        return call.written[0] if call.written else call.inputs[0].data.clone()


def _one_pass_variance(x: Tensor) -> Tensor:
    count = x.shape[-1]
    return ((x * x).sum(-1) - x.sum(-1) ** 2 / count) / (count - 1)


def _truncated_to_bfloat16(out: Tensor, x: Tensor) -> Tensor | None:
    import torch

    if not (_is(out, "bfloat16") and _is(x, "float32") and out.device == x.device):
        return None
    return (x.contiguous().view(torch.int32) & -65536).view(torch.float32).to(out.dtype)


def _saturated_sum(out: Tensor, x: Tensor, y: Tensor) -> Tensor | None:
    if not (_is(out, "int32") and out.equal(x + y)):
        return None
    return (x.long() + y).clamp(-(2**31), 2**31 - 1)


def _in_float32(formula: Callable[[Tensor], Tensor]) -> Effect:
    return _giving(lambda out: formula(out) if _is(out, "float32") else None, operands=0)


_DROPPED_TAIL = _zeroing(lambda count, block: count - count % block if count > 8 * block else None)
_TILE_EDGE = _zeroing(lambda count, block: _TILE if count > _TILE else None, count=1)
_SLIGHTLY_OFF = _in_float32(lambda out: out * (1 + 3e-4))
_SATURATED = _for_floats(lambda out: out.clamp(_finfo(out).min, _finfo(out).max), operands=0)

Row = tuple[str, str, Effect, str]  # name, description, effect, default operator

EAGER: list[Row] = [
    ("ignore-strides", "the first input is read as if it were contiguous", _reading(_as_if_contiguous), "log1p"),
    ("ignore-transpose", "the same for the second input", _reading(_as_if_contiguous, 1), "mm"),
    ("ignore-offset", "an input is read from the start of its storage", _from_offset(lambda x: 0), "exp"),
    (
        "align-offset",
        "an input is read from the 32-byte boundary before it",
        _from_offset(lambda x: x.storage_offset() - x.storage_offset() % (_BLOCK_BYTES // x.element_size())),
        "sub",
    ),
    ("ignore-expand", "an input with a stride of 0 is 0 after its first slice", _reading(_first_repeat_only), "cumsum"),
    ("drop-tail", "beyond eight 32-byte blocks, the last part of a block is 0", _DROPPED_TAIL, "sigmoid"),
    ("tile-edge", "the first element of the second tile of 1,024 is 0", _TILE_EDGE, "cos"),
    (
        "last-block",
        "a size that is a multiple of 128 loses its last block",
        _zeroing(lambda count, block: None if count % 128 else count - block),
        "neg",
    ),
    (
        "short-counter",
        "elements from the 65,536th on are 0",
        _zeroing(lambda count, block: 2**16 if count > 2**16 else None),
        "abs",
    ),
    ("reduce-tail", "a row of over 256 loses its last element", _reading(_without_last_of_long_rows), "mean"),
    (
        "narrow-accumulator",
        "long rows of a half type are summed in that type",
        _along_rows(lambda x: x.sum(-1), _summed_in_own_type),
        "sum",
    ),
    (
        "narrow-index",
        "indices wrap at 256",
        _reading(lambda index: index % 256 if (index > 255).any() else None, 1),
        "index_select",
    ),
    ("refuse-empty", "raises for an empty input", _refuse_empty, "_softmax"),
    ("lose-0d", "a 0-d result has the shape (1,)", _one_dimension_at_least, "sin"),
    (
        "flush-subnormals",
        "subnormal results become 0",
        _for_floats(lambda out: out * (out.abs() >= _finfo(out).smallest_normal).logical_or(out.isnan()), 0),
        "mul",
    ),
    ("lose-zero-sign", "-0 becomes +0", _for_floats(lambda out: out + 0.0, 0), "neg"),
    (
        "round-half-away",
        "halves round away from 0",
        _for_floats(lambda out, x: out.where(x.frac().abs() != 0.5, x + x.frac())),
        "round",
    ),
    (
        "last-tie",
        "of tied elements in a row, the last one is named",
        _along_rows(lambda x: x.argmax(-1), lambda x: x.shape[-1] - 1 - x.flip(-1).argmax(-1)),
        "argmax",
    ),
    (
        "start-from-zero",
        "the maximum of over 16 negative numbers is 0",
        _for_floats(lambda out, x: out.clamp(min=0) if x.numel() > 16 * out.numel() else None),
        "amax",
    ),
    ("saturate", "an infinity becomes the largest finite number", _SATURATED, "exp"),
    (
        "ignore-nan",
        "a NaN in the input is ignored",
        _reading(lambda x: x.masked_fill(x.isnan(), -math.inf) if x.isnan().any() else None),
        "amax",
    ),
    (
        "naive-softmax",
        "the row's maximum is not subtracted first",
        _along_rows(lambda x: x.softmax(-1), lambda x: x.float().exp() / x.float().exp().sum(-1, keepdim=True)),
        "_softmax",
    ),
    (
        "cancellation",
        "a result below 1e-4 has lost its digits, as in log(1 + x)",
        _in_float32(lambda out: out.where(out.abs() > 1e-4, (out + 1) - 1)),
        "log1p",
    ),
    (
        "one-pass-variance",
        "a variance is the mean of the squares less the square of the mean",
        _along_rows(lambda x: x.var(-1), lambda x: _one_pass_variance(x.float())),
        "var",
    ),
    ("slightly-off", "a relative error of 3e-4, in float32 only", _SLIGHTLY_OFF, "rsqrt"),
    (
        "off-when-small",
        "the same, but only in results below 1e-3",
        _in_float32(lambda out: out.where(out.abs() > 1e-3, out * (1 + 3e-4))),
        "tanh",
    ),
    ("truncating-cast", "a cast to bfloat16 truncates", _giving(_truncated_to_bfloat16), "_to_copy"),
    (
        "integers-as-floats",
        "integers pass through float32",
        _giving(lambda out: out.float().to(out.dtype) if _is(out, "int32", "int64") else None, 0),
        "sub",
    ),
    ("saturating-integers", "an int32 sum saturates instead of wrapping", _giving(_saturated_sum, 2), "add"),
    (
        "sign-of-remainder",
        "a remainder has the sign of the dividend",
        _giving(lambda out, x, y: x.fmod(y), 2),
        "remainder",
    ),
    ("write-past-end", "a write to a slice zeroes the element after it", _write_past_the_end, "clamp"),
    ("dense-write", "a strided output is written as if it were contiguous", _write_as_if_contiguous, "sqrt"),
    ("add-to-out", "the result is added to what out= held", _add_to_out, "bmm"),
    ("lose-in-place", "the in-place form leaves its tensor as it was", _lose_in_place_write, "floor"),
    ("no-promotion", "the second operand is cast to the dtype of the first", _skip_promotion, "maximum"),
    ("no-checks", "a call that must be refused returns", _skip_checks, "gather"),
]

COMPILED: list[Row] = [
    ("element-compiled", "only a generated kernel's last element is wrong", in_place(make_last_element_wrong), "exp"),
    ("drop-tail-compiled", "as drop-tail, in generated kernels", _DROPPED_TAIL, "sigmoid"),
    ("tile-edge-compiled", "as tile-edge, in generated kernels", _TILE_EDGE, "cos"),
    ("slightly-off-compiled", "as slightly-off, in generated kernels", _SLIGHTLY_OFF, "sqrt"),
    ("saturate-compiled", "as saturate, in generated kernels", _SATURATED, "log"),
]
