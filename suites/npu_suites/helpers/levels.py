"""Parameters of which a level or the options take only some."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pytest

from pytest_npu import npu_settings

standard = pytest.mark.npu_level("standard")
full = pytest.mark.npu_level("full")
# For the fixture `npu_grad_mode`. Both modes run the same graph passes, so the standard level takes the stricter one.
without_grad = pytest.mark.parametrize(
    "npu_grad_mode", [pytest.param("no_grad", marks=full), "inference_mode"], indirect=True
)


def names(every: Iterable[str], smoke: Collection[str]) -> list[Any]:
    return [pytest.param(name, marks=() if name in smoke else standard) for name in every]


def marker_arguments(metafunc: pytest.Metafunc, suite: str) -> Mapping[str, Any]:
    """The keywords that the test gives to the marker of its suite."""
    return next(metafunc.definition.iter_markers(suite)).kwargs


def compiles(metafunc: pytest.Metafunc) -> bool:
    return "npu_backend" in metafunc.fixturenames


def parametrize_with_dtype(metafunc: pytest.Metafunc, name: str, pairs: list[Any]) -> None:
    """A test with no pair, or no backend to compile with, is left out. pytest would skip it for no useful reason."""
    if not pairs or (compiles(metafunc) and npu_settings(metafunc.config).backends == ("none",)):
        pairs = [pytest.param(None, None, id="nothing", marks=pytest.mark.npu_deselect)]
    metafunc.parametrize((name, "npu_dtype"), pairs)
