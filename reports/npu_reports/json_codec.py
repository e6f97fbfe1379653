"""Records to and from plain JSON data. Reading checks each type, and raises ValueError with the field's name."""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
import sys
from typing import Any

from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures, Result, RunInfo

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
_RESULT_FIELDS = [entry.name for entry in dataclasses.fields(Result)]
_result_values = operator.attrgetter(*_RESULT_FIELDS)
_USUAL_CASES = set(itertools.product([str], *[[float, type(None)]] * 4, [int, type(None)]))
_REQUIRED: Any = object()
_JSON_NAMES = {str: "a string", int: "an integer", bool: "true or false", list: "a list", dict: "an object"}


def from_number(value: float | None) -> float | str | None:
    """JSON has no infinity and no NaN, so they become "inf", "-inf" and "nan"."""
    if value is None:
        return None
    return float(value) if math.isfinite(value) else str(float(value))


def from_result(result: Result) -> dict[str, Any]:
    data = dict(zip(_RESULT_FIELDS, _result_values(result), strict=True))
    data["duration"] = from_number(result.duration)
    data["properties"] = _texts(result.properties)
    data["cases"] = [
        {
            "name": case.name,
            "eager_error": from_number(case.eager_error),
            "compiled_error": from_number(case.compiled_error),
            "difference": from_number(case.difference),
            "bound": from_number(case.bound),
            "kernels": case.kernels,
        }
        for case in result.cases
    ]
    return data


def from_info(info: RunInfo) -> dict[str, Any]:
    return dataclasses.asdict(info)


def to_result(data: dict[str, Any]) -> Result:
    observed = field(data, "observed", str, None)
    return Result(
        id=field(data, "id", str),
        outcome=_outcome(field(data, "outcome", str)),
        duration=_number(data, "duration") or 0.0,
        message=field(data, "message", str, ""),
        details=field(data, "details", str, ""),
        output=field(data, "output", str, ""),
        observed=_outcome(observed) if observed else None,
        reason=field(data, "reason", str, ""),
        suite=_label(data, "suite"),
        operator=_label(data, "operator"),
        dtype=_label(data, "dtype"),
        backend=_label(data, "backend"),
        host=_label(data, "host"),
        cards=list_of(data, "cards", int),
        cases=[*map(_case, list_of(data, "cases", dict))],
        kernels=field(data, "kernels", int, None),
        fallbacks=list_of(data, "fallbacks", str),
        used_device=field(data, "used_device", bool, None),
        notes=list_of(data, "notes", str),
        properties=_texts(field(data, "properties", dict, {})),
        unverified=field(data, "unverified", bool, False),
        rerun=field(data, "rerun", str, ""),
        attachments=list_of(data, "attachments", str),
    )


def to_info(data: dict[str, Any]) -> RunInfo:
    shard = list_of(data, "shard", int)
    return RunInfo(
        environment=_texts(field(data, "environment", dict)),
        stand_in=field(data, "stand_in", str, ""),
        configuration=_texts(field(data, "configuration", dict, {})),
        shard=to_shard(shard) if shard else None,
        started=field(data, "started", str, ""),
        host=field(data, "host", str, ""),
    )


def to_shard(numbers: list[int]) -> tuple[int, int]:
    if len(numbers) != 2 or not 1 <= numbers[0] <= numbers[1] <= 1_000_000:
        raise ValueError('"shard" must be two numbers I and N, with I from 1 to N.')
    return numbers[0], numbers[1]


def field(data: dict[str, Any], name: str, kind: type, default: Any = _REQUIRED) -> Any:
    value = data.get(name)
    if type(value) is kind:
        return value
    if value is not None:
        raise ValueError(f'"{name}" must be {_JSON_NAMES[kind]}, not {value!r:.60}.')
    if default is _REQUIRED:
        raise ValueError(f'"{name}" is missing.')
    return default


def list_of(data: dict[str, Any], name: str, kind: type) -> list[Any]:
    values = field(data, name, list, [])
    for value in values:
        if type(value) is not kind:
            raise ValueError(f'each of "{name}" must be {_JSON_NAMES[kind]}, not {value!r:.60}.')
    return values


def _case(data: dict[str, Any]) -> CaseFigures:
    get = data.get
    eager, compiled, difference, bound = get("eager_error"), get("compiled_error"), get("difference"), get("bound")
    name, kernels = get("name", 0), get("kernels")
    # A run has a million cases, so the usual ones are checked in a single step.
    if (type(name), type(eager), type(compiled), type(difference), type(bound), type(kernels)) not in _USUAL_CASES:
        name, kernels = field(data, "name", str), field(data, "kernels", int, None)
        eager, compiled = _number(data, "eager_error"), _number(data, "compiled_error")
        difference, bound = _number(data, "difference"), _number(data, "bound")
    return CaseFigures(sys.intern(name), eager, compiled, difference, bound, kernels)


def _number(data: dict[str, Any], name: str) -> float | None:
    value = data.get(name)
    if value is None or type(value) is float:
        return value
    if type(value) is int or value in ("inf", "-inf", "nan"):
        return float(str(value))
    raise ValueError(f'"{name}" must be a number, "inf", "-inf" or "nan", not {value!r:.60}.')


def _label(data: dict[str, Any], name: str) -> str | None:
    value = field(data, name, str, None)
    return value and sys.intern(value)


def _outcome(name: str) -> Outcome:
    if name not in _OUTCOMES:
        raise ValueError(f"unknown outcome {name!r:.60}. The outcomes are {', '.join(_OUTCOMES)}.")
    return _OUTCOMES[name]


def _texts(values: dict[Any, Any]) -> dict[str, str]:
    return {str(name): str(value) for name, value in values.items()} if values else {}
