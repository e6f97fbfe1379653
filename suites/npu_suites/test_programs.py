"""Compiled code agrees with eager mode on generated programs: views, writes, indexing, casts and reductions."""

from __future__ import annotations

import pytest

from npu_conformance.checking import Checker
from npu_conformance.programs import THEMES, Hunt, fixed_programs
from npu_suites.levels import full, standard
from pytest_npu import npu_settings

pytestmark = pytest.mark.programs

_PACKS_PER_THEME = 3
_PROGRAMS_PER_PACK = 12
_SMOKE = {("mutation", 0)}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    settings = npu_settings(metafunc.config)
    if "seconds" in metafunc.fixturenames:
        seconds = settings.search / len(THEMES)
        # The last pack is still shrunk after the time is up.
        limit = pytest.mark.npu_timeout(settings.timeout and seconds + settings.timeout)
        metafunc.parametrize(
            ("theme", "seconds"), [pytest.param(each, seconds, id=each, marks=limit) for each in THEMES]
        )


@pytest.fixture
def hunt(npu_checker: Checker, npu_backend: str, npu_listed: bool) -> Hunt:
    return Hunt(npu_checker, shrinks=not npu_listed)


@pytest.mark.parametrize(
    ("theme", "pack"),
    [
        pytest.param(theme, pack, marks=() if (theme, pack) in _SMOKE else standard)
        for theme in THEMES
        for pack in range(_PACKS_PER_THEME)
    ],
)
def test_programs(hunt: Hunt, theme: str, pack: int) -> None:
    """The same programs in every run, so that an expectation can list a pack."""
    hunt.check(fixed_programs(theme, pack, _PROGRAMS_PER_PACK))
    hunt.conclude()


@full
def test_search(hunt: Hunt, theme: str, seconds: float, npu_seed: int) -> None:
    """New programs for as long as --npu-search allows."""
    hunt.search(theme, npu_seed, seconds)
    hunt.conclude()
