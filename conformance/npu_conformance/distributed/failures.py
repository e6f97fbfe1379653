"""Turns what became of each rank into one failure, which names the rank that caused it."""

import os
import re
from dataclasses import dataclass

from npu_conformance.distributed.messages import Raised, Reply
from npu_conformance.errors import CheckFailed
from npu_conformance.utils.child_process import how_it_ended
from npu_reports.outcomes import Outcome

_OUTPUT_SHOWN = 2000
_HARNESS_FRAME = re.compile(r'File ".*/(multiprocessing/\w+|distributed/rank)\.py"|File "<string>"|^Extension modules')
_FRAME = re.compile(r'File "(.*)", line (\d+) in (\S+)')


class RankFailed(CheckFailed):
    """A rank raised, died or hung. Its own stack comes first in the details, and those of the others follow."""

    is_refusal = False  # the first error is of a type with which a library rejects a call


@dataclass
class RankState:
    """One rank at the end of a call. With neither a reply nor a status, it was still running."""

    index: int
    reply: Reply | None = None
    status: int | None = None  # of its process; negative for a signal
    stack: str = ""  # as faulthandler wrote it
    output: str = ""

    @property
    def error(self) -> Raised | None:
        return self.reply.error if self.reply else None

    @property
    def has_failed(self) -> bool:
        return self.status is not None or self.error is not None


def failure_of(states: list[RankState], seconds: float | None, when: str = "") -> RankFailed | None:
    """A death comes first and then the earliest error, because each makes the other ranks raise or wait."""
    dead = [state for state in states if state.status is not None]
    errors = [(state.error, state) for state in states if state.error]
    errors.sort(key=lambda each: (each[0].outcome is Outcome.SKIPPED, each[0].time))
    running = [state for state in states if state.reply is None]
    if dead:
        first, outcome, summary = dead[0], Outcome.CRASH, f"rank {dead[0].index} {_what_happened(dead[0])}"
    elif errors:
        error, first = errors[0]
        outcome = error.outcome
        summary = error.summary if outcome is Outcome.SKIPPED else f"rank {first.index} {error.summary}"
    elif running:
        first, outcome = running[0], Outcome.TIMEOUT
        places = "; ".join(f"rank {state.index} {_what_happened(state)}" for state in running)
        summary = f"no result after {seconds:g} seconds: {places}"
    else:
        return None
    details = [line for state in sorted(states, key=lambda state: state is not first) for line in _section(state)]
    failure = RankFailed(outcome, when + summary, details)
    failure.is_refusal = bool(first.error and first.error.is_refusal and not when)
    return failure


def _what_happened(state: RankState) -> str:
    if state.reply:
        return state.error.summary if state.error else "returned"
    if state.status is None:
        frame = _FRAME.search(_stack(state))
        return f"was in {frame[3]} ({os.path.basename(frame[1])}:{frame[2]})" if frame else "was still running"
    return how_it_ended(state.status)


def _stack(state: RankState) -> str:
    """faulthandler lists every thread, with the main one last."""
    threads = [block for block in state.stack.split("\n\n") if _FRAME.search(block)]
    lines = threads[-1].splitlines() if threads else []
    return "\n".join(line for line in lines if not _HARNESS_FRAME.search(line))


def _section(state: RankState) -> list[str]:
    lines = (state.error.stack if state.error else _stack(state)).splitlines()
    if state.status is not None and state.output.strip():
        lines += ["End of its output:", *state.output[-_OUTPUT_SHOWN:].strip().splitlines()]
    return [f"rank {state.index} {_what_happened(state)}", *(f"  {line}" for line in lines)]
