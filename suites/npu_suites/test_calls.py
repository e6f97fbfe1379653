"""The operator calls of real models are right at their real sizes: those of --npu-calls, or else the shipped ones."""

from collections import defaultdict
from pathlib import Path

import pytest

from npu_conformance import Checker, RecordedCall, memory_needed, read_calls, replay_calls
from npu_suites.helpers.levels import compiles, full, standard
from pytest_npu import npu_settings

_SHIPPED = sorted(Path(__file__).with_name("recordings").glob("*.jsonl"))
_CALLS_BELOW_THE_FULL_LEVEL = 2

pytestmark = [
    pytest.mark.calls,
    pytest.mark.large_tensor(lambda calls: memory_needed(calls)[0], host=lambda calls: memory_needed(calls)[1]),
]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """One test for each operator of each file. Your own files are replayed whole, at every level."""
    settings, parameters = npu_settings(metafunc.config), []
    for file in settings.calls or _SHIPPED:
        by_operator = defaultdict(list)
        for call in read_calls(file):
            by_operator[call.operator].append(call)
        for operator, calls in by_operator.items():
            marks = [pytest.mark.npu_operator(operator.partition(".")[2])]
            if not settings.calls:
                marks.append(full if compiles(metafunc) and "decoding" not in file.stem else standard)
                calls = calls if settings.reaches("full") else _most_frequent(calls)
            if compiles(metafunc) and settings.backends == ("none",):
                marks.append(pytest.mark.npu_deselect)
            parameters.append(pytest.param(calls, id=f"{file.stem}-{operator}", marks=marks))
    metafunc.parametrize("calls", parameters)


def _most_frequent(calls: list[RecordedCall]) -> list[RecordedCall]:
    return sorted(calls, key=lambda call: -call.entry.count)[:_CALLS_BELOW_THE_FULL_LEVEL]


def test_eager(npu_checker: Checker, calls: list[RecordedCall]) -> None:
    replay_calls(npu_checker, calls)


def test_compiled(npu_checker: Checker, calls: list[RecordedCall], npu_backend: str) -> None:
    replay_calls(npu_checker, calls)
