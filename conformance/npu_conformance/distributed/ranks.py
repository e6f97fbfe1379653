"""`npu_ranks`: runs a function on one process for each card."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch.distributed as dist

from npu_conformance.check.checker import Checker
from npu_conformance.distributed.failures import RankState, failure_of
from npu_conformance.distributed.group import Group
from npu_conformance.distributed.launcher import Launcher
from npu_conformance.distributed.messages import Request, dumps
from npu_conformance.errors import OutsideLimits
from npu_conformance.targets import Target
from npu_reports.outcomes import Outcome

T = TypeVar("T")
_CHANGES_WITH_EACH_TEST = "PYTEST_CURRENT_TEST"
# Ranks meet on loopback, at ports that the system chooses. HCCL's own default is one range for the whole host.
_NETWORK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "HCCL_HOST_SOCKET_PORT_RANGE": "auto"}


class KeptGroup:
    """The one group of this process. It outlives a test, because starting ranks on real cards is slow."""

    def __init__(self, target: Target, folder: str | None = None) -> None:
        self._target, self._folder = target, folder
        self._launcher: Launcher | None = None
        self._group: Group | None = None

    def get(self, size: int, environment: dict[str, str]) -> Group:
        if self._group and not self._group.is_alive:
            self.kill()
        if self._launcher and self._launcher.environment != environment:
            self.close()
        if self._group and self._group.size != size:
            self._close_group()
        self._launcher = self._launcher or Launcher(environment)
        self._group = self._group or Group(self._target, size, self._launcher, self._folder)
        return self._group

    def close(self) -> None:
        self._close_group()
        if self._launcher:
            self._launcher.close()
        self._launcher = None

    def _close_group(self) -> None:
        if self._group:
            self._group.close()
        self._group = None

    def kill(self) -> None:
        if self._group:
            self._group.kill()
        self._group = None


@dataclass
class TimeLimit:
    """What one test may spend in its ranks. `paused` stops the test's own timer, which knows no rank's stack."""

    seconds: float  # 0 for no limit
    paused: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    spent: float = 0

    @property
    def left(self) -> float | None:
        return max(self.seconds - self.spent, 0) if self.seconds else None


@dataclass(frozen=True)
class Ranks:
    """`ranks(function, *args, **kwargs)` calls `function(rank, *args, **kwargs)` on each rank, and lists the results.

    It raises RankFailed if a rank raises, dies or hangs. All ranks are then ended, and the next call starts new ones.
    """

    size: int
    checker: Checker  # the test's target and backend, and its evidence
    seed: int
    _kept: KeptGroup
    _limit: TimeLimit
    _environment: Mapping[str, str] = field(default_factory=dict)

    def using(self, *, size: int | None = None, environment: Mapping[str, str] | None = None) -> Ranks:
        """Ranks on the first `size` cards only, or ranks that start with these further variables."""
        if size is not None and not (isinstance(size, int) and 1 <= size <= self.size):
            raise ValueError(f"size must be from 1 to {self.size}, the count in the test's npu_cards, not {size!r}")
        if not all(isinstance(text, str) for pair in (environment or {}).items() for text in pair):
            raise TypeError(f"the names and values in environment must be strings: {environment!r}")
        return dataclasses.replace(
            self, size=size or self.size, _environment={**self._environment, **(environment or {})}
        )

    def __call__(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        __tracebackhide__ = True
        return self.run(function, args, kwargs)

    def run(
        self, function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], *, may_refuse: bool = False
    ) -> list[T]:
        """With `may_refuse`, an error that every rank raises is known to come before any message, so the ranks stay."""
        __tracebackhide__ = True
        if not dist.is_available():
            raise OutsideLimits("this build of torch has no torch.distributed")
        request = self._request(function, args, kwargs)
        environment = {name: value for name, value in os.environ.items() if name != _CHANGES_WITH_EACH_TEST}
        with self._limit.paused():
            group = self._kept.get(self.size, {**_NETWORK, **environment, **self._environment})
            started, stays = time.monotonic(), False
            try:
                states = group.call(request, self._limit.left)
                stays = _can_stay(states, may_refuse)
            finally:
                self._limit.spent += time.monotonic() - started
                if not stays:
                    self._kept.kill()
        self._count_kernels(states)
        if failure := failure_of(states, self._limit.seconds):
            raise OutsideLimits(failure.summary) if failure.outcome is Outcome.SKIPPED else failure
        return [pickle.loads(state.reply.value) for state in states if state.reply]

    def _request(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        __tracebackhide__ = True
        if not callable(function):
            raise TypeError(f"npu_ranks takes a function first, not {type(function).__name__}")
        try:
            call = dumps((function, args, kwargs))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                f"npu_ranks cannot send this call to other processes: {error}. Define the function at the top level "
                "of a module, and pass what it needs as arguments that pickle accepts."
            ) from None
        name = getattr(function, "func", function).__module__  # functools.partial has `func`
        module = name, getattr(sys.modules.get(name), "__file__", None)
        return Request(call, module, list(sys.path), os.getcwd(), self.seed, self.checker.backend)

    def _count_kernels(self, states: list[RankState]) -> None:
        """The ranks compile the same program, so the first one speaks for all."""
        if (reply := states[0].reply) and reply.evidence.kernels is not None:
            self.checker.evidence.kernels = (self.checker.evidence.kernels or 0) + reply.evidence.kernels
            self.checker.evidence.fallback_kernels += reply.evidence.fallback_kernels


def _can_stay(states: list[RankState], may_refuse: bool) -> bool:
    if not all(state.reply and state.reply.reusable for state in states):
        return False
    errors = [state.error for state in states if state.error]
    return not errors or (may_refuse and len(errors) == len(states))
