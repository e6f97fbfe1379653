"""results.jsonl: a run, appended line by line as it happens. docs/results-format.md describes it."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from npu_reports import json_codec
from npu_reports.errors import ReportError
from npu_reports.records import Result, Run
from npu_reports.utils.files import cannot, encoding_of, read_start, replacing

FORMAT = "pytest-npu-results"
VERSION = 1

# allow_nan=False keeps the JSON strict, and the ASCII escapes carry lone surrogates.
_encode = json.JSONEncoder(allow_nan=False, check_circular=False, separators=(",", ":")).encode


def _line(kind: str, **fields: Any) -> bytes:
    return _encode({"kind": kind, **fields}).encode("ascii") + b"\n"


def _result_line(result: Result) -> bytes:
    return _line("result", **json_codec.from_result(result))


def _attempt_line(result: Result) -> bytes:
    # Nested, so that a reader who picks out the lines with an "outcome" counts final results only.
    return _line("attempt", result=json_codec.from_result(result))


class Originals:
    """Remembers the line that each result was read from. Copying it is ten times quicker than encoding it again.

    A result that is to be written differently must be replaced, not changed in place.
    """

    def __init__(self) -> None:
        self._by_path: dict[Path, dict[int, Result]] = defaultdict(dict)

    def remember(self, path: Path, line: str, result: Result) -> None:
        if line.isascii() and line.endswith("\n") and "NaN" not in line and "Infinity" not in line:
            self._by_path[path][hash(line)] = result

    def lines(self, results: dict[str, Result]) -> Iterator[bytes]:
        left = dict(results)
        for path, by_hash in self._by_path.items():
            for line in _text_lines(path):
                result = by_hash.get(hash(line))
                if result is not None and left.get(result.id) is result:
                    del left[result.id]
                    yield line.encode("ascii")
        yield from map(_result_line, left.values())


def _lines(run: Run, originals: Originals) -> Iterator[bytes]:
    yield _line("run", format=FORMAT, version=VERSION, **json_codec.from_info(run.info))
    if run.selected:
        yield _line("selected", ids=run.selected)
    yield from originals.lines(run.results)
    yield from map(_attempt_line, run.attempts.values())
    yield from (_line("problem", text=text) for text in run.problems)
    yield from (_line("notice", text=text) for text in run.notices)
    if run.finished:
        yield _line("finished")


def write_journal(path: Path, run: Run, originals: Originals | None = None) -> None:
    with replacing(path) as file:
        file.writelines(_lines(run, originals or Originals()))


class Journal:
    """Keeps `run` and its file in step. Memory changes first, so a full disk loses no result."""

    def __init__(self, path: Path, run: Run) -> None:
        self.path = path
        self.run = run
        self._unwritten = bytearray()
        try:
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
            self._whole_size = self._file.tell()
        except OSError as error:
            raise cannot("write", path, error) from error

    @classmethod
    def create(cls, path: Path, run: Run) -> Journal:
        """Replace the file with all of `run`, new or resumed, and keep it open."""
        write_journal(Path(path), run)
        return cls(Path(path), run)

    def add(self, result: Result) -> None:
        _add(self.run, result)
        self._append(_result_line(result))

    def attempt(self, result: Result) -> None:
        """Record a first failure that awaits its rerun."""
        self.run.attempts[result.id] = result
        self._append(_attempt_line(result))

    def problem(self, text: str) -> None:
        self.run.problems.append(text)
        self._append(_line("problem", text=text))

    def notice(self, text: str) -> None:
        self.run.notices.append(text)
        self._append(_line("notice", text=text))

    def finish(self) -> None:
        self.run.finished = True
        self._append(_line("finished"))

    def close(self) -> None:
        try:
            self._file.close()
        except OSError as error:
            raise cannot("write", self.path, error) from error

    def _append(self, line: bytes) -> None:
        # Lines that the disk refused go first once it has room, so the file never has a gap.
        catching_up = bool(self._unwritten)
        self._unwritten += line
        try:
            if catching_up:
                self._file.truncate(self._whole_size)
            written = self._file.write(self._unwritten)
            while written < len(self._unwritten):
                written += self._file.write(self._unwritten[written:])
        except OSError as error:
            with contextlib.suppress(OSError):
                self._file.truncate(self._whole_size)
            raise cannot("write", self.path, error) from error
        self._whole_size += written
        self._unwritten.clear()


def _add(run: Run, result: Result) -> None:
    run.results[result.id] = result
    run.attempts.pop(result.id, None)


def read_journal(path: Path, originals: Originals | None = None) -> Run:
    """The run as far as it was written. A line cut short at the end of the file is dropped."""
    run = None
    for number, line, record in _records(Path(path)):
        try:
            if run is None:
                run = _begin(record)
                continue
            _replay(run, record)
        except ValueError as error:
            raise ReportError(f"{path}:{number}: {error}") from error
        if originals and record["kind"] == "result":
            originals.remember(path, line, run.results[record["id"]])
    if run is None:
        raise ReportError(f"{path}: the journal is empty, or was cut off in its first line.")
    return run


def _text_lines(path: Path) -> Iterator[str]:
    try:
        with open(path, encoding=encoding_of(read_start(path)), errors="replace") as file:
            yield from file
    except OSError as error:
        raise cannot("read", path, error) from error


def _records(path: Path) -> Iterator[tuple[int, str, dict[str, Any]]]:
    broken = None
    for number, line in enumerate(_text_lines(path), 1):
        if line.isspace():
            continue
        if broken:
            raise broken
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            broken = ReportError(f"{path}:{number}: not a journal line, which is one JSON object ({cause}).")
            if line.endswith("\n") and line.rstrip(", \n").endswith("}"):
                raise broken from error  # written to its end, so it is damaged and was not cut
            continue
        if not isinstance(record, dict):
            raise ReportError(f"{path}:{number}: not a journal line, which is one JSON object.")
        yield number, line, record


def _begin(header: dict[str, Any]) -> Run:
    if header.get("format") != FORMAT:
        raise ValueError(f'not a pytest-npu journal: its first line lacks "format": "{FORMAT}".')
    version = json_codec.field(header, "version", int)
    if version != VERSION:
        advice = " Upgrade pytest-npu." if version > VERSION else ""
        raise ValueError(f"the journal has format version {version}, and this release reads version {VERSION}.{advice}")
    return Run(json_codec.to_info(header))


def _replay(run: Run, record: dict[str, Any]) -> None:
    match json_codec.field(record, "kind", str):
        case "result":
            _add(run, json_codec.to_result(record))
        case "attempt":
            result = json_codec.to_result(json_codec.field(record, "result", dict))
            run.attempts[result.id] = result
        case "selected":
            run.selected = json_codec.list_of(record, "ids", str)
        case "problem":
            run.problems.append(json_codec.field(record, "text", str))
        case "notice":
            run.notices.append(json_codec.field(record, "text", str))
        case "finished":
            run.finished = True
        case "run":
            raise ValueError("a second run begins here. Join runs with `npu-report merge`, not by concatenation.")
        case other:
            raise ValueError(f"unknown kind of line {other[:50]!r}.")
