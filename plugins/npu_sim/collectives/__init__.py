"""The simulator's process group. gloo only carries bytes, because its own collectives are incomplete."""

import datetime
import warnings
from typing import Any

import torch
import torch.distributed as dist

BACKEND = "hccl"  # torch_npu's name, so that one test serves both
_libraries: list[torch.library.Library] = []  # a library takes its kernels with it when it is collected


def register() -> None:
    if not (dist.is_available() and dist.is_gloo_available()):
        return
    from npu_sim.collectives.operators import KERNELS

    dist.Backend.register_backend(BACKEND, _gloo_on_loopback, devices=["npu"])
    _libraries.append(library := torch.library.Library("c10d", "IMPL"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, kernel in KERNELS.items():
            library.impl(name, kernel, "PrivateUse1")


def _gloo_on_loopback(store: "dist.Store", rank: int, size: int, timeout: datetime.timedelta) -> object:
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._devices, options._timeout = [gloo.create_device(hostname="127.0.0.1")], timeout
    return gloo(store, rank, size, options)
