"""Makes a test's output safe to show: no control characters, and a bounded length."""

import re

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# What XML 1.0 forbids, what a terminal would obey, and what reverses the direction of the text after it.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` without colour codes, and with other control characters spelled out as Python escapes."""
    if text.isprintable():
        return text
    text = _COLOUR_CODE.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found.group())[1:-1], text)


def bounded(text: str, limit: int) -> str:
    """Printable text of about `limit` characters. The middle is cut: the two ends of a traceback matter most."""
    half = limit // 2
    if len(text) <= limit:
        text = printable(text)
        if len(text) <= limit:
            return text
    head, tail = printable(text[:half])[:half], printable(text[-half:])[-half:]
    return f"{head}\n[... cut from {len(text):,} characters ...]\n{tail}"


def one_line(text: str, limit: int = 300) -> str:
    if len(text) <= limit and text.isprintable():
        return text
    line = " ".join(printable(text[: limit * 4]).split())
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 3] + "..."


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB"


def some_of(names: list[str], shown: int = 3) -> str:
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def first_lines(lines: list[str], shown: int) -> list[str]:
    return lines if len(lines) <= shown else [*lines[:shown], f"and {len(lines) - shown:,} more"]
