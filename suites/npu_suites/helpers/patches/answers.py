"""Turns what a probe returns into lines of text that another process can compare."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

Answer = dict[str, str]  # the path of each part -> its description


def attempt(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The result, or the type of the error. Messages are left out, because torch_npu adds a code to each."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return f"raises {type(error).__name__}"


def warned(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[str]:
    """The categories of the warnings that a call gives."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        function(*args, **kwargs)
    return sorted({warning.category.__name__ for warning in seen})


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    with mock.patch.dict(os.environ, variables):
        yield


def describe(value: Any, path: str = "it") -> Answer:
    if isinstance(value, torch.nn.Module):
        return {path: type(value).__name__} | describe(dict(value.state_dict(keep_vars=True)), path)
    if isinstance(value, (dict, list, tuple)):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        parts = {name: text for key, child in children for name, text in describe(child, f"{path}[{key!r}]").items()}
        return {path: type(value).__name__} | parts
    if isinstance(value, torch.Tensor):
        return {path: _describe_tensor(value)}
    if isinstance(value, torch.TypedStorage):
        return {path: f"{value.dtype} {describe(value.untyped())['it']}"}
    if isinstance(value, torch.UntypedStorage):
        data = "" if value.device.type == "meta" else value.cpu().tolist()
        return {path: f"storage of {value.nbytes()} bytes on {value.device} {data}"}
    return {path: repr(value)}


def _describe_tensor(tensor: torch.Tensor) -> str:
    kind = type(tensor).__name__
    text = f"{kind} {tensor.dtype} {tensor.layout} on {tensor.device}, requires_grad={tensor.requires_grad}"
    if tensor.is_nested:
        return f"{text}, {[part.tolist() for part in tensor.unbind()]}"
    text += f", shape {list(tensor.shape)}"
    if tensor.layout == torch.strided:
        text += f", strides {list(tensor.stride())}, offset {tensor.storage_offset()}"
    if tensor.is_meta or kind == "FakeTensor":
        return text
    values = tensor.dequantize() if tensor.is_quantized else tensor.detach().cpu().to_dense()
    return f"{text}, {values.resolve_conj().resolve_neg().tolist()}"
