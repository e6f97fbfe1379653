"""What surrounds the collectives: barriers, Python objects, futures, gradients and several calls in flight."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn.functional as differentiable
from torch import Tensor

from npu_conformance import Target, features, require_same_values
from npu_conformance.distributed import Rank, Ranks, check_refusable
from npu_suites.helpers.distributed import cards, row  # noqa: F401
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.distributed, pytest.mark.usefixtures("cards")]


def require_on_each_rank(results: list[Tensor], expected: Callable[[int], Tensor]) -> None:
    __tracebackhide__ = True
    for index, result in enumerate(results):
        require_same_values(result, expected(index), f"on rank {index}")


def arrive_late(rank: Rank, folder: Path) -> list[str]:
    dist.barrier()  # the first call creates the communicator, which waits for every rank by itself
    if rank.index == rank.size - 1:
        time.sleep(0.3)
    (folder / str(rank.index)).touch()
    dist.barrier()
    return sorted(file.name for file in folder.iterdir())


def test_no_rank_leaves_a_barrier_before_all_have_entered(npu_ranks: Ranks, tmp_path: Path) -> None:
    everyone = sorted(map(str, range(npu_ranks.size)))
    assert npu_ranks(arrive_late, tmp_path) == [everyone] * npu_ranks.size


def thing(index: int) -> dict[str, Any]:
    """Each rank's has another length when it is pickled."""
    return {"rank": index, "text": "卡" * (200 * index)}


def exchange_objects(rank: Rank, call: str) -> list[Any]:
    last, got = rank.size - 1, [None] * rank.size
    every = [thing(index) for index in range(rank.size)] if rank.index == last else list(got)
    if call == "all_gather_object":
        dist.all_gather_object(got, thing(rank.index))
    elif call == "gather_object":
        dist.gather_object(thing(rank.index), got if rank.index == last else None, dst=last)
    elif call == "scatter_object_list":
        dist.scatter_object_list(got := [None], every, src=last)
    elif call == "broadcast_object_list":
        dist.broadcast_object_list(every, src=last)
        return every
    elif rank.index == last:
        dist.send_object_list(every, dst=0)
    elif rank.index == 0:
        dist.recv_object_list(got, src=last)
    return got


@pytest.mark.parametrize(
    "call", ["all_gather_object", "gather_object", "scatter_object_list", "broadcast_object_list", "send_object_list"]
)
def test_objects(npu_ranks: Ranks, call: str) -> None:
    size = npu_ranks.size
    every, nothing = [thing(index) for index in range(size)], [None] * size
    expected = {
        "gather_object": [*[nothing] * (size - 1), every],
        "scatter_object_list": [[each] for each in every],
        "send_object_list": [every, *[nothing] * (size - 1)],
    }
    assert npu_ranks(exchange_objects, call) == expected.get(call, [every] * size)


def sum_by_future(rank: Rank, dtype: torch.dtype) -> Tensor:
    work = dist.all_reduce(row(rank.index).to(dtype).to(rank.device), async_op=True)
    return work.get_future().then(lambda future: future.value()[0].clone()).wait()


@standard
@pytest.mark.npu_dtypes("float32", "int64", "uint8")
def test_a_future_holds_the_result(npu_ranks: Ranks, npu_dtype: torch.dtype) -> None:
    """DDP's hooks read their bucket from it."""
    total = sum(map(row, range(npu_ranks.size)), torch.zeros(()))
    require_on_each_rank(npu_ranks(sum_by_future, npu_dtype), lambda index: total.to(npu_dtype))


def sums_in_flight(rank: Rank, count: int) -> Tensor:
    other = dist.new_group()
    tensors = [(row(rank.index) * number).to(rank.device) for number in range(count)]
    works = [
        dist.all_reduce(each, group=(None, other)[number % 2], async_op=True) for number, each in enumerate(tensors)
    ]
    for work in reversed(works):
        work.wait()
    result = torch.stack([tensor.cpu() for tensor in tensors])
    dist.destroy_process_group(other)
    return result


@standard
def test_many_calls_in_flight_on_two_groups(npu_ranks: Ranks) -> None:
    total = sum(map(row, range(npu_ranks.size)), torch.zeros(()))
    require_on_each_rank(npu_ranks(sums_in_flight, 40), lambda index: torch.arange(40.0)[:, None] * total)


def within_one_tensor(rank: Rank, call: str) -> Tensor:
    whole = torch.cat([row(rank.index) * (part + 1) for part in range(rank.size)]).to(rank.device)
    own = whole.chunk(rank.size)[rank.index]
    if call == "all_gather_into_tensor":
        dist.all_gather_into_tensor(whole, own)
        return whole
    dist.reduce_scatter_tensor(own, whole)
    return own.clone()


@standard
@pytest.mark.parametrize("call", ["all_gather_into_tensor", "reduce_scatter_tensor"])
def test_a_rank_may_use_its_part_of_the_whole_tensor(npu_ranks: Ranks, call: str) -> None:
    """FSDP and Megatron gather and scatter in place like this."""
    ranks = range(npu_ranks.size)
    gathered, total = torch.cat([row(each) * (each + 1) for each in ranks]), sum(map(row, ranks), torch.zeros(()))
    results = npu_ranks(within_one_tensor, call)
    require_on_each_rank(results, lambda index: gathered if call.startswith("all_gather") else total * (index + 1))


def receive_from_anyone(rank: Rank) -> tuple[int, Tensor] | None:
    if rank.index == 1:
        dist.send(row(1).to(rank.device), 0)
    tensor = row(0).to(rank.device)
    return (dist.recv(tensor), tensor) if rank.index == 0 else None


@standard
def test_a_receive_from_any_rank(npu_target: Target, npu_ranks: Ranks) -> None:
    limit = None if npu_target.name == "sim" else "HCCL and NCCL receive only from a rank that is named"
    result = check_refusable(npu_ranks, limit, receive_from_anyone)[0]
    assert result and result[0] == 1
    require_same_values(result[1], row(1), "what rank 0 received")


# For each call: how a rank makes it, and the same as a function of all ranks' inputs, of the shape (ranks, ranks, n).
DIFFERENTIABLE: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, int], Tensor]]] = {
    "all_reduce": (differentiable.all_reduce, lambda every, index: every.sum(0)),
    "broadcast": (lambda x: differentiable.broadcast(x, 1), lambda every, index: every[1]),
    "all_gather": (lambda x: torch.stack(differentiable.all_gather(x)), lambda every, index: every),
    "all_gather_base": (
        lambda x: differentiable._all_gather_base(x.new_empty(len(x) ** 2, x.size(1)), x),
        lambda every, index: every.flatten(0, 1),
    ),
    "reduce_scatter": (
        lambda x: differentiable.reduce_scatter(torch.empty_like(x[0]), list(x.unbind())),
        lambda every, index: every.sum(0)[index],
    ),
    "all_to_all_single": (
        lambda x: differentiable.all_to_all_single(torch.empty_like(x), x),
        lambda every, index: every[:, index],
    ),
}


def loss(result: Tensor, index: int) -> Tensor:
    weights = torch.arange(1.0, result.numel() + 1).view(result.shape) + index
    return (result * weights.to(result.device)).sum()


def gradient_through(rank: Rank, call: str, every: Tensor) -> Tensor:
    x = every[rank.index].to(rank.device).requires_grad_()
    return torch.autograd.grad(loss(DIFFERENTIABLE[call][0](x), rank.index), x)[0]


@standard
@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_gradient_of_the_sum_of_all_losses(npu_target: Target, npu_ranks: Ranks, call: str) -> None:
    if call == "all_gather_base" and npu_target.device_type != "cuda":
        features.require(npu_target, features.PACKAGE)  # PyTorch has its gradient only for NCCL; torch_npu adds HCCL
    every = torch.randn(npu_ranks.size, npu_ranks.size, 3, requires_grad=True)
    losses = [loss(DIFFERENTIABLE[call][1](every, index), index) for index in range(npu_ranks.size)]
    (expected,) = torch.autograd.grad(losses, every)
    require_on_each_rank(npu_ranks(gradient_through, call, every.detach()), lambda index: expected[index])
