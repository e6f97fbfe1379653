"""Compares all but the values: the structure of the outputs, shapes, dtypes, devices, aliasing and strides."""

from collections.abc import Iterator

import torch

from npu_conformance.execute.outputs import Outputs, TensorMetadata
from npu_conformance.oracle.mismatches import Mismatch
from npu_conformance.oracle.reference import CpuReference


def metadata_mismatches(
    device: torch.device, cpu_ref: CpuReference, actual: Outputs, eager: Outputs | None
) -> Iterator[Mismatch]:
    names, expected = list(actual.metadata), cpu_ref.result.metadata
    if names != list(expected):
        same = eager is not None and names == list(eager.metadata)
        yield Mismatch(f"returns {names}, not {list(expected)}", same_as_eager=same)
        return
    for name, got in actual.metadata.items():
        own, peer = expected[name], eager.metadata.get(name) if eager else None
        if not (isinstance(got, TensorMetadata) and isinstance(own, TensorMetadata)):
            if got != own:
                yield Mismatch(
                    f"{name} is {_kind(got)}, not {_kind(own)}", same_as_eager=eager is not None and got == peer
                )
            continue
        peer = peer if isinstance(peer, TensorMetadata) else None
        for attribute, text in _tensor_differences(device, cpu_ref, name, got, own, peer):
            same = getattr(got, attribute) == getattr(peer, attribute, None)
            yield Mismatch(f"{name} {text}", same_as_eager=peer is not None and same, metadata=(name, attribute))


def _tensor_differences(
    device: torch.device,
    cpu_ref: CpuReference,
    name: str,
    got: TensorMetadata,
    own: TensorMetadata,
    eager: TensorMetadata | None,
) -> Iterator[tuple[str, str]]:
    for attribute in ("shape", "dtype"):
        if getattr(got, attribute) != getattr(own, attribute):
            yield attribute, f"has {attribute} {getattr(got, attribute)}, not {getattr(own, attribute)}"
    # A copy to another device shares no storage, although the same line is a no-op on the CPU.
    if got.shares_with != own.shares_with and got.device == device:
        yield "shares_with", f"should be {_view_or_copy(own)}, but is {_view_or_copy(got)}"
    if eager and got.device != eager.device:
        yield "device", f"is on {got.device}, and in eager mode on {eager.device}"
    elif not eager and got.device != device and name in cpu_ref.outputs_meant_for_device:
        yield "device", f"is on {got.device}, not on {device}"
    comparable = cpu_ref.case.compares_strides and got.shape == own.shape
    if eager and comparable and got.strides not in (eager.strides, own.strides):
        yield "strides", f"has strides {_strides(got)}, and in eager mode {_strides(eager)}"


def stride_mismatches(cpu_ref: CpuReference, eager: Outputs) -> Iterator[Mismatch]:
    for name, got in eager.metadata.items():
        own = cpu_ref.result.metadata.get(name)
        if isinstance(got, TensorMetadata) and isinstance(own, TensorMetadata) and got.strides != own.strides:
            text = f"{name} has strides {_strides(got)}, and on the CPU {_strides(own)}"
            yield Mismatch(text, metadata=(name, "strides"))


def _kind(value: object) -> str:
    if isinstance(value, TensorMetadata):
        return "a tensor"
    return f"a Python {value.__name__}" if isinstance(value, type) else repr(value)


def _view_or_copy(tensor: TensorMetadata) -> str:
    return f"a view of {' and '.join(tensor.shares_with)}" if tensor.shares_with else "a copy"


def _strides(tensor: TensorMetadata) -> str:
    return str(tensor.strides).replace("None", "any")
