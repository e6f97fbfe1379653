"""Searches a Hypothesis strategy for an example that breaks a check. One seed always gives the same examples."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky
from hypothesis.strategies import SearchStrategy

from npu_conformance.errors import CheckFailed, NotEmulated, first_line
from npu_conformance.targets import Target
from npu_reports.outcomes import Outcome
from npu_reports.verdict import SEVERITY

T = TypeVar("T")


@dataclass
class _Failure(Generic[T]):
    example: T
    outcome: Outcome
    error: Exception


@dataclass(frozen=True)
class Search:
    target: Target
    seed: int
    examples: int
    shrinks: bool = True

    def for_all(self, strategy: SearchStrategy[T], check: Callable[[T], object], always: Sequence[T] = ()) -> None:
        """Raise CheckFailed with the simplest example that fails. `always` are tried too, whatever the seed."""
        __tracebackhide__ = True
        failures: list[_Failure[T]] = []
        for example in [*always, *self.draw(strategy)]:
            if failure := self._attempt(check, example):
                failures.append(failure)
                if failure.outcome is Outcome.DEVICE_LOST:
                    break
        if not failures:
            return
        worst = max(failures, key=lambda failure: SEVERITY[failure.outcome])
        if self.shrinks and worst.outcome is not Outcome.DEVICE_LOST:
            worst = self._shrunk(strategy, check, worst)
        error, ours = worst.error, isinstance(worst.error, CheckFailed)
        summary = error.summary if isinstance(error, CheckFailed) else first_line(error)
        details = [line.strip() for line in str(error).splitlines()[1:]] if ours else []
        details += [
            f"example: {worst.example!r}",
            f"{len(failures)} examples failed. The same --npu-seed replays them.",
        ]
        raise CheckFailed(worst.outcome, summary, details) from (error.__cause__ if ours else error)

    def draw(self, strategy: SearchStrategy[T]) -> list[T]:
        drawn: list[T] = []
        self._run(strategy, drawn.append, [Phase.generate])
        return drawn

    def _attempt(self, check: Callable[[T], object], example: T) -> _Failure[T] | None:
        try:
            with self.target.raising_gaps():
                check(example)
        except NotEmulated:
            pass  # the test then ends as skipped, unless another example fails
        except Exception as error:
            # Without its frames, which would keep every failed example's tensors on the card.
            traceback.clear_frames(error.__traceback__)
            return _Failure(example, self._outcome(error), error)
        return None

    def _outcome(self, error: Exception) -> Outcome:
        if isinstance(error, CheckFailed):
            return error.outcome
        if isinstance(error, AssertionError):
            return Outcome.FAIL
        if self.target.poisons(error):
            return Outcome.DEVICE_LOST
        return Outcome.UNSUPPORTED if self.target.is_unsupported(error) else Outcome.ERROR_EAGER

    def _shrunk(self, strategy: SearchStrategy[T], check: Callable[[T], object], worst: _Failure[T]) -> _Failure[T]:
        alike = [worst]

        def passes(example: T) -> None:
            failure = self._attempt(check, example)
            if failure and failure.outcome is worst.outcome:
                alike[:] = [failure]  # Hypothesis ends with the simplest
                raise _FailsAlike

        with contextlib.suppress(_FailsAlike, Flaky):
            self._run(strategy, passes, [Phase.generate, Phase.shrink])
        return alike[0]

    def _run(self, strategy: SearchStrategy[T], body: Callable[[T], None], phases: list[Phase]) -> None:
        @hypothesis.seed(self.seed)
        @hypothesis.settings(
            max_examples=self.examples,
            phases=phases,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @hypothesis.given(strategy)
        def test(example: T) -> None:
            body(example)

        with _without_harvested_constants():
            test()


class _FailsAlike(Exception):
    pass


def _without_harvested_constants() -> contextlib.AbstractContextManager[Any]:
    """Hypothesis mixes in the literals of whatever modules are imported, which would tie examples to test order."""
    provider = getattr(sys.modules.get("hypothesis.internal.conjecture.providers"), "HypothesisProvider", None)
    if not hasattr(provider, "_maybe_draw_constant"):  # older releases do not
        return contextlib.nullcontext()
    return mock.patch.object(provider, "_maybe_draw_constant", lambda *args, **kwargs: None)
