"""Functional collectives give the same values compiled as in eager mode, and as arithmetic on the CPU."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist
from torch import Tensor

from npu_conformance import CheckFailed, Outcome, require_same_values
from npu_conformance.distributed import Rank, Ranks, functional_collectives
from npu_suites.helpers.distributed import cards  # noqa: F401
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.distributed, pytest.mark.usefixtures("cards")]
functional = functional_collectives()


class Step(NamedTuple):
    on_rank: Callable[[Tensor, dist.ProcessGroup], Tensor]
    in_one_process: Callable[[Tensor, int], Tensor]  # from the stacked inputs of all ranks, for one rank


def in_place(x: Tensor, group: dist.ProcessGroup) -> Tensor:
    """Dynamo rewrites this call into a functional one. The values from before it must survive."""
    total = x.clone()
    dist.all_reduce(total, group=group)
    return total - x


def overlapped(x: Tensor, group: dist.ProcessGroup) -> Tensor:
    """Two collectives are in flight, and their input is read again, so no buffer may be reused early."""
    total, largest = functional.all_reduce(x, "sum", group), functional.all_reduce(x, "max", group)
    return x * 3 + largest - total


def chained(x: Tensor, group: dist.ProcessGroup) -> Tensor:
    return functional.all_gather_tensor(functional.reduce_scatter_tensor(x, "sum", 0, group) * 2, 0, group)


def part(whole: Tensor, every: Tensor, index: int, axis: int = 0) -> Tensor:
    return whole.chunk(len(every), axis)[index]


STEPS = {
    "all_reduce": Step(lambda x, group: functional.all_reduce(x, "sum", group), lambda every, i: every.sum(0)),
    "all_reduce_avg": Step(lambda x, group: functional.all_reduce(x, "avg", group), lambda every, i: every.mean(0)),
    "all_reduce_transposed": Step(
        lambda x, group: functional.all_reduce(x.t(), "min", group), lambda every, i: every.amin(0).t()
    ),
    "all_reduce_coalesced": Step(
        lambda x, group: torch.cat(functional.all_reduce_coalesced([x, x[1:] * 3], "sum", group)),
        lambda every, i: torch.cat([every, every[:, 1:] * 3], 1).sum(0),
    ),
    "all_reduce_in_place": Step(in_place, lambda every, i: every.sum(0) - every[i]),
    "all_gather": Step(
        lambda x, group: functional.all_gather_tensor(x, 0, group), lambda every, i: every.flatten(0, 1)
    ),
    "all_gather_columns": Step(
        lambda x, group: functional.all_gather_tensor(x, 1, group), lambda every, i: torch.cat(list(every), 1)
    ),
    "all_gather_transposed": Step(
        lambda x, group: functional.all_gather_tensor(x.t(), 0, group), lambda every, i: every.mT.flatten(0, 1)
    ),
    "all_gather_coalesced": Step(
        lambda x, group: torch.cat(functional.all_gather_into_tensor_coalesced([x, x[1:] * 3], group)),
        lambda every, i: torch.cat([*every, *every[:, 1:] * 3]),
    ),
    "reduce_scatter": Step(
        lambda x, group: functional.reduce_scatter_tensor(x, "sum", 0, group),
        lambda every, i: part(every.sum(0), every, i),
    ),
    "reduce_scatter_columns": Step(
        lambda x, group: functional.reduce_scatter_tensor(x, "avg", 1, group),
        lambda every, i: part(every.mean(0), every, i, 1),
    ),
    "reduce_scatter_coalesced": Step(
        lambda x, group: torch.cat(functional.reduce_scatter_tensor_coalesced([x, x * 3], "sum", [0, 0], group)),
        lambda every, i: torch.cat([part(every.sum(0) * factor, every, i) for factor in (1, 3)]),
    ),
    "all_to_all": Step(
        lambda x, group: functional.all_to_all_single(x, None, None, group),
        lambda every, i: part(every, every, i, 1).flatten(0, 1),
    ),
    "broadcast": Step(lambda x, group: functional.broadcast(x, 1, group), lambda every, i: every[1]),
    "overlapped": Step(overlapped, lambda every, i: every[i] * 3 + every.amax(0) - every.sum(0)),
    "chained": Step(chained, lambda every, i: every.sum(0) * 2),
}


def inputs(ranks: int) -> Tensor:
    """Whole multiples of the number of ranks, so that sums and means are exact in any order."""
    return torch.randint(1, 100, (ranks, 2 * ranks, 3 * ranks)).float() * ranks


def run_step(rank: Rank, name: str, calls: list[Tensor], compiled: bool) -> list[tuple[Tensor, Tensor]]:
    step, group = STEPS[name].on_rank, dist.group.WORLD
    assert group is not None

    def between_kernels(x: Tensor) -> Tensor:
        return step(x * 2, group) + 1

    function = rank.compile(between_kernels, fullgraph=True) if compiled else between_kernels
    given = [every[rank.index].to(rank.device, copy=True) for every in calls]
    return [(function(x), x) for x in given]


def check_step(ranks: Ranks, name: str, calls: list[Tensor], compiled: bool) -> None:
    __tracebackhide__ = True
    for index, results in enumerate(ranks(run_step, name, calls, compiled)):
        for every, (result, given) in zip(calls, results, strict=True):
            try:
                require_same_values(result, STEPS[name].in_one_process(every * 2, index) + 1, f"on rank {index}")
                require_same_values(given, every[index], f"the input of rank {index}")
            except CheckFailed as failure:
                if not compiled:
                    raise
                summary = f"compiled, and not in eager mode, {failure.summary}"
                raise CheckFailed(Outcome.WRONG_COMPILED, summary, failure.details) from None


@pytest.mark.parametrize("name", STEPS)
def test_eager(npu_ranks: Ranks, name: str) -> None:
    check_step(npu_ranks, name, [inputs(npu_ranks.size)], compiled=False)


@standard
@pytest.mark.parametrize("name", STEPS)
def test_compiled(npu_ranks: Ranks, name: str, npu_backend: str) -> None:
    """The second call has new values, and must leave the first one's result alone."""
    if npu_ranks.checker.backend is None:
        pytest.skip("--npu-backend=none runs eager checks only")
    calls = [inputs(npu_ranks.size) for _ in range(2)]
    check_step(npu_ranks, name, calls, compiled=False)
    check_step(npu_ranks, name, calls, compiled=True)
