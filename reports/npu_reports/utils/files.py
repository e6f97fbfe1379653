"""Opening files that people hand over, and replacing files so that a reader never sees half of one."""

from __future__ import annotations

import codecs
import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from npu_reports.errors import ReportError


def cannot(action: str, path: Path, error: OSError) -> ReportError:
    return ReportError(f"cannot {action} {path}: {error.strerror or error}")


def encoding_of(start: bytes) -> str:
    """UTF-8, unless a byte order mark says UTF-16, as PowerShell's redirection does."""
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_start(path: Path, size: int = 4096) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(size)
    except OSError as error:
        raise cannot("read", path, error) from error


def read_text(path: Path) -> str:
    """The file's text, with its own line ends."""
    data = read_start(path, -1)
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ReportError(f"{path}:{line}: this line is not UTF-8. Save the file as UTF-8.") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends well. Otherwise `path` stays as it was."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:100]}.{os.getpid()}.partial")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # Renaming over /dev/null or a pipe would destroy it.
            with open(path, "wb") as file:
                yield file
            return
        with contextlib.suppress(FileExistsError):  # a file is in the way: `open` says so more plainly
            target.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        raise cannot("write", path, error) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
