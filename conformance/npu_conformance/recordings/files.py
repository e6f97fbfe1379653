"""Reads and writes files of calls: ours, and PyTorch's operator logs."""

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from npu_conformance.errors import OptionError
from npu_conformance.recordings import pytorch_logs
from npu_conformance.recordings.entries import FORMAT, VERSION, CallEntry, Header


@dataclass(frozen=True)
class RecordedCall:
    entry: CallEntry
    path: Path
    line: int

    @property
    def operator(self) -> str:
        """Without the overload."""
        return self.entry.operator.rpartition(".")[0]

    @property
    def elements(self) -> int:
        return sum(tensor.elements for tensor in self.entry.tensors)

    def __str__(self) -> str:
        return f"{self.path.name}:{self.line}"


def read_calls(path: str | os.PathLike[str]) -> list[RecordedCall]:
    """Raises OptionError with the file, the line and the cause."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise OptionError(f"{path}: cannot be read as UTF-8 text: {error}") from None
    return list(_parse(Path(path), text))


@functools.cache  # the text is in the key, because a process may record to the same path again
def _parse(path: Path, text: str) -> list[RecordedCall]:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    parse = pytorch_logs.LogParser() if lines and lines[0][1].startswith(pytorch_logs.HEADING) else _Parser()
    calls = []
    for number, line in lines:
        try:
            entry = parse(line)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise OptionError(f"{path}:{number}: {error}") from None
        if entry:
            calls.append(RecordedCall(entry, path, number))
    if not calls:
        raise OptionError(f"{path}: the file holds no call")
    return calls


class _Parser:
    def __init__(self) -> None:
        self._header: Header | None = None

    def __call__(self, line: str) -> CallEntry | None:
        if self._header:
            return msgspec.json.decode(line, type=CallEntry)
        expected = f"expected the header that record_calls writes, or {pytorch_logs.HEADING!r} of PyTorch's logs"
        try:
            self._header = msgspec.json.decode(line, type=Header)
        except msgspec.DecodeError as error:
            raise ValueError(f"{expected}: {error}") from None
        if self._header.format != FORMAT:
            raise ValueError(f"{expected}: its format is {self._header.format!r}")
        if not 1 <= self._header.version <= VERSION:
            raise ValueError(
                f"the file has version {self._header.version}, and this pytest-npu reads up to {VERSION}. Upgrade it"
            )
        return None


def lines_of(header: Header, entries: Iterable[CallEntry]) -> Iterator[bytes]:
    return (msgspec.json.encode(each) + b"\n" for each in (header, *entries))
