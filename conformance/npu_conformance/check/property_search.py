"""Searches a Hypothesis strategy for an example that breaks a check. One seed always gives the same examples."""

import contextlib
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky
from hypothesis.strategies import SearchStrategy

from npu_conformance.check.classify import Side, classify
from npu_conformance.errors import CheckFailed, first_line
from npu_conformance.targets import Target
from npu_conformance.utils.hypothesis_internals import without_local_constants
from npu_reports.outcomes import SEVERITY, Outcome

T = TypeVar("T")


@dataclass
class _Failure(Generic[T]):
    example: T
    outcome: Outcome
    error: Exception


@dataclass(frozen=True)
class Search:
    """A property test that tries `examples` examples, drawn from `seed`. It keeps no state."""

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
        error = worst.error
        if isinstance(error, CheckFailed):
            summary, details, cause = error.summary, list(error.details), error.__cause__
        else:
            summary, details, cause = first_line(error), [], error
        details += [
            f"example: {worst.example!r}",
            f"{len(failures)} examples failed. The same --npu-seed replays them.",
        ]
        raise CheckFailed(worst.outcome, summary, details) from cause

    def draw(self, strategy: SearchStrategy[T]) -> list[T]:
        drawn: list[T] = []
        self._run(strategy, drawn.append, [Phase.generate])
        return drawn

    def _attempt(self, check: Callable[[T], object], example: T) -> _Failure[T] | None:
        try:
            with self.target.raising_gaps():
                check(example)
        except Exception as error:
            outcome = classify(error, Side.TEST if isinstance(error, AssertionError) else Side.EAGER, self.target)
            traceback.clear_frames(error.__traceback__)  # they would keep the example's tensors on the card
            if outcome is not Outcome.SKIPPED:  # after a gap, the test is skipped unless another example fails
                return _Failure(example, outcome, error)
        return None

    def _shrunk(self, strategy: SearchStrategy[T], check: Callable[[T], object], worst: _Failure[T]) -> _Failure[T]:
        same = [worst]

        def passes(example: T) -> None:
            failure = self._attempt(check, example)
            if failure and failure.outcome is worst.outcome:
                same[:] = [failure]  # Hypothesis ends with the simplest
                raise _SameFailure

        with contextlib.suppress(_SameFailure, Flaky):
            self._run(strategy, passes, [Phase.generate, Phase.shrink])
        return same[0]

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

        with without_local_constants():
            test()


class _SameFailure(Exception):
    pass
