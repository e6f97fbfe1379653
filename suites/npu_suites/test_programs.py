"""Compiled code agrees with eager mode on generated programs: views, writes, indexing, casts and reductions."""

import pytest

from npu_conformance import Checker
from npu_conformance.programs import THEMES, Fuzzer, fixed_programs
from npu_suites.helpers.levels import full, standard
from pytest_npu import npu_settings

pytestmark = [pytest.mark.programs, pytest.mark.filterwarnings("ignore::FutureWarning")]

_PACKS_PER_THEME = 2
_PROGRAMS_PER_PACK = 12
_SMOKE = {("mutation", 1)}
# Stock Inductor or a backend of torch_npu miscompiles these. Each is a test of its own, so that listing it excuses no
# other program of its pack.
_APART = {
    ("mutation", 0): (1, 2, 5, 10, 11),
    ("mutation", 1): (6, 10),
    ("integers", 0): (6, 11),
    ("integers", 1): (6, 7, 11),
    ("mixed", 0): (2, 8),
    ("mixed", 1): (4, 5),
    ("nonfinite", 0): (3, 7, 10),
    ("nonfinite", 1): (0, 1, 6, 7, 10),
    ("gradients", 0): (3, 5, 6),
    ("gradients", 1): (7,),
    ("calls", 0): (1, 4, 8, 10),
    ("calls", 1): (5, 8),
    ("axes", 0): (6, 11),
    ("axes", 1): (3, 7, 10),
    ("views", 0): (1, 5, 9, 10, 11),
    ("views", 1): (0,),
    ("inference", 0): (2, 3),
    ("inference", 1): (0, 5, 6),
}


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
def fuzzer(npu_checker: Checker, npu_backend: str, npu_listed: bool) -> Fuzzer:
    return Fuzzer(npu_checker, shrinks=not npu_listed)


def _at_its_level(theme: str, pack: int, *program: int) -> object:
    return pytest.param(theme, pack, *program, marks=() if (theme, pack) in _SMOKE else standard)


@pytest.mark.parametrize(
    ("theme", "pack"), [_at_its_level(theme, pack) for theme in THEMES for pack in range(_PACKS_PER_THEME)]
)
def test_programs(fuzzer: Fuzzer, theme: str, pack: int) -> None:
    """The same programs in every run, so that an expectation can list a pack."""
    programs = fixed_programs(theme, pack, _PROGRAMS_PER_PACK)
    fuzzer.check([program for at, program in enumerate(programs) if at not in _APART.get((theme, pack), ())])
    fuzzer.conclude()


@pytest.mark.parametrize(
    ("theme", "pack", "at"), [_at_its_level(*pack, at) for pack, apart in _APART.items() for at in apart]
)
def test_program(fuzzer: Fuzzer, theme: str, pack: int, at: int) -> None:
    fuzzer.check(fixed_programs(theme, pack, at + 1)[at:])
    fuzzer.conclude()


@full
def test_search(fuzzer: Fuzzer, theme: str, seconds: float, npu_seed: int) -> None:
    """New programs for as long as --npu-search allows."""
    fuzzer.search(theme, npu_seed, seconds)
    fuzzer.conclude()
