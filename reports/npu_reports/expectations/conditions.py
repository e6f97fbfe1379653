"""The conditions of an expectation: names that may hold a wildcard, and versions."""

import functools
import re
from collections.abc import Mapping

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from npu_reports.expectations.patterns import fits, pieces_of
from npu_reports.names import LEVELS, PRECISIONS, TARGETS

NAMES = ("target", "chip", "backend", "level", "precision")
VERSIONS = ("torch", "torch_npu", "cann", "cuda")
_CHOICES = {"target": TARGETS, "level": LEVELS, "precision": PRECISIONS}

_PLAIN_VERSION = re.compile(r"\d[\w.+]*?(?=(\.\*)?$)")
# CANN's "8.2.RC1.alpha003" and "8.0.T13" are no Python versions, but they begin with one.
_LEADING_VERSION = re.compile(r"\d+(\.\d+)*(\.?rc\d+)?")


def check(key: str, value: str) -> None:
    """Raise ValueError for a condition that could never hold as it is written."""
    if key in NAMES and "," in value:
        raise ValueError(f'`{key}` takes one name or a list of them, such as ["a", "b"], not {value!r}.')
    if key in _CHOICES and not any(name_holds(value, choice) for choice in _CHOICES[key]):
        raise ValueError(f"unknown {key} {value!r}. The {key}s are {', '.join(_CHOICES[key])}.")
    if key in VERSIONS and not _PLAIN_VERSION.match(value):
        try:
            SpecifierSet(value)
        except InvalidSpecifier:
            raise ValueError(f'`{key}` must be a version such as "2.9" or a range such as ">=2.7,<2.10".') from None


def hold(conditions: Mapping[str, tuple[str, ...]], environment: Mapping[str, str]) -> bool:
    """Whether all conditions but the backend hold. That one depends on the test."""
    for key, wanted in conditions.items():
        holds = version_holds if key in VERSIONS else name_holds
        if key != "backend" and not any(holds(value, environment.get(key, "none")) for value in wanted):
            return False
    return True


@functools.cache
def name_holds(wanted: str, actual: str) -> bool:
    return fits(pieces_of(wanted.lower()), actual.strip().lower())


@functools.cache
def version_holds(wanted: str, actual: str) -> bool:
    wanted, actual = wanted.lower(), actual.strip().lower().removeprefix("v")
    if plain := _PLAIN_VERSION.match(wanted):
        return re.match(re.escape(plain.group()) + r"(?!\d)", actual) is not None
    leading = _LEADING_VERSION.match(actual)
    if leading is None:
        return False
    try:
        version = Version(actual)
    except InvalidVersion:
        version = Version(leading.group())
    for clause in SpecifierSet(wanted):
        # By Python's rules 8.3.RC1 is neither ">=8.3" nor "<8.3". Against a bare number only the number counts.
        bare = re.fullmatch(r"[\d.*]+", clause.version)
        if not clause.contains(version.base_version if bare else version, prereleases=True):
            return False
    return True
