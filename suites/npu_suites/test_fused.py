"""torch_npu's fused `npu_*` operators agree with plain float64 references: eager and compiled, values and gradients."""

from typing import Any

import pytest
import torch

from npu_conformance import Checker, Target, features, map_leaves
from npu_suites.helpers.fused_calls import CALLS, FusedCall
from npu_suites.helpers.levels import compiles, full, marker_arguments, parametrize_with_dtype, standard
from pytest_npu import npu_settings

pytestmark = pytest.mark.fused


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Each operator's first call, in float16, comes one level before its others."""
    asked, marked = npu_settings(metafunc.config).dtypes, marker_arguments(metafunc, "fused")
    first_calls = {call.operator: call for call in reversed(CALLS)}
    early, late = [] if marked.get("smoke") else [standard], [full if compiles(metafunc) else standard]
    parameters = [
        pytest.param(
            call,
            getattr(torch, dtype),
            id=f"{call.operator}-{call.variant}-{dtype}",
            marks=[
                pytest.mark.npu_operator(call.operator),
                *([pytest.mark.skip(reason=call.not_compiled)] if call.not_compiled and compiles(metafunc) else []),
                *(
                    early
                    if call is first_calls[call.operator] and (asked or dtype == "float16") and not call.needs_a5
                    else late
                ),
            ],
        )
        for call in CALLS
        if call.trains or not marked.get("gradients")
        if call.returns or not marked.get("meta")
        for dtype in call.dtypes
        if not asked or dtype in asked
    ]
    parametrize_with_dtype(metafunc, "call", parameters)


@pytest.fixture(autouse=True)
def _operator_exists(npu_target: Target, call: FusedCall) -> None:
    kernels = features.A5_KERNELS if call.needs_a5 else features.FUSED_KERNELS
    features.require(npu_target, features.operator(call.operator), kernels)


@pytest.mark.fused(smoke=True)
def test_eager(npu_checker: Checker, call: FusedCall, npu_dtype: torch.dtype) -> None:
    npu_checker.check([call.case(npu_dtype)])


@pytest.mark.fused(gradients=True)
def test_eager_gradients(npu_checker: Checker, call: FusedCall, npu_dtype: torch.dtype) -> None:
    npu_checker.check([call.case(npu_dtype, gradients=True)])


@pytest.mark.fused(meta=True)
def test_meta_kernel(call: FusedCall, npu_dtype: torch.dtype) -> None:
    """The shapes and dtypes that a compiler is told to expect are the right ones."""

    def on_meta(value: Any) -> Any:
        return value.to("meta") if isinstance(value, torch.Tensor) else value

    def described(output: Any) -> Any:
        return map_leaves(lambda tensor: f"{tensor.dtype} {list(tensor.shape)}", output)

    case = call.case(npu_dtype)
    assert case.reference is not None
    predicted = case.function(*map_leaves(on_meta, case.args), **map_leaves(on_meta, case.kwargs))
    assert described(predicted) == described(case.reference(*case.args, **case.kwargs))


def test_compiled(npu_checker: Checker, call: FusedCall, npu_dtype: torch.dtype, npu_backend: str) -> None:
    npu_checker.check([call.case(npu_dtype)])


@pytest.mark.fused(gradients=True)
def test_compiled_gradients(npu_checker: Checker, call: FusedCall, npu_dtype: torch.dtype, npu_backend: str) -> None:
    npu_checker.check([call.case(npu_dtype, gradients=True)])
