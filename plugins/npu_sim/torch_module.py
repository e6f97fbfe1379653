"""torch.npu. Most of it is torch.accelerator under torch_npu's names."""

import contextlib
import operator
from types import SimpleNamespace
from typing import Any

import torch
from torch import accelerator

from npu_sim import native
from npu_sim.compiler.launch import KernelCompiler as _KernelCompiler  # noqa: F401  (generated code calls these two)
from npu_sim.faults.compiled import note_faulty_run as _note_faulty_run  # noqa: F401

DeviceLike = torch.device | str | int | None

Event = torch.Event  # an alias, since elapsed_time() refuses a subclass as its argument
current_stream, set_stream = accelerator.current_stream, accelerator.set_stream
empty_cache = accelerator.empty_cache

default_generators = tuple(map(torch.ops.npu_sim.default_generator, range(len(native.extension().physical_cards))))


def _unchecked_index(device: DeviceLike = None, optional: bool = True) -> int:
    if isinstance(device, str | torch.device):
        device = torch.device(device)
        if device.type != "npu":
            raise ValueError(f"Expected a npu device, but got: {device}")
        if device.index is None and not optional:
            raise ValueError(f"Expected a torch.device with a specified index or an integer, but got: {device}")
        device = device.index
    return current_device() if device is None else operator.index(device)


def _index(device: DeviceLike, optional: bool = True) -> int:
    index = _unchecked_index(device, optional)
    if not 0 <= index < device_count():
        raise AssertionError(f"Invalid device id {index}: {device_count()} cards are visible")
    return index


_utils = SimpleNamespace(_get_device_index=_unchecked_index)  # torch.load looks here to resolve a bare "npu"


class device(accelerator.device_index):
    def __init__(self, device: DeviceLike) -> None:
        super().__init__(None if device == -1 else _unchecked_index(device))


class _EveryStream(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Stream)  # which is what current_stream() returns


class Stream(torch.Stream, metaclass=_EveryStream):
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **identity: int) -> "Stream":
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("npu", _index(None if device == -1 else device)), priority=priority)


def device_count() -> int:
    return len(default_generators)


def is_available() -> bool:
    return device_count() > 0


def is_initialized() -> bool:
    return True


def init() -> None:
    """Installing has initialised the device."""


_lazy_init = init
_initialized = True  # activation checkpointing saves the generators only of a device that says so


def _is_in_bad_fork() -> bool:
    return False


def current_device() -> int:
    return accelerator.current_device_index()


def set_device(device: DeviceLike) -> None:
    accelerator.set_device_index(_unchecked_index(device))


def synchronize(device: DeviceLike = None) -> None:
    accelerator.synchronize(_index(device))


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if stream is None else stream


def get_device_name(device: DeviceLike = None) -> str:
    _index(device)
    return "SimulatedAscend"


def get_device_properties(device: DeviceLike = None) -> SimpleNamespace:
    return SimpleNamespace(
        name=get_device_name(device), total_memory=native.extension().machine.memory, multi_processor_count=1
    )


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """Free and total bytes of the whole card, with other processes counted."""
    return accelerator.get_memory_info(_index(device))


def memory_stats(device: DeviceLike = None) -> dict[str, Any]:
    return accelerator.memory_stats(_index(device))


def memory_allocated(device: DeviceLike = None) -> int:
    return accelerator.memory_allocated(_index(device))


def max_memory_allocated(device: DeviceLike = None) -> int:
    return accelerator.max_memory_allocated(_index(device))


# There is no caching allocator, so nothing is reserved beyond what is allocated.
memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    accelerator.reset_peak_memory_stats(_index(device))


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    return native.extension().get_fraction(_index(device, optional=False))


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError(f"The fraction must be a float, not {type(fraction).__name__}")
    if not 0 <= fraction <= 1:
        raise ValueError(f"The fraction must lie between 0 and 1, not {fraction}")
    native.extension().set_fraction(_index(device), fraction)


def manual_seed(seed: int) -> None:
    default_generators[_index(None)].manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in default_generators:
        generator.manual_seed(int(seed))


def initial_seed() -> int:
    return default_generators[_index(None)].initial_seed()


def get_rng_state(device: DeviceLike = "npu") -> torch.Tensor:
    return default_generators[_index(device)].get_state()


def set_rng_state(state: torch.Tensor, device: DeviceLike = "npu") -> None:
    default_generators[_index(device)].set_state(state)
