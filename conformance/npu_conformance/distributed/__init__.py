"""Runs a function on one process for each card, and checks collectives against arithmetic on the CPU."""

from npu_conformance.distributed.calls import CALLS
from npu_conformance.distributed.checking import check_collective, check_refusable
from npu_conformance.distributed.collective import Collective
from npu_conformance.distributed.failures import RankFailed
from npu_conformance.distributed.rank import Rank
from npu_conformance.distributed.ranks import Ranks
from npu_conformance.torch_internals.distributed import functional_collectives

__all__ = [
    "CALLS",
    "Collective",
    "Rank",
    "RankFailed",
    "Ranks",
    "check_collective",
    "check_refusable",
    "functional_collectives",
]
