"""Every operator of PyTorch's op_db agrees with a float64 reference: eager and compiled, values and gradients.

Each family of inputs is a test of its own, so that a known failure in one hides none in another.
"""

from collections.abc import Callable
from typing import TypeVar

import pytest
import torch

from npu_conformance import Checker, Outcome, Target, check_refused, formats, traits
from npu_conformance.dtypes import FLOATS
from npu_conformance.operators import Operator
from npu_suites.helpers.device_modes import deterministic_mode, in_private_formats
from npu_suites.helpers.levels import standard, without_grad
from npu_suites.helpers.ops_matrix import Samples, Subject, parametrize_operators
from npu_suites.helpers.traits import TraitCheck
from pytest_npu import npu_settings

# Samples cause warnings on purpose, such as that of a variance over one element.
pytestmark = [pytest.mark.ops, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")]
pytest_generate_tests = parametrize_operators
T = TypeVar("T")


@pytest.fixture
def trait(npu_target: Target, npu_device: torch.device, record_property: Callable[[str, str], None]) -> TraitCheck:
    return TraitCheck(npu_target, npu_device, record_property)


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
@pytest.mark.npu_needs("test_trait_subnormals")
def test_eager_tiny(npu_checker: Checker, samples: Samples) -> None:
    """Zeros keep their sign. Subnormal numbers are not taken for zero, unless that is a trait of the device."""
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
    if not check_refused(npu_target, npu_device, op.bad_calls(npu_device, npu_target)):
        pytest.skip("op_db has no bad call of this operator for this device")


@pytest.mark.ops(subject=Subject.GRADIENTS)
def test_eager_gradients(npu_checker: Checker, samples: Samples) -> None:
    """The gradient of each input is right."""
    npu_checker.check(samples.eager_gradients())


@standard
@pytest.mark.ops(subject=Subject.OPTIONS)
def test_eager_options(npu_checker: Checker, samples: Samples) -> None:
    """Outputs are right for each option at its default, at its limits and at each value, alone and in pairs."""
    npu_checker.check(some(samples.arguments.options()))


@standard
@pytest.mark.ops(subject=Subject.RANKS)
def test_eager_ranks(npu_checker: Checker, samples: Samples) -> None:
    """The same in every valid rank, and for operands that broadcast."""
    npu_checker.check(some(samples.arguments.ranks()))


@standard
@pytest.mark.ops(subject=Subject.RANKS)
def test_eager_degenerate(npu_checker: Checker, samples: Samples) -> None:
    """The same for empty and 0-d operands, also with each option at its limits."""
    npu_checker.check(some(samples.arguments.degenerate()))


@standard
@pytest.mark.ops(subject=Subject.OPERANDS)
def test_eager_operands(npu_checker: Checker, samples: Samples) -> None:
    """The same with each operand in another dtype, 0-d, on the CPU or a number, and for numbers of changing types."""
    npu_checker.check(some(samples.arguments.operands()))


@standard
@pytest.mark.ops(subject=Subject.REFUSALS)
def test_eager_refusals(npu_target: Target, npu_device: torch.device, samples: Samples) -> None:
    """A bad rank, axis, dtype or option, or an output that overlaps an input, is refused as on the CPU."""
    calls = [call.on(npu_device) for call in some(samples.arguments.refused())]
    assert check_refused(npu_target, npu_device, calls, [Outcome.WRONG_EAGER])


@standard
@pytest.mark.ops(subject=Subject.REFUSALS)
def test_eager_error_types(npu_target: Target, npu_device: torch.device, samples: Samples) -> None:
    """Such a call raises the same type of error as on the CPU."""
    calls = [call.on(npu_device) for call in some(samples.arguments.refused())]
    assert check_refused(npu_target, npu_device, calls, [Outcome.ERROR_EAGER])


@standard
@pytest.mark.ops(subject=Subject.OTHER_GRADIENTS)
def test_eager_gradient_options(npu_checker: Checker, samples: Samples) -> None:
    """Gradients are right with other options, in other ranks and for empty operands."""
    npu_checker.check(some(samples.differentiable_arguments.for_gradients()))


@standard
@pytest.mark.ops(subject=Subject.OTHER_GRADIENTS)
def test_eager_gradient_subsets(npu_checker: Checker, samples: Samples) -> None:
    """Gradients are right when only some of the operands require them, as with frozen weights."""
    npu_checker.check(some(samples.differentiable_arguments.with_some_gradients()))


@standard
@pytest.mark.ops(subject=Subject.PERMUTED)
def test_eager_permuted_strides(npu_checker: Checker, samples: Samples) -> None:
    """For dense inputs with permuted axes, outputs have the strides that they have on the CPU."""
    npu_checker.check_strides(some(samples.arguments.permuted()))


@standard
@pytest.mark.ops(subject=Subject.DETERMINISM)
def test_eager_deterministic(npu_checker: Checker, samples: Samples) -> None:
    """Deterministic mode chooses other kernels. They are right too, and give the same bits each time."""
    with deterministic_mode():
        npu_checker.check_repeatable(some(samples.for_determinism()))


@standard
@pytest.mark.ops(subject=Subject.FORMATS)
def test_eager_private_formats(npu_checker: Checker, samples: Samples) -> None:
    """An input in the NZ or the 5HD format gives the same result as in the base format."""
    if reason := formats.limit():
        pytest.skip(reason)
    with formats.allowed():
        npu_checker.check(some(in_private_formats(samples.inputs.varied_samples)))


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


@standard
@pytest.mark.ops(subject=Subject.PERMUTED)
def test_compiled_permuted_strides(npu_checker: Checker, samples: Samples, npu_backend: str) -> None:
    """For dense inputs with permuted axes, compiled outputs have eager mode's strides."""
    npu_checker.check(some(samples.arguments.permuted()[-3:]))


@standard
@without_grad
@pytest.mark.ops(subject=Subject.WITHOUT_GRAD)
def test_compiled_without_grad(npu_checker: Checker, samples: Samples, npu_grad_mode: str, npu_backend: str) -> None:
    """torch_npu runs most of its graph passes only while gradients are off."""
    npu_checker.check_columns(samples.compiled())


# A trait of the device's arithmetic is one failure, here. The other tests allow for it.


def test_trait_subnormals(trait: TraitCheck) -> None:
    trait("subnormals", traits.subnormals, traits.KEPT, FLOATS)


def test_trait_cast_rounding(trait: TraitCheck) -> None:
    trait("cast_rounding", traits.cast_rounding, traits.NEAREST_EVEN, ("float16", "bfloat16"))


def test_trait_overflow(trait: TraitCheck) -> None:
    trait("overflow", traits.overflow, traits.INFINITY, FLOATS)
