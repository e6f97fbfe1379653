"""Reads users' text files, and replaces files atomically."""

import contextlib
import io
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from npu_reports.errors import ReportError


def cannot(action: str, path: Path, error: OSError) -> ReportError:
    return ReportError(f"cannot {action} {path}: {error.strerror or error}")


@contextlib.contextmanager
def open_text(path: Path, errors: str = "strict", newline: str | None = None) -> Iterator[TextIO]:
    """Open a user's file. It is UTF-8, or UTF-16 if PowerShell wrote it, with or without a byte order mark."""
    try:
        with (
            open(path, "rb") as file,
            io.TextIOWrapper(file, json.detect_encoding(file.peek()), errors, newline) as text,
        ):
            yield text
    except OSError as error:
        raise cannot("read", path, error) from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ReportError(f"{path}:{line}: this line is not UTF-8. Save the file as UTF-8.") from error


def read_text(path: Path) -> str:
    """The file's text, with its own line ends."""
    with open_text(path, newline="") as file:
        return file.read()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` if the block ends without an error. Otherwise `path` stays as it was."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:100]}.{os.getpid()}.partial")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # Renaming over /dev/null or a pipe would destroy it.
            with open(path, "wb") as file:
                yield file
            return
        with contextlib.suppress(FileExistsError):  # the parent is a file, and `open` gives a clearer error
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
