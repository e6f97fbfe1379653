"""`record_calls`: writes the distinct operator calls of any program to a file, with no weights and no data."""

import contextlib
import decimal
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from npu_conformance.calls.call import Call, Layout, is_dense
from npu_conformance.calls.stream import CallStream
from npu_conformance.dtypes import dtype_name
from npu_conformance.recordings.entries import FORMAT, VERSION, CallEntry, Constant, Header, Other, TensorEntry
from npu_conformance.recordings.files import lines_of

_DIGITS = 2  # of a float's statistics. More would give away the values of a small tensor
_SAMPLED = 1 << 16
_NOT_KERNELS = ("profiler.", "c10d.", "_c10d_functional.")


@contextlib.contextmanager
def record_calls(path: str | os.PathLike[str]) -> Iterator[None]:
    """Records the block's calls. If it uses a device, only those on it. The file is written even on an error."""
    path, recorder = Path(path).absolute(), _Recorder()
    with open(path, "ab"):  # so that a bad path is known before a long run
        pass
    try:
        with CallStream(recorder.handle):
            yield
    finally:
        path.write_bytes(b"".join(recorder.lines()))


class _Recorder:
    def __init__(self) -> None:
        self._entries: dict[Any, CallEntry] = {}  # by signature
        self._device_types: dict[Any, str] = {}

    def handle(self, call: Call, run: Callable[[], Any]) -> Any:
        returns_a_number = torch.Tag.data_dependent_output in call.operator.tags
        if not (call.is_view or returns_a_number or call.is_uninitialised or call.name.startswith(_NOT_KERNELS)):
            for item in call.list_items() if call.is_dense else [call]:
                self._add(item)
        return run()

    def lines(self) -> Iterator[bytes]:
        devices = Counter(each for each in self._device_types.values() if each != "cpu")
        device = devices.most_common(1)[0][0] if devices else "cpu"
        entries = [entry for key, entry in self._entries.items() if self._device_types[key] == device]
        return lines_of(Header(FORMAT, VERSION, str(torch.__version__), device), entries)

    def _add(self, call: Call) -> None:
        devices = (getattr(leaf, "device", leaf) for _, leaf in call.leaves)
        device = next((each.type for each in devices if isinstance(each, torch.device) and each.type != "cpu"), "cpu")
        key = call.signature if call.is_dense else call.operator
        if entry := self._entries.get(key):
            entry.count += 1
            for described, tensor in zip(entry.tensors, call.tensors.values(), strict=False) if call.is_dense else ():
                if found := _range(tensor):
                    low, high = described.range or found
                    described.range = min(low, found[0]), max(high, found[1])
            return
        args, kwargs = call.args_and_kwargs()
        described_kwargs = {name: _describe(value, device) for name, value in kwargs.items()}
        self._entries[key] = CallEntry(str(call.operator), [_describe(each, device) for each in args], described_kwargs)
        self._device_types[key] = device


def _describe(value: Any, device: str) -> Any:
    if isinstance(value, (list, tuple)):
        return [Other("a nested list") if isinstance(each, list) else _describe(each, device) for each in value]
    if isinstance(value, Tensor):
        return _describe_tensor(value, device) if is_dense(value) else Other("a tensor that is not plain and dense")
    if isinstance(value, torch.device):
        return Constant("device" if value.type == device else "cpu")
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format, complex)):
        return Constant(str(value))
    if isinstance(value, float) and not math.isfinite(value):
        return Constant(str(value))
    if isinstance(value, torch.Generator):
        return None  # the default one
    return value if value is None or isinstance(value, (bool, int, float, str)) else Other(f"a {type(value).__name__}")


def _describe_tensor(tensor: Tensor, device: str) -> TensorEntry:
    layout = Layout.of(tensor)
    is_plain = layout.strides == torch.empty(layout.shape, device="meta").stride()
    strides, on_host = None if is_plain else list(layout.strides), tensor.is_cpu and device != "cpu"
    entry = TensorEntry(list(layout.shape), dtype_name(tensor.dtype), strides, layout.offset, on_host, _range(tensor))
    if entry.range is None:
        return entry
    sample = tensor.detach().reshape(-1)[:: max(tensor.numel() // _SAMPLED, 1) | 1].cpu().double()
    if not (tensor.is_floating_point() or tensor.dtype == torch.bool):
        is_ascending = tensor.dim() == 1 and len(sample) > 1 and bool((sample.diff() >= 0).all())
        return msgspec.structs.replace(entry, ascending=is_ascending)
    if (sample := sample[sample.isfinite()]).numel() > 1:
        entry.mean, entry.deviation = _rounded(float(sample.mean())), _rounded(float(sample.std()))
    return entry


def _range(tensor: Tensor) -> tuple[float, float] | None:
    if not tensor.numel() or tensor.is_meta or tensor.is_complex():
        return None
    values = tensor.detach() if tensor.element_size() > 1 else tensor.detach().cpu().float()
    low, high = (each.item() for each in values.aminmax())
    if not tensor.is_floating_point():
        return int(low), int(high)
    if not (math.isfinite(low) and math.isfinite(high)):
        return _range(values.cpu()[values.cpu().isfinite()])
    return _rounded(low, decimal.ROUND_FLOOR), _rounded(high, decimal.ROUND_CEILING)


def _rounded(value: float, rounding: str = decimal.ROUND_HALF_EVEN) -> float:
    rounded = float(decimal.Context(_DIGITS, rounding).create_decimal(value))
    return rounded if math.isfinite(rounded) else math.copysign(torch.finfo(torch.float64).max, value)
