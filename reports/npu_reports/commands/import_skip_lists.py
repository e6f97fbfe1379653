"""Writes skip lists as expectations."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from npu_reports.errors import ReportError
from npu_reports.expectations.parser import FAILURES, PASS, SKIP, VERSION
from npu_reports.expectations.skip_lists import Skip, read_skip_list
from npu_reports.expectations.toml_editor import entry_text
from npu_reports.outcomes import Outcome
from npu_reports.utils.files import replacing
from npu_reports.utils.text import counted, one_line

# A skip does not say how its test fails.
_ANY_FAILURE = [outcome.value for outcome in Outcome if outcome in FAILURES and outcome is not Outcome.FLAKY]
_FIRST_GENERATION = ["Ascend910A", "Ascend910B", "Ascend910P*"]
_LATER_CHIPS, _FIRST_CHIPS, _ALL_CHIPS = "A2", "910A", ""


def import_skip_lists(
    sources: Sequence[Path], output: Path, *, keep_skipping: bool = False, say: Callable[[str], None] = print
) -> int:
    """Returns how many entries were imported."""
    groups: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    count = 0
    for source in sources:
        if os.path.realpath(source) == os.path.realpath(output):
            raise ReportError(f"{source} would be overwritten by what is made from it. Give -o another file.")
        skips = read_skip_list(source)
        if elsewhere := sum(skip.is_for_other_platforms for skip in skips):
            say(f"{one_line(str(source))}: {counted(elsewhere, 'entry')} left out: for other platforms, such as rocm")
        for skip in (each for each in skips if not each.is_for_other_platforms):
            groups[_chips(skip)][_reason(skip, source), skip.link] += skip.patterns
            count += 1

    outcome = SKIP if keep_skipping else _ANY_FAILURE
    # A condition cannot say "except", but a later entry wins. Those for all chips come last, so that none is undone.
    kinds = [
        (_LATER_CHIPS, outcome, []),
        (_LATER_CHIPS, PASS, _FIRST_GENERATION),
        (_FIRST_CHIPS, outcome, _FIRST_GENERATION),
        (_ALL_CHIPS, outcome, []),
    ]
    names = one_line(", ".join(source.name for source in sources))
    parts = [f"# Imported from {names}, for `pytest --npu-upstream --npu-expect=FILE`.\nversion = {VERSION}\n"]
    for chips, listed_as, chip in kinds:
        for (reason, link), patterns in groups[chips].items():
            parts.append(entry_text(patterns, outcome=listed_as, reason=reason, link=link, chip=chip))
    with replacing(output) as file:
        file.write("\n".join(parts).encode())
    return count


def _chips(skip: Skip) -> str:
    tagged = {_LATER_CHIPS, _FIRST_CHIPS}.intersection(tag.upper() for tag in skip.tags)
    return tagged.pop() if len(tagged) == 1 else _ALL_CHIPS


def _reason(skip: Skip, source: Path) -> str:
    """People also write their reasons among the tags."""
    return (skip.reason or f"Skipped in {source.name}") + (f" ({', '.join(skip.tags)})" if skip.tags else "")
