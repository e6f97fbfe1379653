"""Parameters of which only some belong to the smoke level."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import pytest

standard = pytest.mark.npu_level("standard")
full = pytest.mark.npu_level("full")


def names(every: Iterable[str], smoke: Collection[str]) -> list[Any]:
    return [pytest.param(name, marks=() if name in smoke else standard) for name in every]
