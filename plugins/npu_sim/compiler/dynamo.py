"""What Dynamo and Inductor ask about a device."""

from typing import Any

import torch
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device

from npu_sim import torch_module

_SAME_AS_TORCH_NPU = (
    *("current_device", "set_device", "device_count", "is_available", "synchronize"),
    *("stream", "current_stream", "set_stream", "is_bf16_supported", "memory_allocated"),
)


class Interface(DeviceInterface):
    device: Any = torch_module.device
    Event: Any = torch_module.Event
    Stream: Any = torch_module.Stream

    @staticmethod
    def get_compute_capability(device: Any = None) -> str:  # every reduction asks
        return ""

    class Worker(DeviceInterface.Worker):
        set_device = staticmethod(torch_module.set_device)
        current_device = staticmethod(torch_module.current_device)
        get_device_properties = staticmethod(torch_module.get_device_properties)


def register() -> None:
    for name in _SAME_AS_TORCH_NPU:
        setattr(Interface, name, staticmethod(getattr(torch_module, name)))
    for name in ("npu", *(f"npu:{index}" for index in range(torch_module.device_count()))):
        register_interface_for_device(name, Interface)
    # Dynamo skips torch.cuda's RNG helpers but would trace these, which op_db calls under no_dispatch().
    for name in ("get_rng_state", "set_rng_state"):
        setattr(torch_module, name, torch.compiler.disable(getattr(torch_module, name)))
