"""A graph pass changes no result: not of a program that it rewrites, and not of a program that nearly matches."""

import dataclasses
import itertools
from dataclasses import dataclass

import pytest

from npu_conformance import Checker, grad_mode
from npu_reports.defects import listed_tests
from npu_suites.helpers.levels import full, standard
from npu_suites.helpers.rewrites import REWRITES
from npu_suites.helpers.rewrites.rewrite import Rewrite, Snippet
from pytest_npu import npu_settings

pytestmark = [pytest.mark.rewrites, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")]

_SMOKE = {"sum_of_a_stack-dynamic", "nested_cat-written"}
_GROWTHS = (0, 3)


@dataclass(frozen=True)
class Group:
    """Programs of one rewrite that are compiled together. torch_npu runs most passes only with gradients off."""

    rewrite: Rewrite
    kind: str

    @property
    def name(self) -> str:
        return f"{self.rewrite.name}-{self.kind}"

    @property
    def snippets(self) -> list[Snippet]:
        return {"written": self.rewrite.as_written, "varied": self.rewrite.varied}.get(self.kind, self.rewrite.typical)

    def check(self, checker: Checker, snippets: list[Snippet]) -> None:
        __tracebackhide__ = True
        gradients, dynamic = self.kind == "gradients", self.kind == "dynamic"
        growths = _GROWTHS if dynamic else (0,)
        if self.kind != "written":
            snippets = [each for each in snippets if all(each.is_valid(gradients, growth) for growth in growths)]
        if not snippets:
            pytest.skip("eager mode refuses this variation on the CPU")
        columns = [[each.case(gradients, growth) for growth in growths] for each in snippets]
        with grad_mode({"gradients": "grad", "varied": "inference_mode"}.get(self.kind, "no_grad")):
            dataclasses.replace(checker, dynamic=dynamic).check_columns(columns)


GROUPS = [Group(each, kind) for each in REWRITES.values() for kind in ("written", "varied", "dynamic", "gradients")]


def is_listed(group: Group, snippet: Snippet, backend: str) -> bool:
    """A program with a known defect is a test of its own, so that its entry excuses no other program."""
    return f"npu_suites/test_rewrites.py::test_program[{group.name}-{snippet.key}-*]" in listed_tests(backend)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    calls = []
    for backend, group in itertools.product(npu_settings(metafunc.config).backends, GROUPS):
        packed = [each for each in group.snippets if not is_listed(group, each, backend)]
        if metafunc.function is test_programs and packed:
            level = () if group.name in _SMOKE else standard
            calls.append(pytest.param(group, packed, backend, id=f"{group.name}-{backend}", marks=level))
        elif metafunc.function is test_program:
            for each in group.snippets:
                level = full if each in packed else standard
                calls.append(pytest.param(group, [each], backend, id=f"{group.name}-{each.key}-{backend}", marks=level))
    metafunc.parametrize(("group", "snippets", "npu_backend"), calls)


def test_programs(npu_checker: Checker, group: Group, snippets: list[Snippet], npu_backend: str) -> None:
    group.check(npu_checker, snippets)


def test_program(npu_checker: Checker, group: Group, snippets: list[Snippet], npu_backend: str) -> None:
    """Alone in its graph, where no other program changes what the passes see."""
    group.check(npu_checker, snippets)
