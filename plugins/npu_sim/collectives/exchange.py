"""The one step of which each collective is made: every rank sends a tensor to every rank."""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from npu_sim.faults import collective_bugs

Parts = Sequence[Tensor | None]  # one for each rank; None for a rank that is sent nothing, or sends nothing

_FOLDS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("SUM", "AVG", "PREMUL_SUM"), torch.add),
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class Exchange:
    """One call of a collective on one rank. It is synchronous, and takes tensors of any layout."""

    def __init__(self, name: str, boxed_group: Any, root: int | None = None) -> None:
        self.gloo: Any = dist.ProcessGroup.unbox(boxed_group)._get_backend(torch.device("npu"))
        self.rank, self.size = self.gloo.rank(), self.gloo.size()
        self._name, self._root = name, root

    def to_all(self, tensor: Tensor | None) -> Parts:
        return [tensor] * self.size

    def only_root(self, tensor: Tensor) -> Parts:
        return [tensor if peer == self._root else None for peer in range(self.size)]

    def at_root(self, parts: Parts) -> Parts:
        return parts if self.rank == self._root else self.to_all(None)

    def move(self, sent: Parts, places: Parts) -> None:
        if collective_bugs.is_skipped(self._name):
            return
        for place, values in zip(places, self._swap(sent, places), strict=True):
            if place is not None:
                place.copy_(values.view(place.shape))
        collective_bugs.after(self._name, self.rank, sent, places)

    def reduce(self, sent: Parts, place: Tensor | None, boxed_op: Any) -> None:
        if collective_bugs.is_skipped(self._name):
            return
        op = dist.ReduceOp.RedOpType(boxed_op.op()).name
        factor = torch.ops.npu_sim.premul_factor(boxed_op).cpu() if op == "PREMUL_SUM" else None
        terms = self._swap(sent, self.to_all(place), op, factor)
        if place is not None:
            # From the last rank to the first. The emulator adds in the other order, and a test must allow for both.
            total = functools.reduce(_FOLDS[op], reversed(terms))
            place.copy_((total / self.size if op == "AVG" else total).view(place.shape))
        collective_bugs.after(self._name, self.rank, sent, [place])

    def _swap(self, sent: Parts, places: Parts, op: str = "", factor: Tensor | None = None) -> list[Tensor]:
        """What each rank has sent to this one, flat and on the host."""
        if not len(sent) == len(places) == self.size:
            raise ValueError(f"{self._name} needs one tensor for each of the {self.size} ranks")
        dtype = next(part.dtype for part in (*sent, *places) if part is not None)
        flat = [torch.empty(0, dtype=dtype, device="cpu") if part is None else part.cpu().flatten() for part in sent]
        if factor is not None:
            flat = [(part * factor).to(dtype) for part in flat]
        counts = [part.numel() * dtype.itemsize for part in flat]
        wanted = [0 if place is None else place.numel() * dtype.itemsize for place in places]
        self._require_agreement(f"{self._name}({dtype}, op={op or None}, root={self._root})", counts, wanted)
        received = torch.empty(sum(wanted), dtype=torch.uint8, device="cpu")
        self.gloo.alltoall_base(received, torch.cat(flat).view(torch.uint8), wanted, counts).wait()
        parts = received.view(dtype).split([count // dtype.itemsize for count in wanted])
        return collective_bugs.received(self._name, self.rank, list(parts))

    def _require_agreement(self, call: str, counts: list[int], wanted: list[int]) -> None:
        """gloo would abort the process, or deliver a part of a message in silence."""
        code = zlib.crc32(call.encode())
        ours = torch.tensor([[code, count] for count in counts], device="cpu")
        self.gloo.alltoall_base(theirs := torch.empty_like(ours), ours, [], []).wait()
        for peer, (their_code, count) in enumerate(theirs.tolist()):
            if their_code != code:
                raise RuntimeError(f"the ranks disagree: rank {self.rank} called {call}, and rank {peer} did not")
            if count != wanted[peer]:
                raise RuntimeError(
                    f"the ranks disagree: in {call}, rank {peer} sends {count} bytes to rank {self.rank}, "
                    f"which expects {wanted[peer]}"
                )
