"""Runs a collective on every rank, and compares each rank's tensors with arithmetic on the CPU."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from npu_conformance.distributed.buffers import LAYOUTS
from npu_conformance.distributed.calls import CALLS, own_function
from npu_conformance.distributed.collective import OPS, Collective
from npu_conformance.distributed.failures import RankFailed
from npu_conformance.distributed.limits import limit_of
from npu_conformance.distributed.participant import Participant
from npu_conformance.distributed.rank import Rank
from npu_conformance.distributed.ranks import Ranks
from npu_conformance.errors import CheckFailed, OutsideLimits, unknown_choice
from npu_conformance.targets.ascend import formats
from npu_reports.outcomes import Outcome

T = TypeVar("T")


def check_collective(ranks: Ranks, collective: Collective) -> None:
    """Outputs must be right on every rank, and inputs and the memory around each tensor must stay as they were."""
    __tracebackhide__ = True
    _validate(collective)
    if CALLS[collective.call].of_torch_npu and not own_function(collective.call):
        raise OutsideLimits(f"needs a torch_npu that has {collective.call}")
    if _is_private(collective) and (reason := formats.limit()):
        raise OutsideLimits(reason)
    limit = limit_of(collective, ranks.checker.target)
    # An error in a batch leaves torch_npu's group in the middle of it, and a subgroup would stay open.
    recovers = not (CALLS[collective.call].point_to_point or collective.groups)
    found = check_refusable(ranks, limit, _take_part, collective, ranks.seed, recovers=recovers)
    if lines := [f"on rank {index}, {problem}" for index, problems in enumerate(found) for problem in problems]:
        raise CheckFailed(Outcome.WRONG_EAGER, f"{collective.call}: {lines[0]}", [*lines[1:], repr(collective)])


def check_refusable(
    ranks: Ranks, limit: str | None, function: Callable[..., T], *args: Any, recovers: bool = False
) -> list[T]:
    """As `ranks(function, *args)`, but under a declared `limit` an error of the library skips the test.

    `recovers` says that the ranks can go on after all of them have refused the call.
    """
    __tracebackhide__ = True
    try:
        return ranks.run(function, args, {}, may_refuse=bool(limit) and recovers)
    except RankFailed as failure:
        if limit and failure.is_refusal:
            ranks.checker.evidence.note(failure.summary)
            raise OutsideLimits(f"refused, as documented: {limit}") from None
        raise


def _validate(collective: Collective) -> None:
    layouts = [*LAYOUTS, *formats.FORMATS]
    choices = [("call", collective.call, list(CALLS)), ("reduce operation", collective.op, list(OPS))]
    for what, value, valid in [
        *choices,
        ("layout", collective.inputs, layouts),
        ("layout", collective.outputs, layouts),
    ]:
        if value not in valid:
            raise ValueError(unknown_choice(what, value, valid))
    if collective.op != "SUM" and not CALLS[collective.call].reduces:
        raise ValueError(f"{collective.call} takes no reduce operation, but got {collective.op}")
    if collective.inputs not in ("contiguous", collective.outputs) and CALLS[collective.call].in_place:
        raise ValueError(f"{collective.call} works in place, so give the layout of its tensor as `outputs`")


def _is_private(collective: Collective) -> bool:
    return collective.inputs in formats.FORMATS or collective.outputs in formats.FORMATS


def _take_part(rank: Rank, collective: Collective, seed: int) -> list[str]:
    groups = {members: dist.new_group(list(members)) for members in collective.groups}  # every rank makes every group
    problems = []
    for group in [group for members, group in groups.items() if rank.index in members] if groups else [None]:
        with formats.allowed() if _is_private(collective) else contextlib.nullcontext(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # the older names of some calls, which every release has
            participant = Participant(collective, rank.device, group, seed)
            CALLS[collective.call].run(participant)
            problems += participant.problems()
        if group:
            dist.destroy_process_group(group)
    return problems
