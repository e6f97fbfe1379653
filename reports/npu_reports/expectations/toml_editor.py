"""Positions in the text of an expectations file, for messages and for edits that keep comments.

tomllib keeps no positions. tomlkit stores a comment under the table before it, so that removing an entry would take
the next entry's comment along.
"""

import functools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from npu_reports.utils.text import printable

TABLE = "expect"

# Strings and comments are matched whole, so that nothing inside one is taken for a header or a key.
_TOKEN = re.compile(
    r"""^[ \t]*\[\[?[ \t]*["']?(?P<table>[\w-]+)["']?[ \t]*\]\]?"""
    r"""|^[ \t]*(?P<quote>["']?)(?P<key>[\w-]+)(?P=quote)[ \t]*[=.]"""
    r'''|(?P<string>"""(?:\\.|[^\\])*?"{3,5}|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'''
    r"""|'''.*?'{3,5}|'[^'\n]*')|(?P<comment>#[^\n]*)""",
    re.MULTILINE | re.DOTALL,
)

Span = tuple[int, int]


def quoted(text: str) -> str:
    """A JSON string is a TOML string, except for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def entry_text(patterns: Iterable[str], **keys: str | list[str]) -> str:
    """One entry, without its empty keys. A list of tests may be long, so it comes after what is said of it."""
    lines = [f"{key} = {_value(value)}" for key, value in keys.items() if value]
    tests = [quoted(pattern) for pattern in sorted(set(patterns))]
    if len(tests) == 1:
        lines.insert(0, f"test = {tests[0]}")
    else:
        lines += ["test = [", *(f"    {test}," for test in tests), "]"]
    return "\n".join([f"[[{TABLE}]]", *lines, ""])


def _value(value: str | list[str]) -> str:
    return quoted(printable(value)) if isinstance(value, str) else f"[{', '.join(map(quoted, value))}]"


@functools.cache
def key_of(written: str) -> str:
    key = written.strip().lower().replace("-", "_")
    return {"tests": "test", "outcomes": "outcome"}.get(key, key)


@dataclass
class Section:
    """One entry, or what comes before the first."""

    start: int
    end: int
    line: int
    key_lines: dict[str, int] = field(default_factory=dict)
    tests: list[Span] = field(default_factory=list)
    comments: list[Span] = field(default_factory=list)


class Source:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = re.sub(r"\r+\n?", "\n", text) if "\r" in text else text

    @functools.cached_property
    def sections(self) -> list[Section]:
        sections = [Section(0, len(self.text), 1)]
        line, position, key = 1, 0, ""
        for found in _TOKEN.finditer(self.text):
            line += self.text.count("\n", position, found.start())
            position = found.start()
            if found["table"]:
                sections[0].key_lines.setdefault(key_of(found["table"]), line)
                if key_of(found["table"]) == TABLE:
                    sections[-1].end = position
                    sections.append(Section(position, len(self.text), line))
            elif found["key"]:
                key = key_of(found["key"])
                sections[-1].key_lines[key] = line
            elif found["comment"]:
                sections[-1].comments.append(found.span())
            elif key == "test":
                sections[-1].tests.append(found.span())
        return sections

    def place(self, entry: int | None, key: str = "") -> str:
        """`file:line` of a key of an entry, or of the entry itself. Entry None is the top of the file."""
        if entry is not None and entry + 1 >= len(self.sections):  # written as `expect = [{...}]`
            return self.place(None, TABLE)
        section = self.sections[0 if entry is None else entry + 1]
        return f"{self.path}:{section.key_lines.get(key, section.line)}"

    def with_one_spelling(self) -> str:
        """The text with `[[Expect]]` as `[[expect]]`. To TOML they are two lists, and their order would be lost."""
        if all(name == TABLE for name in re.findall(rf"(?i)\[\[[ \t\"']*({TABLE})", self.text)):
            return self.text
        return _TOKEN.sub(lambda found: found[0].lower() if found["table"] else found[0], self.text)

    def without(self, unwanted: dict[int, set[int]]) -> str:
        """The text without these tests (by position) of these entries. An entry left with none goes. Comments stay."""
        parts = [self.text[: self.sections[0].end]]
        for entry, section in enumerate(self.sections[1:]):
            positions = unwanted.get(entry, set())
            if len(positions) == len(section.tests):
                parts.append(self._comments_of(section))
            else:
                parts.append(self._cut(section, [section.tests[position] for position in sorted(positions)]))
        return "".join(parts)

    def _comments_of(self, section: Section) -> str:
        kept = ""
        following = [*(start for start, _ in section.comments), section.end][1:]
        for (start, end), next_start in zip(section.comments, following, strict=True):
            kept += self.text[start:end] + ("\n\n" if "\n\n" in self.text[end:next_start] else "\n")
        return kept

    def _cut(self, section: Section, items: list[Span]) -> str:
        parts, position = [], section.start
        for start, end in items:
            after = _AFTER_ITEM.match(self.text, end)
            assert after is not None
            parts += [self.text[position:start], _GAP, after["comments"] if after["comma"] else ""]
            position = after.end() if after["comma"] else end
        parts.append(self.text[position : section.end])
        return re.sub(rf"(?m)^[ \t{_GAP}]*{_GAP}[ \t]*\n", "", "".join(parts)).replace(_GAP, "")


_AFTER_ITEM = re.compile(r"(?P<comments>(?:\s|#[^\n]*\n)*)(?P<comma>,[ \t]*)?")
_GAP = "\0"  # marks where an item stood: TOML allows no NUL
