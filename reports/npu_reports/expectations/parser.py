"""Reads an expectations file, and says where a wrong one is wrong. docs/expectations.md describes the format."""

import difflib
import functools
import re
import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npu_reports.errors import ReportError
from npu_reports.expectations import conditions
from npu_reports.expectations.toml_editor import TABLE, Source, key_of
from npu_reports.names import backend_name
from npu_reports.outcomes import Outcome
from npu_reports.utils.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

VERSION = 1
SKIP, FLAKY, PASS = "skip", "flaky", "pass"
FAILURES = frozenset(o for o in Outcome if o.fails_run and o not in (Outcome.NOT_RUN, Outcome.UNEXPECTED_PASS))

_OUTCOMES = (*(outcome.value for outcome in Outcome if outcome in FAILURES), SKIP, PASS)
_CONDITIONS = (*conditions.NAMES, *conditions.VERSIONS)
_DESCRIPTIONS = ("name", "cause", "program")
_KEYS = ("test", "outcome", "reason", "link", *_DESCRIPTIONS, *_CONDITIONS)


@dataclass(eq=False)
class Entry:
    tests: tuple[str, ...]  # ids and patterns
    outcomes: tuple[str, ...]  # failures, or one of skip, flaky and pass
    reason: str
    link: str
    conditions: dict[str, tuple[str, ...]]
    source: Source
    position: int  # among the entries of its file
    name: str = ""  # of the defect
    cause: str = ""  # where in the source it lies
    program: str = ""  # Python that fails while the defect is there

    @property
    def skips(self) -> bool:
        return SKIP in self.outcomes

    @property
    def flaky(self) -> bool:
        return FLAKY in self.outcomes

    @property
    def backends(self) -> tuple[str, ...]:
        return self.conditions.get("backend", ())

    @property
    def place(self) -> str:
        return self.source.place(self.position)

    def covers(self, outcome: Outcome) -> bool:
        """Whether this failure is the one that the entry lists."""
        return outcome in FAILURES and (self.flaky or outcome in self.outcomes)


class _Wrong(Exception):
    def __init__(self, key: str, cause: str) -> None:
        self.key = key
        self.cause = cause


def read_entries(path: Path) -> list[Entry]:
    return parse_entries(Source(path, read_text(path)))


def parse_entries(source: Source) -> list[Entry]:
    entries: list[Entry] = []
    position = None
    try:
        for position, table in enumerate(_tables(_load(source))):
            entries.append(_entry(table, source, position))
    except _Wrong as wrong:
        raise ReportError(f"{source.place(position, wrong.key)}: {wrong.cause}") from None
    return entries


def _load(source: Source) -> dict[str, Any]:
    try:
        return tomllib.loads(source.with_one_spelling())
    except RecursionError:
        raise ReportError(f"{source.path}: not valid TOML: its lists are nested too deeply.") from None
    except ValueError as error:
        lines = source.text.rstrip().split("\n")
        found = re.search(r"at line (\d+)", str(error))
        number = min(int(found[1]), len(lines)) if found else len(lines)
        cause = str(error).partition(" (at ")[0]
        raise ReportError(f"{source.path}:{number}: not valid TOML: {cause}.{_hint(lines[number - 1])}") from None


def _hint(line: str) -> str:
    syntax = re.sub(r'"[^"]*"', "", line)
    if odd := re.search("[\u00a0\u2018-\u201d\u3000\uff00-\uffef]", syntax):
        return f" Write the plain ASCII character in place of {odd.group()!r}."
    if re.match(r"""\s*[\w-]+\s*=\s*[^\s"'\[]""", line):
        return " Text needs quotes around it."
    return " Text with backslashes needs 'single quotes'." if "\\" in line else ""


def _tables(document: dict[str, Any]) -> list[dict[str, Any]]:
    version = next((value for key, value in document.items() if key_of(key) == "version"), None)
    if version is None:
        raise _Wrong("version", f"the file must begin with `version = {VERSION}`.")
    if str(version).strip() not in (str(VERSION), f"{VERSION}.0"):
        advice = " Upgrade pytest-npu." if type(version) is int and version > VERSION else ""
        raise _Wrong("version", f"format version {version!r:.20}, but this release reads version {VERSION}.{advice}")
    tables = _known_keys(document, ("version", TABLE)).get(TABLE, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise _Wrong(TABLE, f"each entry begins with [[{TABLE}]], in double brackets.")
    return tables


def _known_keys(table: dict[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    values = {}
    for written, value in table.items():
        key = key_of(written)
        if key not in known:
            raise _Wrong(key, f"unknown key {written!r:.60}.{_choices(key, known)}")
        if key in values:
            raise _Wrong(key, f"`{key}` is given twice.")
        values[key] = value
    return values


def _entry(table: dict[str, Any], source: Source, position: int) -> Entry:
    values = _known_keys(table, _KEYS)
    for key in ("test", "outcome", "reason"):
        if key not in values:
            raise _Wrong("", f"this entry has no `{key}`. Each needs `test`, `outcome` and `reason`.")
    link = values.get("link", "")
    return Entry(
        tests=_texts("test", values["test"]),
        outcomes=_outcomes(_texts("outcome", values["outcome"])),
        reason=_text("reason", values["reason"]),
        link="" if link == "" else _text("link", link),
        conditions={key: _condition(key, _texts(key, value)) for key, value in values.items() if key in _CONDITIONS},
        source=source,
        position=position,
        **{key: _text(key, values[key]) for key in _DESCRIPTIONS if key in values},
    )


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise _Wrong(key, f"`{key}` must be text in quotes, not {value!r:.60}.")
    if not (text := value.strip()):
        raise _Wrong(key, f"`{key}` is empty.")
    return text


def _texts(key: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list):
        return (_text(key, value),)
    if not value:
        raise _Wrong(key, f"`{key}` is empty.")
    return tuple(_text(key, item) for item in value)


@functools.cache
def _outcomes(written: tuple[str, ...]) -> tuple[str, ...]:
    spelled = (re.sub(r"[\s_]+", "-", _narrow(name).lower()) for name in written)
    outcomes = tuple(dict.fromkeys(SKIP if name == Outcome.SKIPPED else name for name in spelled))
    for name in outcomes:
        if name not in _OUTCOMES:
            raise _Wrong("outcome", f"an entry cannot list the outcome {name!r:.60}.{_choices(name, _OUTCOMES)}")
        if name in (SKIP, FLAKY, PASS) and len(outcomes) > 1:
            raise _Wrong("outcome", f"{name!r} cannot be listed together with another outcome.")
    return outcomes


@functools.cache
def _condition(key: str, values: tuple[str, ...]) -> tuple[str, ...]:
    values = tuple(map(_narrow, values))
    try:
        for value in values:
            conditions.check(key, value)
    except ValueError as error:
        raise _Wrong(key, str(error)) from None
    return tuple(map(backend_name, values)) if key == "backend" else values


def _narrow(text: str) -> str:
    """A Chinese input method types letters, digits and signs in their full-width forms."""
    return unicodedata.normalize("NFKC", text)


def _choices(written: str, valid: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(written[:60], list(valid), n=1)
    return (f" Did you mean {nearest[0]!r}?" if nearest else "") + f" Valid: {', '.join(valid)}."
