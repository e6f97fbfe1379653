"""What changed between two runs, or between two backends."""

import enum
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from npu_reports.analysis import costs
from npu_reports.analysis.error_ratios import SIDES, worst_share
from npu_reports.analysis.traits import traits_of
from npu_reports.errors import ReportError
from npu_reports.outcomes import Outcome
from npu_reports.records import Result, Run, RunInfo
from npu_reports.utils.text import counted, mebibytes, one_line, some_of
from npu_reports.verdict import actual_outcome, completed

GROWTH = 2.0
_NOISE = 0.01  # of the bound: growth below this is not reported
_NO_ANSWER = (None, Outcome.SKIPPED, Outcome.NOT_RUN)


class Kind(enum.Enum):
    """In the order of the report. The name, in lower case, is the key in JSON."""

    REGRESSIONS = "Regressions"
    NEW_PROBLEMS = "New problems of the run"
    FIXES = "Fixes"
    CHANGED_FAILURES = "Failing another way"
    NEWLY_LISTED = "New failures that are listed as expected"
    VANISHED = "Vanished"
    NEWLY_SKIPPED = "Now skipped"
    GROWN_ERRORS = "Errors that grew, still within their bound"
    LOST_KERNELS = "Stopped generating kernels"
    NEW_FALLBACKS = "Now falling back to the CPU"
    SLOWER = "More time on the device"
    MORE_MEMORY = "More device memory"
    CHANGED_TRAITS = "Traits of the arithmetic that changed"
    ADDED = "New tests that do not fail"
    ENVIRONMENT = "Environment"


@dataclass
class Change:
    name: str  # a test's id, an operator, a key of the environment or a problem
    old: str | None = None
    new: str | None = None
    detail: str = ""
    rerun: str = ""


@dataclass
class Diff:
    old: RunInfo
    new: RunInfo
    compared: int  # tests that both runs hold
    changes: dict[Kind, list[Change]]

    @property
    def regressed(self) -> bool:
        return bool(self.changes[Kind.REGRESSIONS] or self.changes[Kind.NEW_PROBLEMS])

    @property
    def got_worse(self) -> bool:
        """Whether anything got worse, even if no test started to fail."""
        quiet = (Kind.VANISHED, Kind.NEWLY_SKIPPED, Kind.GROWN_ERRORS, Kind.LOST_KERNELS, Kind.NEW_FALLBACKS)
        costly = self.changes[Kind.SLOWER] or self.changes[Kind.MORE_MEMORY]
        still_listed = any(change.new == Outcome.UNEXPECTED_PASS for change in self.changes[Kind.FIXES])
        return self.regressed or still_listed or bool(costly) or any(self.changes[kind] for kind in quiet)


def diff_runs(old: Run, new: Run, *, backends: tuple[str, str] | None = None, growth: float = GROWTH) -> Diff:
    """`backends` pairs the tests of one backend in `old` with those of another in `new`.

    Two runs that each have one backend, and not the same one, are paired that way by default.
    """
    old, new = completed(old), completed(new)
    old_backend, new_backend = backends or _sole_backends(old, new)
    before, after = _keyed(old, old_backend, "OLD"), _keyed(new, new_backend, "NEW")
    changes: dict[Kind, list[Change]] = {kind: [] for kind in Kind}
    pairs = []
    for key, result in after.items():
        earlier = before.get(key)
        if kind := _kind_of_change(earlier, result):
            rerun = result.rerun if result.outcome.fails_run else ""
            changes[kind].append(Change(result.id, _said(earlier), _said(result), one_line(result.message), rerun))
        elif earlier and actual_outcome(earlier) is actual_outcome(result) is Outcome.PASS:
            changes[Kind.GROWN_ERRORS] += _grown_errors(earlier, result, growth)
        if earlier and actual_outcome(earlier) not in _NO_ANSWER and actual_outcome(result) is Outcome.PASS:
            pairs.append((earlier, result))
    changes[Kind.VANISHED] = [Change(result.id, _said(result)) for key, result in before.items() if key not in after]
    changes[Kind.NEW_PROBLEMS] = [Change(one_line(text, 1000)) for text in new.problems if text not in old.problems]
    changes[Kind.LOST_KERNELS] = _lost_kernels(pairs)
    changes[Kind.NEW_FALLBACKS] = _new_fallbacks(pairs)
    if _do_the_same_work(old.info, new.info):
        changes |= _grown_costs([pair for pair in pairs if actual_outcome(pair[0]) is Outcome.PASS])
    changes[Kind.CHANGED_TRAITS] = _changed_traits(traits_of(before.values()), traits_of(after.values()))
    settings = _settings(old.info, old_backend), _settings(new.info, new_backend)
    for key in {**settings[0], **settings[1]}:
        if settings[0].get(key) != settings[1].get(key):
            changes[Kind.ENVIRONMENT].append(Change(key, settings[0].get(key), settings[1].get(key)))
    for found in changes.values():
        found.sort(key=lambda change: change.name)
    return Diff(old.info, new.info, len(before.keys() & after.keys()), changes)


def _backends_of(run: Run) -> list[str]:
    return sorted({result.backend for result in run.results.values() if result.backend})


def _sole_backends(old: Run, new: Run) -> tuple[str | None, str | None]:
    before, after = _backends_of(old), _backends_of(new)
    return (before[0], after[0]) if len(before) == len(after) == 1 and before != after else (None, None)


def _keyed(run: Run, backend: str | None, side: str) -> dict[str, Result]:
    """The results by id. With a backend: its tests and the eager ones, by id with the backend's name left out."""
    if backend is None:
        return run.results
    present = _backends_of(run)
    if backend not in present:
        raise ReportError(f"{side} has no test of the backend {backend!r}. It has: {', '.join(present) or 'none'}.")
    # A test that did not run has no backend but the one in its id.
    parameter = re.compile(rf"(?<=[\[-])({'|'.join(map(re.escape, present))})(?=[\]-])")
    keyed = {}
    for test, result in run.results.items():
        named = parameter.search(test)
        if (result.backend or (named[1] if named else backend)) == backend:
            keyed[parameter.sub("\0", test)] = result
    return keyed


def _said(result: Result | None) -> str | None:
    if result is None:
        return None
    return f"expected {actual_outcome(result)}" if result.outcome is Outcome.EXPECTED else result.outcome.value


def _kind_of_change(old: Result | None, new: Result) -> Kind | None:
    was, now = old and actual_outcome(old), actual_outcome(new)
    turned_red = new.outcome.fails_run and not (old and old.outcome.fails_run)
    is_fixed = old and old.outcome is Outcome.EXPECTED and now is Outcome.PASS and was not in _NO_ANSWER
    if turned_red and not is_fixed:
        return Kind.REGRESSIONS
    if was is now:
        return None
    if now is Outcome.SKIPPED:
        return Kind.NEWLY_SKIPPED if old else Kind.ADDED
    if now is Outcome.PASS:
        return Kind.ADDED if was in _NO_ANSWER else Kind.FIXES
    if old is None or was is Outcome.PASS or was in _NO_ANSWER:
        return Kind.NEWLY_LISTED if new.outcome is Outcome.EXPECTED else Kind.REGRESSIONS
    return Kind.CHANGED_FAILURES


def _grown_errors(old: Result, new: Result, growth: float) -> Iterator[Change]:
    for side in SIDES:
        before, after = worst_share(old, side), worst_share(new, side)
        if before is not None and after is not None and after > before and after >= max(before * growth, _NOISE):
            yield Change(new.id, f"{before:.3g}", f"{after:.3g}", f"{side} error as a share of its bound")


def _lost_kernels(pairs: list[tuple[Result, Result]]) -> list[Change]:
    lost = defaultdict(list)
    for old, new in pairs:
        if old.kernels and new.kernels == 0:
            lost[new.operator or new.id].append((old, new))
    return [
        Change(name, f"{sum(old.kernels or 0 for old, _ in tests)} kernels", "0", _where([new for _, new in tests]))
        for name, tests in lost.items()
    ]


def _new_fallbacks(pairs: list[tuple[Result, Result]]) -> list[Change]:
    # A device may warn of a fallback once in a process, so which test sees it depends on the schedule.
    known = {name for old, _ in pairs for name in old.fallbacks}
    users = defaultdict(list)
    for _, new in pairs:
        for name in set(new.fallbacks) - known:
            users[name].append(new.id)
    return [Change(name, detail=f"in {some_of(tests, 2)}") for name, tests in users.items()]


def _do_the_same_work(old: RunInfo, new: RunInfo) -> bool:
    """A test has other cases at another level, and another kind of device has other costs."""
    return all(old.environment.get(key) == new.environment.get(key) for key in ("target", "chip", "level"))


def _grown_costs(pairs: list[tuple[Result, Result]]) -> dict[Kind, list[Change]]:
    return {
        Kind.SLOWER: [
            Change(name, f"{old:.3g} s", f"{new:.3g} s", f"the sum of {counted(tests, 'test')}" if tests > 1 else "")
            for name, old, new, tests in costs.slower(pairs)
        ],
        Kind.MORE_MEMORY: [
            Change(name, mebibytes(old), mebibytes(new)) for name, old, new, _ in costs.needing_more_memory(pairs)
        ],
    }


def _changed_traits(old: dict[str, str], new: dict[str, str]) -> list[Change]:
    """A trait that only one run probed has not changed."""
    return [Change(name, old[name], value) for name, value in new.items() if old.get(name, value) != value]


def _where(results: list[Result]) -> str:
    return some_of(sorted({" ".join(filter(None, (result.backend, result.dtype))) for result in results}), 12)


def _settings(info: RunInfo, backend: str | None) -> dict[str, str]:
    extra = {"backend": backend, "simulated": info.stand_in, "shard": info.shard_text}
    return {**info.configuration, **info.environment, **{key: value for key, value in extra.items() if value}}
