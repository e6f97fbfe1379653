"""Known failures: which entry applies to a test, and how it changes the result."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from npu_reports.expectations import conditions
from npu_reports.expectations.parser import FAILURES, PASS, Entry, read_entries
from npu_reports.expectations.patterns import PatternIndex
from npu_reports.outcomes import Outcome
from npu_reports.records import Result
from npu_reports.utils.gc_pause import gc_paused
from npu_reports.utils.text import one_line
from npu_reports.verdict import actual_outcome

KNOWN = Path(__file__).parents[1] / "known"
_NOTICES_SHOWN = 100


class Listing:
    """The entries that hold in one environment."""

    def __init__(self, entries: Iterable[Entry], environment: Mapping[str, str]) -> None:
        holding = (entry for entry in entries if not entry.conditions or conditions.hold(entry.conditions, environment))
        self.items = [(entry, pattern) for entry in holding for pattern in entry.tests]
        self._index = PatternIndex(pattern for _, pattern in self.items)
        self._backends = environment.get("backend", "none").split(",")

    def all_for(self, test_id: str, backend: str | None) -> list[tuple[Entry, str]]:
        """The entries that fit the test, the one that wins first, each with its id or pattern that fits."""
        fitting = map(self.items.__getitem__, self._index.matching(test_id))
        return [item for item in fitting if self._backend_holds(item[0], backend)]

    def find(self, test_id: str, backend: str | None) -> tuple[Entry, str] | None:
        return next(iter(self.all_for(test_id, backend)), None)

    def unused(self, test_ids: Iterable[str]) -> list[tuple[Entry, str]]:
        used = {number for test_id in test_ids for number in self._index.matching(test_id)}
        return [item for number, item in enumerate(self.items) if number not in used and self._backend_holds(item[0])]

    def _backend_holds(self, entry: Entry, backend: str | None = None) -> bool:
        wanted, backends = entry.backends, [backend] if backend else self._backends
        return not wanted or any(conditions.name_holds(name, actual) for name in wanted for actual in backends)


@dataclasses.dataclass
class Expectations:
    """The user's and the shipped entries that hold in one environment. `judge` applies them to a result."""

    own: Listing
    shipped: Listing
    emulator_only: Listing | None = None  # on a card: entries that explain a failure, but do not excuse it

    @classmethod
    def of(cls, own: list[Entry], environment: Mapping[str, str], shipped: bool, emulated: bool) -> Expectations:
        """`emulated` tells the `ascend` target on our runtime from the same on a card."""
        ours = shipped_entries() if shipped else []
        if environment.get("target") != "ascend":
            return cls(Listing(own, environment), Listing(ours, environment))
        on_emulator = {**environment, "target": "emulator"}
        if emulated:
            return cls(Listing(own, environment), Listing(ours, on_emulator))
        naming_it = [entry for entry in (*ours, *own) if "target" in entry.conditions and PASS not in entry.outcomes]
        return cls(Listing(own, environment), Listing(ours, environment), Listing(naming_it, on_emulator))

    def judge(self, result: Result) -> Result:
        """The result as the run reports it."""
        entry = self.match(result.id, result.backend)
        is_unlisted_failure = entry is None and result.outcome in FAILURES
        if is_unlisted_failure and self.emulator_only and (found := self.emulator_only.find(result.id, result.backend)):
            reason = found[0].reason
            message = f"{result.message} (known from the emulator, not yet from a card: {one_line(reason)})"
            return dataclasses.replace(result, message=message.lstrip(), reason=reason)
        return apply_expectation(result, entry)

    def match(self, test_id: str, backend: str | None) -> Entry | None:
        """The user's entries win over shipped ones, an exact id over a pattern, and a later entry over an earlier."""
        found = self.own.find(test_id, backend) or self.shipped.find(test_id, backend)
        return None if found is None or PASS in found[0].outcomes else found[0]

    def unmatched(self, test_ids: Iterable[str]) -> list[str]:
        """A notice for each id or pattern of the user's that fits none of these tests."""
        test_ids = list(test_ids)
        unused = self.own.unused(test_ids) if self.own.items else []
        spellings = {test_id.lower(): test_id for test_id in test_ids} if unused else {}
        notices = []
        for entry, pattern in unused[:_NOTICES_SHOWN]:
            other = spellings.get(pattern.lower())
            hint = f" Letter case counts in an id: did you mean {one_line(other)}?" if other else ""
            notices.append(f"{entry.place}: {one_line(pattern)} matches no test of this run.{hint}")
        if len(unused) > _NOTICES_SHOWN:
            notices.append(f"{len(unused) - _NOTICES_SHOWN:,} more listed ids and patterns match no test of this run.")
        return notices


def shipped_entries() -> list[Entry]:
    return [entry for path in sorted(KNOWN.glob("*.toml")) for entry in read_entries(path)]


@gc_paused()
def load_expectations(
    paths: Sequence[Path], environment: Mapping[str, str], *, shipped: bool = True, emulated: bool = False
) -> Expectations:
    own = [entry for path in paths for entry in read_entries(Path(path))]
    return Expectations.of(own, environment, shipped, emulated)


def apply_expectation(result: Result, entry: Entry | None) -> Result:
    """The result as the run reports it. `result` itself is left as it is."""
    if entry is None or entry.skips or not (result.outcome is Outcome.PASS or result.outcome in FAILURES):
        return result
    reason = f"{entry.reason} ({entry.link})" if entry.link else entry.reason
    if entry.covers(result.outcome):
        return dataclasses.replace(result, outcome=Outcome.EXPECTED, observed=result.outcome, reason=reason)
    if entry.flaky:
        return dataclasses.replace(result, reason=reason)
    listed = f"listed as {' or '.join(entry.outcomes)} at {entry.place}"
    if result.outcome is Outcome.PASS:
        message = f"passed, but is {listed}: {one_line(entry.reason)}"
        return dataclasses.replace(result, outcome=Outcome.UNEXPECTED_PASS, message=message, reason=reason)
    return dataclasses.replace(result, message=f"{result.message} ({listed})".lstrip(), reason=reason)


def is_judged_by(result: Result, entry: Entry | None) -> bool:
    """Whether a finished result is what this entry, or the lack of one, would have made of the test."""
    if entry and entry.skips:
        return not result.outcome.fails_run
    if result.outcome is Outcome.SKIPPED:
        return not result.reason  # which only an entry gives a skip
    if result.xfail or (result.outcome is Outcome.UNEXPECTED_PASS and not result.reason):
        return True
    unjudged = dataclasses.replace(result, outcome=actual_outcome(result))
    return apply_expectation(unjudged, entry).outcome is result.outcome
