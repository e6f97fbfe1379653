"""Private names of torch.distributed."""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist


def open_groups() -> int:
    return len(dist.distributed_c10d._world.pg_map)


def premul_sum(factor: float | torch.Tensor) -> Any:
    return dist._make_nccl_premul_sum(factor)  # in every release; `ReduceOp.PREMUL_SUM(factor)` is newer


@contextlib.contextmanager
def coalescing(group: Any, async_op: bool) -> Iterator[None]:
    """The collectives of the block are launched together at its end, and then waited for."""
    with dist._coalescing_manager(group, async_ops=async_op) as manager:
        yield
    manager.wait()


def functional_collectives() -> ModuleType:
    from torch.distributed import _functional_collectives

    return _functional_collectives
