"""Each collective and point-to-point call of torch.distributed, with the result that PyTorch documents for it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from npu_conformance.distributed.collective import Expected
from npu_conformance.distributed.participant import Participant

_Run = Callable[[Participant], None]


@dataclass(frozen=True)
class Call:
    run: _Run
    reduces: bool = False  # it takes a reduce operation
    in_place: bool = False  # it has no input beside its output
    needs_rows: bool = False  # it takes no 0-d tensor
    names_a_rank: bool = False
    point_to_point: bool = False
    of_torch_npu: bool = False  # a function of torch_npu.distributed, with the name of the call


CALLS: dict[str, Call] = {}


def _call(**traits: bool) -> Callable[[_Run], None]:
    return lambda run: CALLS.update({run.__name__: Call(run, **traits)})


def _uneven(sender: int, receiver: int) -> int:
    """From 0 to 2, and different in the two directions."""
    return (2 * sender + receiver + 1) % 3


@_call(reduces=True, in_place=True)
def all_reduce(me: Participant) -> None:
    me.call(dist.all_reduce, me.in_place(me.values(me.rank), me.reduced()), me.op())


@_call(reduces=True, in_place=True)
def all_reduce_coalesced(me: Participant) -> None:
    tensors = [me.in_place(me.values(me.rank, part, part + 1), me.reduced(part, part + 1)) for part in range(3)]
    with me.coalescing():
        for tensor in tensors:
            dist.all_reduce(tensor, me.op(), me.group)


@_call(reduces=True, in_place=True, names_a_rank=True)
def reduce(me: Participant) -> None:
    tensor = me.in_place(me.values(me.rank), me.reduced() if me.rank == me.root else None)
    me.call(dist.reduce, tensor, op=me.op(), **me.peer("dst", me.root))


@_call(reduces=True)
def reduce_scatter(me: Participant) -> None:
    inputs = [me.input(me.values(me.rank, peer)) for peer in me.ranks]
    me.call(dist.reduce_scatter, me.output(me.reduced(me.rank)), inputs, me.op())


@_call(reduces=True, needs_rows=True)
def reduce_scatter_uneven(me: Participant) -> None:
    inputs = [me.input(me.values(me.rank, peer, peer + 1)) for peer in me.ranks]
    me.call(dist.reduce_scatter, me.output(me.reduced(me.rank, me.rank + 1)), inputs, me.op())


def _to_scatter(me: Participant, number: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    first = number * me.size
    whole = torch.cat([me.values(me.rank, first + peer, number + 1) for peer in me.ranks])
    return me.output(me.reduced(first + me.rank, number + 1)), me.input(whole)


@_call(reduces=True, needs_rows=True)
def reduce_scatter_tensor(me: Participant) -> None:
    me.call(dist.reduce_scatter_tensor, *_to_scatter(me), me.op())


@_call(reduces=True, needs_rows=True)
def reduce_scatter_tensor_coalesced(me: Participant) -> None:
    pairs = [_to_scatter(me, number) for number in range(2)]
    with me.coalescing():
        for output, whole in pairs:
            dist.reduce_scatter_tensor(output, whole, me.op(), me.group)


@_call(in_place=True, names_a_rank=True)
def broadcast(me: Participant) -> None:
    me.call(dist.broadcast, me.in_place(me.values(me.rank), Expected(me.values(me.root))), **me.peer("src", me.root))


def _all_gather(me: Participant, times: Callable[[int], int]) -> None:
    every = [me.values(rank, 0, times(rank)) for rank in me.ranks]
    me.call(dist.all_gather, list(map(me.output, every)), me.input(every[me.rank]))


@_call()
def all_gather(me: Participant) -> None:
    _all_gather(me, lambda rank: 1)


@_call(needs_rows=True)
def all_gather_uneven(me: Participant) -> None:
    _all_gather(me, lambda rank: rank + 1)


@_call(needs_rows=True)
def all_gather_one_empty(me: Participant) -> None:
    _all_gather(me, lambda rank: rank)


def _to_gather(me: Participant, number: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    every = [me.values(rank, number, number + 1) for rank in me.ranks]
    return me.output(torch.cat(every)), me.input(every[me.rank])


@_call(needs_rows=True)
def all_gather_into_tensor(me: Participant) -> None:
    me.call(dist.all_gather_into_tensor, *_to_gather(me))


@_call(needs_rows=True)
def all_gather_into_tensor_coalesced(me: Participant) -> None:
    pairs = [_to_gather(me, number) for number in range(2)]
    with me.coalescing():
        for whole, tensor in pairs:
            dist.all_gather_into_tensor(whole, tensor, me.group)


@_call(names_a_rank=True)
def gather(me: Participant) -> None:
    outputs = [me.output(me.values(rank)) for rank in me.ranks] if me.rank == me.root else None
    me.call(dist.gather, me.input(me.values(me.rank)), outputs, **me.peer("dst", me.root))


@_call(names_a_rank=True)
def scatter(me: Participant) -> None:
    inputs = [me.input(me.values(me.root, peer)) for peer in me.ranks] if me.rank == me.root else None
    me.call(dist.scatter, me.output(me.values(me.root, me.rank)), inputs, **me.peer("src", me.root))


def _to_swap(me: Participant, times: Callable[[int, int], int]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    received = [me.values(peer, me.rank, times(peer, me.rank)) for peer in me.ranks]
    return received, [me.values(me.rank, peer, times(me.rank, peer)) for peer in me.ranks]


@_call()
def all_to_all(me: Participant) -> None:
    received, sent = _to_swap(me, lambda sender, receiver: 1)
    me.call(dist.all_to_all, list(map(me.output, received)), list(map(me.input, sent)))


@_call(needs_rows=True)
def all_to_all_uneven(me: Participant) -> None:
    received, sent = _to_swap(me, _uneven)
    me.call(dist.all_to_all, list(map(me.output, received)), list(map(me.input, sent)))


@_call(needs_rows=True)
def all_to_all_single(me: Participant) -> None:
    received, sent = _to_swap(me, lambda sender, receiver: 1)
    me.call(dist.all_to_all_single, me.output(torch.cat(received)), me.input(torch.cat(sent)))


@_call(needs_rows=True)
def all_to_all_single_uneven(me: Participant) -> None:
    received, sent = _to_swap(me, _uneven)
    splits = [list(map(len, parts)) for parts in (received, sent)]
    me.call(dist.all_to_all_single, me.output(torch.cat(received)), me.input(torch.cat(sent)), *splits)


def own_function(name: str) -> Any:
    """None if torch_npu is not loaded, or if this release lacks it."""
    return getattr(sys.modules.get("torch_npu.distributed"), name, None)


@_call(reduces=True, needs_rows=True, of_torch_npu=True)
def reduce_scatter_tensor_uneven(me: Participant) -> None:
    parts = [me.values(me.rank, peer, peer + 1) for peer in me.ranks]
    output, whole = me.output(me.reduced(me.rank, me.rank + 1)), me.input(torch.cat(parts))
    me.call(own_function("reduce_scatter_tensor_uneven"), output, whole, list(map(len, parts)), me.op())


@_call(needs_rows=True, of_torch_npu=True)
def all_gather_into_tensor_uneven(me: Participant) -> None:
    every = [me.values(rank, 0, rank + 1) for rank in me.ranks]
    whole, tensor = me.output(torch.cat(every)), me.input(every[me.rank])
    me.call(own_function("all_gather_into_tensor_uneven"), whole, tensor, list(map(len, every)))


@_call(needs_rows=True, of_torch_npu=True)
def all_to_all_vc(me: Participant) -> None:
    received, sent = _to_swap(me, _uneven)
    unit = me.values(me.rank).numel()
    counts = [[unit * _uneven(sender, receiver) for receiver in me.ranks] for sender in me.ranks]
    me.call(own_function("all_to_all_vc"), me.output(torch.cat(received)), me.input(torch.cat(sent)), counts)


def _pass_round(me: Participant, send: Callable[..., object], receive: Callable[..., object]) -> list[object]:
    """Two messages to the next rank, which must arrive in order. Rank 0 sends first, so nobody waits in a circle."""
    steps = [
        *((receive, me.output(me.values(me.rank - 1, part)), me.peer("src", me.rank - 1)) for part in range(2)),
        *((send, me.input(me.values(me.rank, part)), me.peer("dst", me.rank + 1)) for part in range(2)),
    ]
    ordered = steps if me.rank else steps[2:] + steps[:2]
    return [function(tensor, group=me.group, **peer) for function, tensor, peer in ordered]


@_call(names_a_rank=True, point_to_point=True)
def send_recv(me: Participant) -> None:
    _pass_round(me, dist.send, dist.recv)


@_call(names_a_rank=True, point_to_point=True)
def isend_irecv(me: Participant) -> None:
    for work in _pass_round(me, dist.isend, dist.irecv):
        work.wait()  # type: ignore[attr-defined]


@_call(names_a_rank=True, point_to_point=True)
def batch_isend_irecv(me: Participant) -> None:
    """Every rank lists its receives first, which only a batch allows."""
    others = [peer for peer in me.ranks if peer != me.rank]
    steps = [
        *((dist.irecv, me.output(me.values(peer, me.rank)), peer) for peer in others),
        *((dist.isend, me.input(me.values(me.rank, peer)), peer) for peer in others),
    ]
    batch = [dist.P2POp(step, tensor, group=me.group, **me.peer("peer", peer)) for step, tensor, peer in steps]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
