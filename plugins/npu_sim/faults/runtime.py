"""Faults outside any single operator: in copies, checkpoints, memory statistics and the device's state.

The catalogue is read by processes that must not import torch, so this file imports it inside functions only.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from npu_sim.faults.effects import tensors_in
from npu_sim.faults.replacements import Fire, Real, Row, add_fault, instead_of_attribute, instead_of_kernel

if TYPE_CHECKING:
    import torch
    from torch import Tensor

FAULTS: list[Row] = []
fault = functools.partial(add_fault, FAULTS)

_INT32_MAX = 2**31 - 1
_MAX_BLOCKS = 65_535


def _on_card(tree: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(tree) if tensor.device.type == "npu"]


# Copies


@fault("copy-into-neg", "`copy_` ignores that its destination is a lazily negated view", "aten::copy_")
def _copy_into_neg(fire: Fire, real: Real, to: Tensor, source: Tensor, *rest: Any) -> Tensor:
    import torch

    if to.is_neg():
        fire()
    real(torch._neg_view(to) if to.is_neg() else to, source, *rest)
    return to


@fault("copy-from-conj", "`copy_` ignores that its source is a lazily conjugated view", "aten::copy_")
def _copy_from_conj(fire: Fire, real: Real, to: Tensor, source: Tensor, *rest: Any) -> Tensor:
    if source.is_conj():
        fire()
    return real(to, source.conj() if source.is_conj() else source, *rest)


@fault("copy-from-zeros", "`copy_` raises for a lazy zero tensor, which has no storage", "aten::copy_")
def _copy_from_zeros(fire: Fire, real: Real, to: Tensor, source: Tensor, *rest: Any) -> Tensor:
    if source._is_zerotensor():
        fire()
        raise RuntimeError("NPU function error: the source of a copy is a null pointer, error code is 107000")
    return real(to, source, *rest)


@fault("copy-offset", "`copy_` reads a view on the card from the start of its storage", "aten::copy_")
def _copy_offset(fire: Fire, real: Real, to: Tensor, source: Tensor, *rest: Any) -> Tensor:
    if _on_card(source) and source.storage_offset() and source.numel():
        fire()
        source = source.as_strided(source.shape, source.stride(), 0)
    return real(to, source, *rest)


@fault("cast-truncates", "a cast from float32 to bfloat16 drops bits instead of rounding", "aten::copy_")
def _cast_truncates(fire: Fire, real: Real, to: Tensor, source: Tensor, *rest: Any) -> Tensor:
    import torch

    if (source.dtype, to.dtype) == (torch.float32, torch.bfloat16) and source.numel():
        fire()
        source = (source.clone().view(torch.int32) & -(1 << 16)).view(torch.float32)
    return real(to, source, *rest)


@fault("copy-switches-card", "a copy between cards leaves the source's card current", "torch.Tensor.copy_")
def _copy_switches_card(fire: Fire, real: Real, to: Tensor, source: Any, *args: Any, **kwargs: Any) -> Tensor:
    import torch

    if len({tensor.device for tensor in _on_card((to, source))}) == 2:
        fire()
        torch.accelerator.set_device_index(source.device)
    return real(to, source, *args, **kwargs)


@fault("to-aliases", "`to(dtype, copy=True)` returns the tensor itself if it has that dtype", "torch.Tensor.to")
def _to_aliases(fire: Fire, real: Real, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if kwargs.get("copy") and _on_card(tensor) and args[:1] and args[0] is tensor.dtype:
        fire()
        return tensor
    return real(tensor, *args, **kwargs)


@fault("to-loses-strides", "a permuted tensor becomes contiguous on its way to a card", "torch.Tensor.to")
def _to_loses_strides(fire: Fire, real: Real, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    moved = real(tensor, *args, **kwargs)
    if _on_card(moved) and not _on_card(tensor) and not moved.is_contiguous():
        fire()
        return moved.contiguous()
    return moved


@fault("index-complex", "indexing with a tensor is not implemented for complex dtypes", "aten::index.Tensor")
def _index_complex(fire: Fire, real: Real, tensor: Tensor, indices: Any) -> Tensor:
    if tensor.is_complex():
        fire()
        raise NotImplementedError("call aclnnIndex failed: Tensor self not implemented for DT_COMPLEX64.")
    return real(tensor, indices)


# Checkpoints


@fault(
    "load-legacy-on-host",
    "legacy files, and so pickles, load onto the host whatever `map_location` is",
    "torch.serialization._legacy_load",
)
def _load_legacy_on_host(fire: Fire, real: Real, file: Any, map_location: Any, *args: Any, **kwargs: Any) -> Any:
    fire()
    return real(file, "cpu", *args, **kwargs)


@fault("load-requires-grad", "`torch.load` writes in place to a leaf that requires its gradient", "torch.load")
def _load_requires_grad(fire: Fire, real: Real, *args: Any, **kwargs: Any) -> Any:
    loaded = real(*args, **kwargs)
    for tensor in _on_card(loaded):
        if tensor.requires_grad:
            fire()
            tensor.copy_(tensor.detach())
    return loaded


@fault("load-unshares", "`torch.load` gives each tensor a storage of its own", "torch.load")
def _load_unshares(fire: Fire, real: Real, *args: Any, **kwargs: Any) -> Any:
    loaded = real(*args, **kwargs)
    for tensor in _on_card(loaded)[1:]:
        fire()
        own = tensor.untyped_storage().clone()
        tensor.data = tensor.new_empty(0).set_(own, tensor.storage_offset(), tensor.shape, tensor.stride())
    return loaded


@fault("load-int32", "`torch.load` raises for a side or a stride past 2**31 - 1", "torch.load")
def _load_int32(fire: Fire, real: Real, *args: Any, **kwargs: Any) -> Any:
    loaded = real(*args, **kwargs)
    if any(number > _INT32_MAX for tensor in _on_card(loaded) for number in (*tensor.shape, *tensor.stride())):
        fire()
        raise IndexError("stoi")  # std::out_of_range, as it reaches Python
    return loaded


@fault("save-keeps-memory", "`torch.save` keeps its tensors until the next garbage collection", "torch.save")
def _save_keeps_memory(fire: Fire, real: Real, value: Any, *args: Any, **kwargs: Any) -> None:
    if cycle := list[Any](_on_card(value)):
        fire()
        cycle.append(cycle)
    real(value, *args, **kwargs)


# Memory


@fault("mem-info-needs-index", "`mem_get_info` refuses a device without an index", "torch.npu.mem_get_info")
def _mem_info_needs_index(fire: Fire, real: Real, device: Any = None) -> tuple[int, int]:
    if str(device) == "npu":
        fire()
        raise ValueError(f"Expected a torch.device with a specified index or an integer, but got: {device}")
    return real(device)


@fault("peak-not-reset", "`reset_peak_memory_stats` does nothing", "torch.npu.reset_peak_memory_stats")
def _peak_not_reset(fire: Fire, real: Real, device: Any = None) -> None:
    fire()


@fault("oom-untyped", "`torch.empty` runs out of memory with a plain RuntimeError", "torch.empty")
def _oom_untyped(fire: Fire, real: Real, *args: Any, **kwargs: Any) -> Tensor:
    import torch

    try:
        return real(*args, **kwargs)
    except torch.OutOfMemoryError as error:
        fire()
        raise RuntimeError(str(error)) from None


@contextlib.contextmanager
def _double_free(fire: Fire) -> Iterator[None]:
    releases: list[int] = []  # of the workspace, once there is one

    def multiply(real: Real, *args: Any) -> Tensor:
        releases[:] = [0]
        return real(*args)

    def empty_cache(real: Real) -> None:
        if releases == [1]:
            fire()
            os.abort()
        releases[:] = [count + 1 for count in releases]
        real()

    with instead_of_kernel("aten::mm", multiply), instead_of_attribute("torch.npu.empty_cache", empty_cache):
        yield


FAULTS.append(("double-free", "the second `empty_cache` after a matrix product aborts the process", _double_free))


# State


@fault("seed-ignored", "`torch.manual_seed` leaves the cards' generators as they are", "torch.npu.manual_seed_all")
def _seed_ignored(fire: Fire, real: Real, seed: int) -> None:
    fire()


@fault("rng-state-rewinds", "`set_rng_state` restores the seed, but not the position", "torch.npu.set_rng_state")
def _rng_state_rewinds(fire: Fire, real: Real, state: Tensor, device: Any = "npu") -> None:
    import torch

    fire()
    generator = torch.Generator("npu").set_state(state)
    real(generator.manual_seed(generator.initial_seed()).get_state(), device)


@fault("stream-stays", "a stream stays current if its block ends with an error", "torch.npu.stream")
@contextlib.contextmanager
def _stream_stays(fire: Fire, real: Real, stream: torch.Stream) -> Iterator[None]:
    import torch

    try:
        with real(stream):
            yield
    except Exception:
        fire()
        torch.accelerator.set_stream(stream)
        raise


@fault(
    "lent-weights",
    "a recurrent layer keeps the weights of `functional_call` after that call",
    "torch.nn.RNNBase._update_flat_weights",
)
def _lent_weights(fire: Fire, real: Real, layer: Any) -> None:
    import torch

    if all(isinstance(weight, torch.nn.Parameter) for weight in _on_card(layer._flat_weights)):
        real(layer)
    else:
        fire()


@fault("script-does-nothing", "`torch.jit.script` returns its argument, as under `transfer_to_npu`", "torch.jit.script")
def _script_does_nothing(fire: Fire, real: Real, function: Any, *args: Any, **kwargs: Any) -> Any:
    fire()
    return function


@fault("factory-ignores-card", "`eye` makes its result on the current card, whichever is named", "aten::eye")
def _factory_ignores_card(fire: Fire, real: Real, *args: Any, device: torch.device, **options: Any) -> Tensor:
    import torch

    if device.index not in (None, torch.accelerator.current_device_index()):
        fire()
    return real(*args, device=torch.device("npu"), **options)


@fault("launch-limit", "adaptive average pooling leaves the rows past 65,535 at zero", "aten::_adaptive_avg_pool2d")
@fault(
    "launch-limit-backward",
    "the gradient of adaptive average pooling leaves the rows past 65,535 at zero",
    "aten::_adaptive_avg_pool2d_backward",
)
def _launch_limit(fire: Fire, real: Real, *args: Any) -> Tensor:
    result = real(*args)
    if result.size(-2) > _MAX_BLOCKS:
        fire()
        result[..., _MAX_BLOCKS:, :] = 0
    return result
