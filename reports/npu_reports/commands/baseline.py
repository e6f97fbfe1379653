"""Writes the expectations under which a run would be green, or brings a file of them up to date."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from npu_reports.analysis.failure_groups import group_by_cause
from npu_reports.errors import ReportError
from npu_reports.expectations.matching import Expectations, Listing
from npu_reports.expectations.parser import FAILURES, PASS, VERSION, Entry, parse_entries
from npu_reports.expectations.patterns import escape, pieces_of
from npu_reports.expectations.toml_editor import TABLE, Source, entry_text
from npu_reports.names import TARGETS
from npu_reports.outcomes import Outcome
from npu_reports.records import NO_SHIPPED_EXPECTATIONS, Result, Run
from npu_reports.utils.files import read_text, replacing
from npu_reports.utils.text import counted, one_line
from npu_reports.verdict import actual_outcome, completed

_NEW_FILE = f"# Known failures, for `pytest --npu-expect=FILE`. Give each its real reason.\nversion = {VERSION}\n"


@dataclass
class Update:
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    still_failing: list[str] = field(default_factory=list)  # failures that no entry can list


def write_baseline(run: Run, path: Path, *, reason: str = "", per_chip: bool = False) -> Update:
    """Entries for tests that the run lacks, and entries for other environments, are left as they are."""
    run = completed(run)
    environment = run.info.environment
    original = read_text(path) if os.path.isfile(path) else ""
    source = Source(path, original if original.strip() else _NEW_FILE)
    entries = parse_entries(source)
    if [len(section.tests) for section in source.sections[1:]] != [len(entry.tests) for entry in entries]:
        raise ReportError(f"{source.place(None, TABLE)}: to be updated, each entry must begin with [[{TABLE}]].")

    tested = [result for result in run.results.values() if actual_outcome(result) in (Outcome.PASS, *FAILURES)]
    before = Listing(entries, environment)
    stale = _stale(before, tested)
    positions = {
        entry.position: {index for index, test in enumerate(entry.tests) if test in tests}
        for entry, tests in stale.items()
    }
    kept = Source(path, source.without(positions))

    shipped = NO_SHIPPED_EXPECTATIONS not in run.info.configuration
    after = Expectations.of(parse_entries(kept), environment, shipped, run.info.simulated)
    unlisted = [result for result in tested if not _accepts(after.match(result.id, result.backend), result)]
    unwritable = [result.id for result in unlisted if not _writable(result.id)]
    unlisted = [result for result in unlisted if _writable(result.id)]
    conditions = _conditions(environment, per_chip)
    new = list(_new_entries(unlisted, run, before, reason, conditions))
    text = "\n".join([kept.text.rstrip("\n") + "\n", *new])
    if new:
        parse_entries(Source(path, text))  # never replace a file with one that cannot be read
    if new or stale or not original.strip():
        with replacing(path) as file:
            file.write(text.replace("\n", "\r\n" if "\r\n" in original else "\n").encode())
    removed = [test for entry, tests in stale.items() for test in entry.tests if test in tests]
    return Update(
        [result.id for result in unlisted], removed, _still_failing(run) + [one_line(repr(test)) for test in unwritable]
    )


def _writable(test_id: str) -> bool:
    """TOML cannot hold a lone surrogate, and ids are read without the space around them."""
    return test_id == test_id.strip() != "" and not re.search("[\ud800-\udfff]", test_id)


def _accepts(entry: Entry | None, result: Result) -> bool:
    outcome = actual_outcome(result)
    if entry is None or PASS in entry.outcomes:
        return outcome is Outcome.PASS
    return entry.skips or entry.flaky or entry.covers(outcome)


def _stale(listing: Listing, tested: list[Result]) -> dict[Entry, set[str]]:
    """Ids that are no longer true, and patterns that now fit passing tests alone."""
    stale: dict[Entry, set[str]] = defaultdict(set)
    wanted = set()
    for result in tested:
        for entry, pattern in listing.all_for(result.id, result.backend):
            is_pattern = len(pieces_of(pattern)) > 1
            if _accepts(entry, result) or (is_pattern and actual_outcome(result) is not Outcome.PASS):
                wanted.add((entry, pattern))
            else:
                stale[entry].add(pattern)
    return {entry: left for entry, tests in stale.items() if (left := {t for t in tests if (entry, t) not in wanted})}


def _conditions(environment: dict[str, str], per_chip: bool) -> dict[str, str]:
    # The target is always a condition, so that what failed on the simulator excuses nothing on a card.
    conditions = {"target": environment["target"]} if environment.get("target") in TARGETS else {}
    if per_chip:
        chip = environment.get("chip", "none")
        if chip == "none":
            raise ReportError("--per-chip: this run names no chip.")
        conditions["chip"] = escape(chip).replace(",", "*")
    return conditions


def _new_entries(
    results: list[Result], run: Run, before: Listing, reason: str, conditions: dict[str, str]
) -> Iterator[str]:
    explained: dict[tuple[Outcome, str, str], list[Result]] = defaultdict(list)
    unexplained = []
    for result in results:
        outcome = actual_outcome(result)
        earlier = before.find(result.id, result.backend)
        if outcome is Outcome.PASS:
            explained[outcome, "Passes, although a wider entry lists it.", ""].append(result)
        elif earlier and PASS not in earlier[0].outcomes and earlier[1] == escape(result.id):
            explained[outcome, earlier[0].reason, earlier[0].link].append(result)
        elif known := (result.outcome is Outcome.EXPECTED and result.reason.strip()) or reason.strip():
            explained[outcome, known, ""].append(result)
        else:
            unexplained.append(result)
    for cause in group_by_cause(unexplained, run.results.values()):
        # With several outcomes in one entry, a test that went from `imprecise` to `wrong-eager` would stay green.
        for result in cause.results:
            explained[actual_outcome(result), f"Not yet explained; {cause.summary}", ""].append(result)
    for (outcome, why, link), group in explained.items():
        tests = [escape(result.id) for result in group]
        yield entry_text(tests, outcome=outcome.value, reason=why, link=link, **conditions)


def _still_failing(run: Run) -> list[str]:
    not_run = sum(result.outcome is Outcome.NOT_RUN for result in run.results.values())
    marked = [
        f"{one_line(result.id)} passes, but has a strict xfail marker."
        for result in run.results.values()
        if result.outcome is Outcome.UNEXPECTED_PASS and not result.reason
    ]
    return [*map(one_line, run.problems), *marked, *([f"{counted(not_run, 'test')} did not run."] if not_run else [])]
