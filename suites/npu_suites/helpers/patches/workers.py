"""Probes of data loaders, of tensors sent to other processes, and of a process group of one, all on the host."""

import contextlib
import pickle
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset

from npu_suites.helpers.patches.answers import attempt, environment


def _loader(**options: Any) -> DataLoader[Any]:
    data = TensorDataset(torch.arange(10.0).view(5, 2), torch.arange(5))
    return DataLoader(data, batch_size=2, shuffle=True, generator=torch.Generator().manual_seed(0), **options)


def loader_without_workers() -> Any:
    loader = _loader()
    return list(loader), list(zip(loader, loader, strict=True)), len(iter(loader))


def loader_with_workers() -> Any:
    loader = _loader(num_workers=2, persistent_workers=True, timeout=60)
    return list(loader), list(loader)


def loader_passes_errors_on() -> Any:
    return [attempt(list, _loader(num_workers=count, collate_fn=lambda batch: batch[9])) for count in (0, 1)]


def _sent(value: Any) -> Any:
    """What a queue does to a value."""
    return pickle.loads(ForkingPickler.dumps(value))


def sent_tensors() -> Any:
    answers = {}
    before = torch.multiprocessing.get_sharing_strategy()
    for strategy in [*sorted(torch.multiprocessing.get_all_sharing_strategies() - {before}), before]:
        torch.multiprocessing.set_sharing_strategy(strategy)
        base = torch.arange(6.0)
        parameter = torch.nn.Parameter(torch.ones(2, dtype=torch.int32), requires_grad=False)
        answers[strategy] = _sent([base[1::2], parameter, torch.empty(0), base.storage(), base.untyped_storage()])
        base.neg_()  # the receiver shares the memory
    return answers, attempt(_sent, torch.ones(1, requires_grad=True) * 2)


def sent_meta_and_nested_tensors() -> Any:
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    return _sent(torch.empty(2, 3, device="meta", requires_grad=True)), _sent(nested)


def sent_sparse_tensors() -> Any:
    return _sent(torch.eye(2).to_sparse()), _sent(torch.eye(2).to_sparse_csr())


@contextlib.contextmanager
def _group_of_one(backend: str = "gloo") -> Iterator[None]:
    with environment(GLOO_SOCKET_IFNAME="lo"):
        dist.init_process_group(backend, init_method=Path("store").absolute().as_uri(), rank=0, world_size=1)
        try:
            yield
        finally:
            dist.destroy_process_group()


def process_groups() -> Any:
    with _group_of_one("cpu:gloo"):
        group = dist.new_group([0], backend="gloo", group_desc="ours")
        dist.all_reduce(total := torch.ones(2), group=group)
        return total, dist.get_backend(), dist.get_backend(group), group.group_desc, attempt(dist.new_group, [1])


def gathering() -> Any:
    tensors, objects = [torch.zeros(2), torch.zeros(2)], [None]
    with _group_of_one():
        dist.gather(torch.ones(2), tensors[:1])
        dist.gather(torch.full((2,), 2.0), tensors[1:], dst=0, async_op=True).wait()
        dist.gather_object({"step": 3}, objects, dst=0)
        return tensors, objects, attempt(dist.gather, torch.ones(2))


def refused_batch_of_operations() -> Any:
    return [attempt(dist.batch_isend_irecv, wrong) for wrong in ("text", [1])]


def gathering_by_group_rank() -> Any:
    tensors, objects = [torch.zeros(2)], [None]
    with _group_of_one():
        dist.gather(torch.ones(2), tensors, group_dst=0)
        dist.gather_object("text", objects, group_dst=0)
    return tensors, objects


def data_parallel_module() -> Any:
    torch.manual_seed(0)
    with _group_of_one():
        network = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        network(torch.ones(3, 2)).sum().backward()
        return [each.grad for each in network.parameters()]


def sharded_gradient_scaler() -> Any:
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    weight = torch.nn.Parameter(torch.ones(2))
    with _group_of_one():
        scaler = ShardedGradScaler(device="cpu", init_scale=4.0, growth_interval=1)
        scaler.scale(weight.sum()).backward()
        scaler.step(torch.optim.SGD([weight], lr=0.5))
        scaler.update()
    return weight, scaler.get_scale()
