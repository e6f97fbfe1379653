"""Byte counts as people write and read them."""

import math
import re
from fractions import Fraction

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)
_PREFIXES = "kmgt"


def parse_size(size: object) -> int:
    """Bytes for 4096, "12GB" or "512 MiB". As in PyTorch's largeTensorTest, a GB is 1024**3 bytes."""
    if isinstance(size, (int, float)) and not isinstance(size, bool) and 0 <= size < math.inf:
        return math.ceil(size)
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        power = _PREFIXES.index(match[2].lower()) + 1 if match[2] else 0
        return math.ceil(Fraction(match[1]) * 1024**power)
    raise ValueError(f'{size!r} is not a size: give a number of bytes, or text such as "12GB" or "512 MiB"')


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES))
    return f"{size / 1024**power:.1f} {_PREFIXES[power - 1].upper()}iB" if power else f"{size} B"
