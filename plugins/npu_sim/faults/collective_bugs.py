"""Faults in one collective. All but `skipped-call` strike on one rank, so a check that reads only rank 0 misses them.

The catalogue is read by processes that must not import torch, so this file does not import it.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npu_sim.faults.effects import make_wrong

if TYPE_CHECKING:
    from torch import Tensor

CALLS = (
    *("all_reduce", "reduce", "reduce_scatter", "broadcast", "all_gather", "gather", "scatter", "all_to_all"),
    *("send", "barrier"),
)
_FAULTY_RANK = 1
Fire = Callable[[], None]


@dataclass(frozen=True)
class Bug:
    """What it does to the parts that a rank has received, and to that rank's tensors at the end."""

    received: Callable[[Fire, list[Tensor]], list[Tensor]] = lambda fire, parts: parts
    after: Callable[[Fire, list[Tensor], list[Tensor]], None] = lambda fire, inputs, outputs: None
    skips: bool = False

    def __call__(self, call: str, fire: Fire) -> Callable[[], None]:
        """Plants it, and returns what takes it out again."""
        _planted.append(entry := (call, self, fire))
        return lambda: _planted.remove(entry)


_planted: list[tuple[str, Bug, Fire]] = []


def _acting(call: str, rank: int) -> Iterator[tuple[Bug, Fire]]:
    return ((bug, fire) for name, bug, fire in _planted if name == call and rank == _FAULTY_RANK)


def received(call: str, rank: int, parts: list[Tensor]) -> list[Tensor]:
    for bug, fire in _acting(call, rank):
        parts = bug.received(fire, parts)
    return parts


def after(call: str, rank: int, sent: Sequence[Tensor | None], places: Sequence[Tensor | None]) -> None:
    for bug, fire in _acting(call, rank):
        inputs, outputs = ([each for each in side if each is not None and each.numel()] for side in (sent, places))
        bug.after(fire, inputs, outputs)


def is_skipped(call: str) -> bool:
    skipping = [fire for bug, fire in _acting(call, _FAULTY_RANK) if bug.skips]
    for fire in skipping:
        fire()
    return bool(skipping)


def _wrong_rank(fire: Fire, parts: list[Tensor]) -> list[Tensor]:
    if len(parts) < 2 or not 0 < parts[0].numel() == parts[1].numel():
        return parts
    fire()
    return [parts[1], *parts[1:]]


def _dropped_chunk(fire: Fire, parts: list[Tensor]) -> list[Tensor]:
    parts = [part.clone() for part in parts]
    for part in [part.view(-1) for part in parts if part.numel()][-1:]:
        fire()
        part[len(part) * 3 // 4 :] = 0
    return parts


def _half_precision(fire: Fire, parts: list[Tensor]) -> list[Tensor]:
    if not parts[0].is_floating_point() or parts[0].element_size() <= 2:
        return parts
    fire()
    return [part.half().to(part.dtype) for part in parts]


def _dead_rank(fire: Fire, parts: list[Tensor]) -> list[Tensor]:
    fire()
    ctypes.string_at(0)
    return parts


def _hung_rank(fire: Fire, parts: list[Tensor]) -> list[Tensor]:
    fire()
    threading.Event().wait()
    return parts


def _spoiled_input(fire: Fire, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    for tensor in [each for each in inputs if not any(each is output for output in outputs)][:1]:
        fire()
        make_wrong(tensor)


def _overrun(fire: Fire, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    for tensor in outputs[-1:]:
        end = int(tensor.storage_offset()) + tensor.numel()
        if tensor.is_contiguous() and end * tensor.element_size() < tensor.untyped_storage().nbytes():
            fire()
            make_wrong(tensor.as_strided((1,), (1,), end))


# The name, the description, the bug, and the call that it is in by default.
BUGS = (
    ("wrong-rank", "rank 1 takes its own data for that of rank 0", Bug(_wrong_rank), "all_gather"),
    ("dropped-chunk", "on rank 1, the last quarter of a message is 0", Bug(_dropped_chunk), "all_reduce"),
    ("half-messages", "on rank 1, wide floats pass through float16", Bug(_half_precision), "reduce"),
    ("spoiled-input", "a right result, but rank 1's input is overwritten", Bug(after=_spoiled_input), "reduce_scatter"),
    ("overrun", "rank 1 also writes the element after its output", Bug(after=_overrun), "scatter"),
    ("dead-rank", "a segmentation fault on rank 1", Bug(_dead_rank), "broadcast"),
    ("hung-rank", "rank 1 never returns", Bug(_hung_rank), "all_to_all"),
    ("skipped-call", "the call returns at once on every rank", Bug(skips=True), "barrier"),
)
