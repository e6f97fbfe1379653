"""A small network, the ways of spreading it over ranks, and the steps that must not depend on the way."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from npu_conformance import CheckFailed, Outcome
from npu_conformance.distributed import Rank

WIDTH, MICRO_BATCHES, ROWS = 7, 2, 4  # 7 rows of a weight divide evenly among no usual number of ranks
# Of the largest change of a tensor. Rounding in float32 gives about 1e-6, and one lost row of a batch over 1e-2.
_TOLERANCE = 1e-4

Spread = Callable[[Rank, nn.Module], Any]


def network(hidden: int = 24) -> nn.Module:
    return nn.Sequential(nn.Linear(WIDTH, hidden), nn.Tanh(), nn.Linear(hidden, WIDTH))


def batches(ranks: int, steps: int = 2) -> Tensor:
    return torch.randn(steps, MICRO_BATCHES, ranks, ROWS, WIDTH)


def optimizer_for(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)


def train(model: Any, optimizer: torch.optim.Optimizer, steps: Tensor, delay_sync: bool = False) -> None:
    """Each step accumulates the gradients of its micro-batches. With `delay_sync`, only the last one communicates."""
    for step in steps:
        optimizer.zero_grad()
        for number, batch in enumerate(step, 1):
            syncs = number == len(step) or not delay_sync
            if hasattr(model, "set_requires_gradient_sync"):
                model.set_requires_gradient_sync(syncs)
            with model.no_sync() if hasattr(model, "no_sync") and not syncs else contextlib.nullcontext():
                ((model(batch) - batch) ** 2).mean().backward()
        optimizer.step()


def whole(tensor: Any) -> Tensor:
    """A copy on the host. Every rank must ask, because the parts of a DTensor are gathered."""
    return (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).detach().to("cpu", copy=True)


def require_same_training(found: list[list[Tensor]], before: nn.Module, after: nn.Module) -> None:
    """The parameters of each rank against those of one process, which went from `before` to `after` in float64."""
    __tracebackhide__ = True
    for index, parameters in enumerate(found):
        for value, start, (name, end) in zip(parameters, before.parameters(), after.named_parameters(), strict=True):
            error, change = (value - end).abs().max().item(), (end - start).abs().max().item()
            if not error <= _TOLERANCE * change:
                summary = f"on rank {index}, {name} is off by {error:.3g}, and training changed it by {change:.3g}"
                raise CheckFailed(Outcome.WRONG_EAGER, summary)


def ddp(rank: Rank, model: nn.Module, hook: bool = False, **options: Any) -> Any:
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(rank.index)  # DDP must give every rank the parameters of rank 0
    wrapped = nn.parallel.DistributedDataParallel(model, **options)
    if hook:
        wrapped.register_comm_hook(None, allreduce_hook)
    return wrapped


def fsdp2(rank: Rank, model: Any, replicas: int = 1, package: str = "torch", **options: Any) -> Any:
    fully_shard = importlib.import_module(f"{package}.distributed.fsdp").fully_shard
    shape, names = ((replicas, rank.size // replicas), ("copy", "shard")) if replicas > 1 else ((rank.size,), None)
    mesh = dist.init_device_mesh(rank.device.type, shape, mesh_dim_names=names)
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh, **options)
    return model


def tensor_parallel(rank: Rank, model: nn.Module, gathers: bool = False) -> Any:
    from torch.distributed.tensor import Replicate
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    between = Replicate() if gathers else None
    plan = {"0": ColwiseParallel(output_layouts=between), "2": RowwiseParallel(input_layouts=between)}
    return parallelize_module(model, dist.init_device_mesh(rank.device.type, (rank.size,)), plan)


SPREADS: dict[str, Spread] = {
    "ddp": ddp,
    "ddp_delayed_sync": ddp,
    "ddp_small_buckets": functools.partial(ddp, bucket_cap_mb=1e-4),
    "ddp_bucket_views": functools.partial(ddp, gradient_as_bucket_view=True),
    "ddp_static_graph": functools.partial(ddp, static_graph=True),
    "ddp_unused_parameters": functools.partial(ddp, find_unused_parameters=True),
    "ddp_hook": functools.partial(ddp, hook=True),
    "fsdp2": fsdp2,
    "fsdp2_delayed_sync": fsdp2,
    "fsdp2_kept_whole": functools.partial(fsdp2, reshard_after_forward=False),
    "fsdp2_hybrid": functools.partial(fsdp2, replicas=2),
    "fsdp2_of_torch_npu": functools.partial(fsdp2, package="torch_npu"),
    "tensor_parallel": tensor_parallel,
    "tensor_parallel_gathered": functools.partial(tensor_parallel, gathers=True),
}
