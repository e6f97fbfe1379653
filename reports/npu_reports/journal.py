"""results.jsonl: a run, appended line by line as it happens. docs/results-format.md describes it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from npu_reports.errors import ReportError
from npu_reports.json_codec import fields_of, from_fields, from_json, to_json
from npu_reports.records import Collection, Result, Run, RunInfo, checked_shard
from npu_reports.utils.files import cannot, open_text, replacing

FORMAT = "pytest-npu-results"
VERSION = 2  # it only adds to version 1, so that needs no migration
T = TypeVar("T")


def _line(kind: str, **fields: Any) -> bytes:
    return to_json({"kind": kind, **fields}).encode("ascii") + b"\n"


def _result_line(result: Result) -> bytes:
    return _line("result", **fields_of(result))


def _attempt_line(result: Result) -> bytes:
    # Nested, so that a reader who selects the lines with an "outcome" counts final results only.
    return _line("attempt", result=fields_of(result))


def _lines(run: Run) -> Iterator[bytes]:
    yield _line("run", format=FORMAT, version=VERSION, **fields_of(run.info))
    if run.selected:
        yield _line("selected", ids=run.selected, **fields_of(run.collection))
    yield from map(_result_line, run.results.values())
    yield from map(_attempt_line, run.attempts.values())
    yield from (_line("problem", text=text) for text in run.problems)
    yield from (_line("notice", text=text) for text in run.notices)
    if run.finished:
        yield _line("finished")


def write_journal(path: Path, run: Run) -> None:
    with replacing(path) as file:
        file.writelines(_lines(run))


class Journal:
    """Applies each change to `run` and appends it to the file. `run` changes first, so a full disk loses no result."""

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
        retrying = bool(self._unwritten)
        self._unwritten += line
        try:
            if retrying:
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


def read_journal(path: Path) -> Run:
    """The run as far as it was written. An incomplete line at the end of the file is dropped."""
    run = None
    for number, record in _records(Path(path)):
        try:
            run = _replay(run, record) if run else _begin(record)
        except ValueError as error:
            raise ReportError(f"{path}:{number}: {error}") from error
    if run is None:
        raise ReportError(f"{path}: the journal is empty, or was cut off in its first line.")
    return run


def _records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    broken = None
    with open_text(path, errors="replace") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            if broken:
                raise broken
            try:
                record = from_json(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                broken = ReportError(f"{path}:{number}: not a journal line, which is one JSON object ({cause}).")
                if line.endswith("\n") and line.rstrip(", \n").endswith("}"):
                    raise broken from error  # the line is complete, so it is damaged and was not cut off
                continue
            if not isinstance(record, dict):
                raise ReportError(f"{path}:{number}: not a journal line, which is one JSON object.")
            yield number, record


def _begin(header: dict[str, Any]) -> Run:
    if header.get("format") != FORMAT:
        raise ValueError(f'not a pytest-npu journal: its first line lacks "format": "{FORMAT}".')
    if not 1 <= (version := _field(header, "version", int)) <= VERSION:
        advice = " Upgrade pytest-npu." if version > VERSION else ""
        raise ValueError(
            f"the journal has format version {version}, and this release reads versions 1 to {VERSION}.{advice}"
        )
    info = from_fields(header, RunInfo)
    info.shard = info.shard and checked_shard(info.shard)
    return Run(info)


def _replay(run: Run, record: dict[str, Any]) -> Run:
    match record.get("kind"):
        case "result":
            _add(run, from_fields(record, Result))
        case "attempt":
            result = from_fields(_field(record, "result", dict), Result)
            run.attempts[result.id] = result
        case "selected":
            run.selected, run.collection = _field(record, "ids", list[str]), from_fields(record, Collection)
        case "problem":
            run.problems.append(_field(record, "text", str))
        case "notice":
            run.notices.append(_field(record, "text", str))
        case "finished":
            run.finished = True
        case "run":
            raise ValueError("a second run begins here. Join runs with `npu-report merge`, not by concatenation.")
        case other:
            raise ValueError(f'unknown "kind" of line: {other!r:.50}.')
    return run


def _field(record: dict[str, Any], name: str, kind: type[T]) -> T:
    try:
        return msgspec.convert(record.get(name), kind)
    except msgspec.ValidationError as error:
        raise ValueError(f'"{name}": {error}.') from None
