"""Converts records to and from JSON. msgspec checks the types, and `json` keeps lone surrogates as ASCII escapes."""

import contextlib
import json
from typing import Any, TypeVar

import msgspec

from npu_reports.records import FIGURE_LABELS

T = TypeVar("T")
_NUMBERS = ("duration", *FIGURE_LABELS.values())


def to_json(data: dict[str, Any]) -> str:
    """Strict JSON, which has no infinity and no NaN. They become "inf", "-inf" and "nan"."""
    # msgspec is several times faster, but writes null for those numbers and does not escape text.
    with contextlib.suppress(UnicodeEncodeError):
        if (text := msgspec.json.encode(data)).isascii() and msgspec.json.decode(text) == data:
            return text.decode()
    strict = json.loads(json.dumps(data), parse_constant=lambda name: str(float(name)))
    return json.dumps(strict, separators=(",", ":"))


def from_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # it refuses the escape of a lone surrogate
        return json.loads(text)


def fields_of(record: object) -> dict[str, Any]:
    return msgspec.to_builtins(record, enc_hook=float)  # the hook is for numpy's numbers


def from_fields(data: dict[str, Any], kind: type[T]) -> T:
    """Raises ValueError, which names the wrong field."""
    with contextlib.suppress(msgspec.ValidationError):
        return msgspec.convert(data, kind)  # most records need none of the rules below
    try:
        return msgspec.convert(_normalised(data), kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}.") from None


def _normalised(data: dict[str, Any]) -> dict[str, Any]:
    """Apply the format's own rules: null is the default, a number may be "inf" or "nan", and settings are text."""
    fields = {name: value for name, value in data.items() if value is not None}
    cases = fields.get("cases")
    for numbers in (fields, *(cases if isinstance(cases, list) else ())):
        for name in _NUMBERS if isinstance(numbers, dict) else ():
            if type(value := numbers.get(name)) is str and value in ("inf", "-inf", "nan"):
                numbers[name] = float(value)
    for name in ("properties", "environment", "configuration"):
        if isinstance(fields.get(name), dict):
            fields[name] = {key: str(value) for key, value in fields[name].items()}
    return fields
