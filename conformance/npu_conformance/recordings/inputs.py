"""Makes a call from its entry in a file, with random values that are valid for its operator."""

import math
from typing import Any

import torch
from torch import Tensor

from npu_conformance.calls.call import Call, Layout
from npu_conformance.execute.inputs import CPU
from npu_conformance.recordings.entries import CallEntry, Constant, Other, TensorEntry
from npu_conformance.torch_internals.dispatch import find_overload, schema_of
from npu_conformance.utils.stopwatch import host_work

_BLOCK = 1 << 22
_SMALL_INTEGERS = (0, 8)
# PyTorch's logs have no ranges. These would give NaN for half of the elements of a normal distribution.
_POSITIVE_OPERATORS = {"sqrt", "rsqrt", "log", "log2", "log10", "log1p", "pow", "reciprocal", "std"}
_POSITIVE_ARGUMENTS = {"running_var", "rstd", "save_invstd", "total_weight"}
_DIVISIONS = {"div", "floor_divide", "remainder", "fmod"}
_LAST_WRITE_WINS = {"scatter", "index_copy", "index_put", "_index_put_impl"}


class CannotReplay(Exception):
    """Why a recorded call cannot be made here."""


def described_call(entry: CallEntry) -> tuple[Call, dict[str, Layout]]:
    """The call with tensors that have no values, and their layouts."""
    if not (operator := find_overload(entry.operator)):
        raise CannotReplay("this torch has no such operator, or its package is not imported")
    schema = schema_of(operator)
    if len(entry.args) > schema.positional or not entry.kwargs.keys() <= set(schema.names):
        raise CannotReplay("the operator takes other arguments in this torch")
    if "filename" in schema.names:
        raise CannotReplay("it opens a file")
    call = Call.of(operator, tuple(entry.args), entry.kwargs)
    layouts = {path: _layout(leaf) for path, leaf in call.leaves if isinstance(leaf, TensorEntry)}
    call = call.mapped(lambda leaf: leaf if isinstance(leaf, TensorEntry) else _constant(leaf))
    return call.with_tensors({path: layout.without_values() for path, layout in layouts.items()}), layouts


@host_work
def with_values(call: Call, entry: CallEntry) -> Call:
    """Draws from torch's generator. The tensors are on the host."""
    described = dict(zip(call.tensors, entry.tensors, strict=True))
    name = call.short_name.rstrip("_")
    try:
        limits = _index_limits(call)
    except (LookupError, TypeError):
        raise CannotReplay("its arguments do not fit the operator") from None
    values = {}
    for path, tensor in call.tensors.items():
        if path in limits and tensor.dtype in (torch.int32, torch.int64):
            values[path] = _indices(call, tensor, limits[path], described[path])
        else:
            is_divisor = name in _DIVISIONS and path == "other"
            is_positive = name in _POSITIVE_OPERATORS or path in _POSITIVE_ARGUMENTS or is_divisor
            values[path] = _drawn(tensor, described[path], is_positive)
        # An axis with a stride of 0 has one value.
        first = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
        values[path] = values[path][first].expand(tensor.shape).contiguous()
    if any(_overlaps(tensor) for tensor in call.tensors.values()):
        layouts = {path: Layout.of(tensor) for path, tensor in call.tensors.items()}
        values = {path: layouts[path].holding(each, CPU).contiguous() for path, each in values.items()}
    return call.with_tensors(values)


def _overlaps(tensor: Tensor) -> bool:
    """Whether several elements lie at one address, as in the windows that `unfold` gives."""
    spanned = 1
    for stride, size in sorted(
        (stride, size) for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if stride
    ):
        if size > 1 and stride < spanned:
            return True
        spanned += (size - 1) * stride
    return False


def _layout(entry: TensorEntry) -> Layout:
    dtype = _constant(Constant(f"torch.{entry.dtype}"))
    if not isinstance(dtype, torch.dtype):
        raise CannotReplay(f"{entry.dtype} is not a dtype")
    strides = entry.strides or torch.empty(entry.shape, device="meta").stride()
    return Layout(tuple(entry.shape), dtype, tuple(strides), entry.offset, entry.on_host)


def _constant(leaf: Any) -> Any:
    if isinstance(leaf, Other):
        raise CannotReplay(f"it takes {leaf.what}")
    if not isinstance(leaf, Constant):
        return leaf
    if leaf.name in ("device", "cpu"):
        return CPU  # a copy to the host is replayed as one on the device
    named = vars(torch).get(leaf.name.removeprefix("torch."))
    if leaf.name.startswith("torch.") and isinstance(named, (torch.dtype, torch.layout, torch.memory_format)):
        if named is not torch.strided and isinstance(named, torch.layout):
            raise CannotReplay("it makes a sparse tensor")
        return named
    try:
        return complex(leaf.name) if "j" in leaf.name else float(leaf.name)
    except ValueError:
        raise CannotReplay(f"this torch does not know {leaf.name}") from None


def _drawn(like: Tensor, entry: TensorEntry, is_positive: bool) -> Tensor:
    if like.dtype == torch.bool:
        low, high = entry.range or (0, 1)
        return torch.rand(like.shape) < (low if low == high else 0.5 if entry.mean is None else entry.mean)
    if not (like.is_floating_point() or like.is_complex()):
        low, high = entry.range or (_SMALL_INTEGERS[0] + is_positive, _SMALL_INTEGERS[1])
        return _integers(like, int(low), int(high), entry.ascending)
    values = torch.empty(like.shape, dtype=like.dtype)
    for block in values.view(-1).split(_BLOCK):
        block.copy_(_floats(block, entry, is_positive))
    return values


def _floats(like: Tensor, entry: TensorEntry, is_positive: bool) -> Tensor:
    drawn = torch.randn(
        like.shape, dtype=torch.promote_types(like.dtype if like.element_size() > 2 else torch.float32, torch.float32)
    )
    if entry.range is None or like.is_complex():
        return drawn.abs_().add_(0.25) if is_positive and not like.is_complex() else drawn
    largest = torch.finfo(like.dtype).max
    low, high = (min(max(float(each), -largest), largest) for each in entry.range)
    mean = low / 2 + high / 2 if entry.mean is None else min(max(entry.mean, low), high)
    deviation = min(entry.deviation or high / 4 - low / 4, largest)
    return drawn.mul_(deviation).add_(mean).clamp_(low, high)


def _integers(like: Tensor, low: int, high: int, ascending: bool = False) -> Tensor:
    limits = torch.iinfo(like.dtype)
    low, high = (min(max(each, limits.min), limits.max - (like.dtype == torch.int64)) for each in (low, high))
    values = torch.randint(low, high + 1, like.shape).to(like.dtype)
    if ascending and like.dim() == 1 and len(values):  # the last offset is the total
        values = values.sort().values
        values[0], values[-1] = low, high
    return values


def _index_limits(call: Call) -> dict[str, int]:
    """For each argument that holds positions, the length of the axis that they refer to."""
    given, name = call.with_defaults, call.short_name
    source = given.get("self")
    if name in ("embedding", "_embedding_bag"):
        return {"indices": len(given["weight"])}
    if name == "embedding_dense_backward":
        return {"indices": given["num_weights"]}
    if not isinstance(source, Tensor) or not source.dim():
        return {}
    if name.startswith("nll_loss"):
        return {"target": source.shape[min(source.dim() - 1, 1)]}
    if isinstance(given.get("indices"), list):
        return {f"indices[{at}]": size for at, size in enumerate(source.shape)}
    return {"index": source.shape[given["dim"]]} if isinstance(given.get("dim"), int) else {}


def _indices(call: Call, like: Tensor, limit: int, entry: TensorEntry) -> Tensor:
    name = call.short_name.rstrip("_")
    if name in _LAST_WRITE_WINS and not call.arguments.get("accumulate") and "reduce" not in call.arguments:
        # Each element is written once, since of two writes either may win.
        if name == "scatter" and like.dim() and like.shape[dim := call.arguments["dim"]] <= limit:
            rows = [*like.movedim(dim, -1).shape[:-1], limit]
            return torch.rand(rows).topk(like.shape[dim]).indices.movedim(-1, dim).to(like.dtype)
        if like.numel() > limit:
            raise CannotReplay("random indices would write an element twice")
        return torch.randperm(limit)[: like.numel()].view(like.shape).to(like.dtype)
    low, high = entry.range or (0, math.inf)
    high = int(min(high, limit - 1)) if high >= 0 else limit - 1
    values = _integers(like, int(min(max(low, 0), high)), high, entry.ascending)
    ignored = call.with_defaults.get("ignore_index")
    if ignored == low < 0 and like.numel() > 1:
        values.view(-1)[1::8] = ignored
    return values
