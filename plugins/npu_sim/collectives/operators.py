"""The kernels of PyTorch's `c10d` operators for the simulated device. Their parameters follow the schemas."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from npu_sim.collectives.exchange import Exchange
from npu_sim.faults import collective_bugs

Tensors = list[Tensor]
KERNELS: dict[str, Callable[..., Any]] = {}


def _kernel(*names: str) -> Callable[[Callable[..., Any]], None]:
    """The function gets the arguments up to `async_op`, and writes to the tensors of the first one."""

    def register(function: Callable[..., Any]) -> None:
        for name in names:
            if not hasattr(torch.ops.c10d, name):  # PyTorch may drop a deprecated one
                continue
            KERNELS[name] = _with_work(function, len(getattr(torch.ops.c10d, name).default._schema.returns) > 1)

    return register


def _with_work(function: Callable[..., Any], returns_outputs: bool) -> Callable[..., Any]:
    def kernel(*arguments: Any) -> Any:
        with torch.no_grad():
            function(*arguments[: function.__code__.co_argcount])
        future: torch.futures.Future[Tensors] = torch.futures.Future()
        future.set_result(torch.utils._pytree.tree_leaves(arguments[0]))  # DDP reads its bucket from here
        work = torch._C._distributed_c10d._create_work_from_future(future).boxed()  # type: ignore[attr-defined]
        return (arguments[0], work) if returns_outputs else work

    return kernel


def _listed(tensors: Tensor | Tensors) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _chunks(whole: Tensor, count: int, rows: Sequence[int] = ()) -> Sequence[Tensor]:
    """Views of its rows. A tensor whose rows do not divide evenly is taken as flat."""
    if rows:
        return whole.split(list(rows))
    if whole.numel() % count:
        raise ValueError(f"{whole.numel()} elements cannot be divided among {count} ranks")
    return (whole if whole.dim() and len(whole) % count == 0 else whole.view(-1)).tensor_split(count)


@_kernel("allreduce_", "allreduce_coalesced_")
def _all_reduce(tensors: Tensors, group: Any, op: Any) -> None:
    call = Exchange("all_reduce", group)
    for tensor in tensors:
        call.reduce(call.to_all(tensor), tensor, op)


@_kernel("reduce_")
def _reduce(tensors: Tensors, group: Any, op: Any, root: int) -> None:
    call = Exchange("reduce", group, root)
    call.reduce(call.only_root(tensors[0]), tensors[0] if call.rank == root else None, op)


@_kernel("reduce_scatter_")
def _reduce_scatter(outputs: Tensors, inputs: list[Tensors], group: Any, op: Any) -> None:
    Exchange("reduce_scatter", group).reduce(inputs[0], outputs[0], op)


@_kernel("_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_")
def _reduce_scatter_tensor(outputs: Tensor | Tensors, inputs: Tensor | Tensors, group: Any, op: Any) -> None:
    call = Exchange("reduce_scatter", group)
    for output, whole in zip(_listed(outputs), _listed(inputs), strict=True):
        call.reduce(_chunks(whole, call.size), output, op)


@_kernel("broadcast_")
def _broadcast(tensors: Tensors, group: Any, root: int) -> None:
    call = Exchange("broadcast", group, root)
    call.move(call.at_root(call.to_all(tensors[0])), call.only_root(tensors[0]))


@_kernel("allgather_")
def _all_gather(outputs: list[Tensors], inputs: Tensors, group: Any) -> None:
    call = Exchange("all_gather", group)
    call.move(call.to_all(inputs[0]), outputs[0])


@_kernel("allgather_coalesced_")
def _all_gather_lists(outputs: list[Tensors], inputs: Tensors, group: Any) -> None:
    call = Exchange("all_gather", group)
    for position, tensor in enumerate(inputs):
        call.move(call.to_all(tensor), [of_rank[position] for of_rank in outputs])


@_kernel("_allgather_base_", "allgather_into_tensor_coalesced_")
def _all_gather_into_tensor(outputs: Tensor | Tensors, inputs: Tensor | Tensors, group: Any) -> None:
    call = Exchange("all_gather", group)
    for whole, tensor in zip(_listed(outputs), _listed(inputs), strict=True):
        call.move(call.to_all(tensor), _chunks(whole, call.size))


@_kernel("gather_")
def _gather(outputs: list[Tensors], inputs: Tensors, group: Any, root: int) -> None:
    call = Exchange("gather", group, root)
    call.move(call.only_root(inputs[0]), call.at_root(outputs[0] if outputs else []))


@_kernel("scatter_")
def _scatter(outputs: Tensors, inputs: list[Tensors], group: Any, root: int) -> None:
    call = Exchange("scatter", group, root)
    call.move(call.at_root(inputs[0] if inputs else []), call.only_root(outputs[0]))


@_kernel("alltoall_")
def _all_to_all(outputs: Tensors, inputs: Tensors, group: Any) -> None:
    Exchange("all_to_all", group).move(inputs, outputs)


@_kernel("alltoall_base_")
def _all_to_all_single(output: Tensor, whole: Tensor, group: Any, received: list[int], sent: list[int]) -> None:
    call = Exchange("all_to_all", group)
    call.move(_chunks(whole, call.size, sent), _chunks(output, call.size, received))


@_kernel("barrier")
def _barrier(tensor: Tensor, group: Any) -> None:
    call = Exchange("barrier", group)
    call.move(call.to_all(tensor[:0]), call.to_all(tensor[:0]))


def _send(tensors: Tensors, group: Any, peer: int, tag: int) -> Any:
    call = Exchange("send", group)
    return call.gloo.send(collective_bugs.received("send", call.rank, [tensors[0].contiguous()]), peer, tag).boxed()


# Receiving is left to PyTorch's own kernel. It calls gloo, which writes straight into the card's memory.
KERNELS["send"] = _send
