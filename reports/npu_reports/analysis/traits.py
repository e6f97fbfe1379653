"""The traits of a device's arithmetic, which tests record as properties."""

from collections import defaultdict
from collections.abc import Iterable

from npu_reports.records import TRAIT, Result


def traits_of(results: Iterable[Result]) -> dict[str, str]:
    """By name. Where backends or machines disagree, each value is followed by those that gave it."""
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for result in results:
        for name, value in result.properties.items():
            if name.startswith(TRAIT):
                found[name.removeprefix(TRAIT)][value].add(result.backend or "eager")
    return {name: _said(values) for name, values in sorted(found.items())}


def _said(values: dict[str, set[str]]) -> str:
    if len(values) == 1:
        return next(iter(values))
    return ", ".join(f"{value} ({' and '.join(sorted(sides))})" for value, sides in sorted(values.items()))
