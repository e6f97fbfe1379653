"""Every operator of PyTorch's op_db agrees with a float64 reference: eager and compiled, values and gradients.

Each family of inputs is a test of its own, so that a known failure in one hides none in another.
"""

from typing import TypeVar

import pytest
import torch

from npu_conformance import Checker, Target, check_refused
from npu_conformance.operators import Operator
from npu_suites.helpers.ops_matrix import Samples, Subject, parametrize_operators
from pytest_npu import npu_settings

# Samples cause warnings on purpose, such as that of a variance over one element.
pytestmark = [pytest.mark.ops, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")]
pytest_generate_tests = parametrize_operators
T = TypeVar("T")


@pytest.fixture
def samples(request: pytest.FixtureRequest, op: Operator, npu_dtype: torch.dtype) -> Samples:
    return Samples(npu_settings(request.config).level, op, npu_dtype)


def some(cases: list[T]) -> list[T]:
    return cases or pytest.skip("no input of this family is a valid call of the operator")


@pytest.mark.ops(subject=Subject.SAMPLES)
def test_eager(npu_checker: Checker, samples: Samples) -> None:
    """Outputs have the right values, shapes, dtypes, device and aliasing, and inputs are left alone."""
    npu_checker.check(samples.eager())


@pytest.mark.ops(subject=Subject.LAYOUTS)
def test_eager_layouts(npu_checker: Checker, samples: Samples) -> None:
    """The same for transposed, sliced, offset and expanded inputs."""
    npu_checker.check(some(samples.inputs.layouts()))


@pytest.mark.ops(subject=Subject.SIZES)
def test_eager_sizes(npu_checker: Checker, samples: Samples) -> None:
    """The same for empty and 0-d inputs, either side of vector widths and tile edges, and long reductions."""
    npu_checker.check(some(samples.inputs.sizes()))


@pytest.mark.ops(subject=Subject.VALUES)
def test_eager_values(npu_checker: Checker, samples: Samples) -> None:
    """The same for very small and very large values, ties and halves, one sign only, and integer limits."""
    npu_checker.check(some(samples.inputs.values()))


@pytest.mark.ops(subject=Subject.FORMS)
def test_eager_forms(npu_checker: Checker, samples: Samples) -> None:
    """The same in place, through out=, with scalar operands and with operands of two dtypes."""
    npu_checker.check(some(samples.inputs.forms()))


@pytest.mark.ops(subject=Subject.NONFINITE)
def test_eager_nonfinite(npu_checker: Checker, samples: Samples) -> None:
    """NaN and the infinities go in and come out as on the CPU."""
    npu_checker.check(some(samples.inputs.nonfinite()))


@pytest.mark.ops(subject=Subject.TINY)
def test_eager_tiny(npu_checker: Checker, samples: Samples) -> None:
    """Zeros keep their sign, and subnormal numbers are not taken for zero."""
    npu_checker.check(some(samples.inputs.tiny()))


@pytest.mark.ops(subject=Subject.STRIDES)
def test_eager_strides(npu_checker: Checker, samples: Samples) -> None:
    """Outputs have the strides that they have on the CPU."""
    if not samples.op.promises_strides:
        pytest.skip("PyTorch's CPU and meta kernels give this operator different strides")
    npu_checker.check_strides(samples.eager())


@pytest.mark.ops(subject=Subject.ERRORS)
def test_eager_errors(npu_target: Target, npu_device: torch.device, op: Operator, npu_dtype: torch.dtype) -> None:
    """A call that PyTorch must refuse is refused, with the same type of error."""
    if not check_refused(npu_target, npu_device, op.bad_calls(npu_device)):
        pytest.skip("op_db has no bad call of this operator for this device")


@pytest.mark.ops(subject=Subject.GRADIENTS)
def test_eager_gradients(npu_checker: Checker, samples: Samples) -> None:
    """The gradient of each input is right."""
    npu_checker.check(samples.eager_gradients())


@pytest.mark.ops(subject=Subject.SAMPLES)
def test_compiled(npu_checker: Checker, samples: Samples, npu_backend: str) -> None:
    """Compiled outputs are right too, and have eager mode's strides."""
    npu_checker.check_columns(samples.compiled())


@pytest.mark.ops(subject=Subject.NONFINITE)
def test_compiled_nonfinite(npu_checker: Checker, samples: Samples, npu_backend: str) -> None:
    """Compiled code treats NaN and the infinities as the CPU does."""
    npu_checker.check_columns(some(samples.inputs.nonfinite_pack()))


@pytest.mark.ops(subject=Subject.GRADIENTS)
def test_compiled_gradients(npu_checker: Checker, samples: Samples, npu_backend: str) -> None:
    """The compiled backward pass gives the right gradients."""
    npu_checker.check_columns(samples.compiled(gradients=True))
