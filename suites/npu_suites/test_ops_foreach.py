"""Every `_foreach_*` function agrees with a float64 reference, for each overload and each kind of list."""

import pytest
import torch

from npu_conformance import Case, Checker, dtypes
from npu_conformance.operators import ForeachFunction, all_foreach_functions
from npu_suites.helpers.levels import marker_arguments, parametrize_with_dtype, standard
from pytest_npu import npu_settings

pytestmark = [pytest.mark.ops, standard]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    settings, gradients = npu_settings(metafunc.config), marker_arguments(metafunc, "ops").get("gradients")
    usual = (*dtypes.FLOATS, "int64", "int32") if settings.reaches("full") else (*dtypes.FLOATS, "int32")
    parameters = [
        pytest.param(each, getattr(torch, dtype), id=f"{each.name}-{dtype}", marks=pytest.mark.npu_operator(each.name))
        for each in all_foreach_functions()
        if not (gradients and each.in_place)
        for dtype in settings.dtypes or usual[: 1 if gradients else None]
        if dtype in dtypes.FLOATS or not gradients
    ]
    parametrize_with_dtype(metafunc, "function", parameters)


def some(cases: list[Case]) -> list[Case]:
    return cases or pytest.skip("the CPU takes no such call of this function")


def test_eager(npu_checker: Checker, function: ForeachFunction, npu_dtype: torch.dtype) -> None:
    npu_checker.check(some(function.cases(npu_dtype)))


@pytest.mark.ops(gradients=True)
def test_eager_gradients(npu_checker: Checker, function: ForeachFunction, npu_dtype: torch.dtype) -> None:
    npu_checker.check(some(function.cases(npu_dtype, gradients=True)))
