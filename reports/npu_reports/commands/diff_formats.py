"""A diff as text, as Markdown for a pull request, and as JSON."""

import dataclasses
import json
import re
from collections.abc import Callable

from npu_reports.commands.diff import Change, Diff, Kind
from npu_reports.utils.text import counted, one_line
from npu_reports.verdict import title_of

_COMMENT_LIMIT = 60_000  # GitHub refuses a comment of more than 65,536 characters
_ADDED_SHOWN = 10


def as_text(diff: Diff) -> str:
    lines = [f"old: {title_of(diff.old)}", f"new: {title_of(diff.new)}"]
    for kind, changes in diff.changes.items():
        if changes:
            shown = changes[:_ADDED_SHOWN] if kind is Kind.ADDED else changes
            lines += ["", f"{kind.value} ({len(changes):,})", *(f"  {_text_row(change)}" for change in shown)]
            if len(shown) < len(changes):
                lines.append(f"  and {len(changes) - len(shown):,} more")
    return "\n".join([*lines, "", _verdict(diff)])


def as_markdown(diff: Diff) -> str:
    lines = [f"### {_verdict(diff)}", "", f"- Old: {_code(title_of(diff.old))}", f"- New: {_code(title_of(diff.new))}"]
    sections = {kind: changes for kind, changes in diff.changes.items() if changes}
    for kind, changes in sections.items():
        room = _COMMENT_LIMIT // len(sections) - 300
        rows: list[str] = []
        for change in changes[: _ADDED_SHOWN if kind is Kind.ADDED else None]:
            cells = (change.name, change.old, change.new, change.detail)
            row = "| " + " | ".join(_code(cell or "").replace("|", r"\|") for cell in cells) + " |"
            room -= len(row) + 1
            if room < 0:
                break
            rows.append(row)
        lines += ["", f"#### {kind.value} ({len(changes):,})", "", "| | Old | New | |", "|---|---|---|---|", *rows]
        if len(rows) < len(changes):
            lines += ["", f"And {len(changes) - len(rows):,} more."]
    return "\n".join(lines)


def as_json(diff: Diff) -> str:
    document = {
        "version": 1,
        "regressed": diff.regressed,
        "compared": diff.compared,
        "old": dataclasses.asdict(diff.old),
        "new": dataclasses.asdict(diff.new),
        **{kind.name.lower(): [vars(change) for change in changes] for kind, changes in diff.changes.items()},
    }
    return json.dumps(document, indent=2)


FORMATS: dict[str, Callable[[Diff], str]] = {"text": as_text, "markdown": as_markdown, "json": as_json}


def _verdict(diff: Diff) -> str:
    regressions = len(diff.changes[Kind.REGRESSIONS]) + len(diff.changes[Kind.NEW_PROBLEMS])
    found = counted(regressions, "regression") if regressions else "No regression"
    labels = {Kind.SLOWER: "slower", Kind.MORE_MEMORY: "with more memory"}
    costs = "".join(f", {len(diff.changes[kind]):,} {label}" for kind, label in labels.items() if diff.changes[kind])
    return f"{found}, {len(diff.changes[Kind.FIXES]):,} fixed{costs}, {counted(diff.compared, 'test')} in both runs"


def _text_row(change: Change) -> str:
    step = f": {change.old or 'absent'} -> {change.new or 'absent'}" if change.old or change.new else ""
    return one_line(change.name + step + (f" ({change.detail})" if change.detail else ""), 3000)


def _code(text: str) -> str:
    """A code span, inside which Markdown, HTML and @mentions are plain text."""
    text = one_line(text)
    if "`" not in text:
        return f"`{text}`" if text else ""
    fence = "`" * (max(map(len, re.findall("`+", text))) + 1)
    return f"{fence} {text} {fence}"
