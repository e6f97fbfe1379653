"""Every operator of PyTorch's op_db agrees with a float64 reference: eager and compiled, values and gradients."""

from __future__ import annotations

import pytest
import torch

from npu_conformance.checking import Checker
from npu_conformance.operators import Operator
from npu_suites.ops_matrix import Samples, parametrize_operators

# Samples provoke warnings on purpose, such as that of a variance over one element.
pytestmark = [pytest.mark.ops, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")]
pytest_generate_tests = parametrize_operators


@pytest.fixture
def samples(request: pytest.FixtureRequest, op: Operator, npu_dtype: torch.dtype) -> Samples:
    return Samples(request.config, op, npu_dtype)


def test_eager(npu_checker: Checker, samples: Samples) -> None:
    """Outputs have the right values, shapes, dtypes, device and aliasing, and inputs are left alone."""
    npu_checker.check(samples.eager())


def test_eager_gradients(npu_checker: Checker, samples: Samples) -> None:
    """The gradient of each input is right."""
    npu_checker.check(samples.eager(gradients=True))


def test_eager_strides(npu_checker: Checker, samples: Samples) -> None:
    """Outputs have the strides that they have on the CPU. Apart from values, so that it hides no wrong one."""
    npu_checker.check_strides(samples.eager())


def test_eager_nonfinite(npu_checker: Checker, samples: Samples) -> None:
    """An elementwise function treats NaN and the infinities as the CPU does."""
    npu_checker.check(samples.nonfinite())


def test_compiled(npu_checker: Checker, samples: Samples, npu_backend: str) -> None:
    """Compiled outputs are right too, and have eager mode's strides."""
    npu_checker.check(*samples.compiled())


def test_compiled_gradients(npu_checker: Checker, samples: Samples, npu_backend: str) -> None:
    """The compiled backward pass gives the right gradients."""
    npu_checker.check(*samples.compiled(gradients=True))
