"""Reads the arguments of our markers, with errors that name the marker and the test."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import pytest

T = TypeVar("T")


def values(node: pytest.Item, name: str, parse: Callable[[Any], T]) -> list[T] | None:
    """The closest marker's arguments, which may come in one list. None if the test has no such marker."""
    marker = node.get_closest_marker(name)
    return None if marker is None else _parsed(node, marker, parse)


def of_every(node: pytest.Item, name: str, parse: Callable[[str], T]) -> list[T]:
    """The arguments of all such markers: on the test, its parameters, its class and its module."""
    return [each for marker in node.iter_markers(name) for each in _parsed(node, marker, lambda text: parse(str(text)))]


def _parsed(node: pytest.Item, marker: pytest.Mark, parse: Callable[[Any], T]) -> list[T]:
    name = marker.name
    given = [*marker.args, *marker.kwargs.values()]
    if len(given) == 1 and isinstance(given[0], (list, tuple)):
        given = list(given[0])
    try:
        if not given:
            raise ValueError("it needs an argument")
        return list(dict.fromkeys(map(parse, given)))
    except ValueError as error:
        raise pytest.UsageError(f"{node.nodeid}: @pytest.mark.{name}: {error}") from error


def value(node: pytest.Item, name: str, parse: Callable[[str], T], default: T) -> T:
    given = values(node, name, lambda argument: parse(str(argument)))
    if given and len(given) > 1:
        raise pytest.UsageError(f"{node.nodeid}: @pytest.mark.{name}: it takes one argument")
    return given[0] if given else default
