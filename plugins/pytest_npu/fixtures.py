"""The fixtures. Their imports are inside them, so that a run that uses none loads no torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import torch

    from npu_conformance.calls.compare import CompareCalls
    from npu_conformance.check.checker import Checker
    from npu_conformance.check.compare import Compare
    from npu_conformance.distributed import Ranks
    from npu_conformance.kernels.variants import CompareVariants
    from npu_conformance.targets import Target
    from pytest_npu.execution.device import DeviceContext


def _context(config: pytest.Config) -> DeviceContext:
    from pytest_npu.execution.device import device_context

    return device_context(config)


@pytest.fixture(scope="session")
def npu_target(pytestconfig: pytest.Config) -> Target:
    """The target, ready for use. `npu_target.module` is `torch.npu` or its counterpart."""
    return _context(pytestconfig).target


@pytest.fixture(scope="session")
def npu_device(pytestconfig: pytest.Config, npu_target: Target) -> torch.device:
    """This worker's device."""
    return _context(pytestconfig).devices[0]


@pytest.fixture
def npu_devices(request: pytest.FixtureRequest, npu_target: Target) -> list[torch.device]:
    """As many devices as the test's `npu_cards` marker asks for."""
    from pytest_npu.collection.item_info import cards_needed

    return _context(request.config).devices[: cards_needed(request.node)]


@pytest.fixture
def npu_dtype() -> torch.dtype:
    """Runs the test once per dtype: float32, float16 and bfloat16, or those of its `npu_dtypes` marker."""
    pytest.fail(_NOT_PARAMETRIZED.format("npu_dtype"), pytrace=False)


@pytest.fixture
def npu_backend() -> str:
    """Runs the test once per backend of --npu-backend."""
    pytest.fail(_NOT_PARAMETRIZED.format("npu_backend"), pytrace=False)


@pytest.fixture(params=["grad", "no_grad", "inference_mode"])
def npu_grad_mode(request: pytest.FixtureRequest) -> Iterator[str]:
    """Runs the test once in each grad mode. A compiler runs other passes when gradients are off."""
    from npu_conformance.execute.grad_modes import grad_mode

    with grad_mode(request.param):
        yield request.param


_NOT_PARAMETRIZED = (
    "{} makes one test per value, so it must be reached through the arguments of a pytest function. "
    "A unittest method and request.getfixturevalue cannot use it."
)


@pytest.fixture
def npu_seed(request: pytest.FixtureRequest) -> int:
    """A seed that depends on --npu-seed and the test's id alone. torch, numpy and random start from it."""
    from pytest_npu.execution.seeding import seed_of

    return seed_of(request.node)


@pytest.fixture
def npu_listed(request: pytest.FixtureRequest) -> bool:
    """Whether an expectation lists this test, so that a failure is already known and need not be shrunk."""
    from pytest_npu.collection.item_info import LISTED

    return bool(request.node.stash.get(LISTED, None))


@pytest.fixture
def npu_checker(request: pytest.FixtureRequest, npu_target: Target, npu_device: torch.device) -> Iterator[Checker]:
    """Checks many cases at once, packed into few compiles. It compiles only if the test also uses `npu_backend`."""
    from npu_conformance.torch_internals import dynamo

    checker = _context(request.config).checker_for(request.node)
    yield checker
    if checker.backend:
        dynamo.forget_compiled_code()


@pytest.fixture
def npu_compare(npu_backend: str, npu_checker: Checker) -> Compare:
    """`npu_compare(fn_or_module, *args, **kwargs)` checks eager and compiled results against a float64 reference."""
    from npu_conformance.calls.locating import locate
    from npu_conformance.check.compare import Compare

    return Compare(npu_checker, locate=locate)


@pytest.fixture
def npu_compare_calls(npu_backend: str, npu_checker: Checker) -> CompareCalls:
    """`npu_compare_calls(model, *args, **kwargs)` checks each operator call alone, on the inputs that it really got."""
    from npu_conformance.calls.compare import CompareCalls

    return CompareCalls(npu_checker)


@pytest.fixture
def npu_compare_variants(npu_compare: Compare) -> CompareVariants:
    """`npu_compare_variants(operator, *args, reference=f)` checks every input family made from one example call."""
    from npu_conformance.kernels.variants import CompareVariants

    return CompareVariants(npu_compare)


@pytest.fixture
def npu_ranks(request: pytest.FixtureRequest, npu_checker: Checker, npu_seed: int) -> Ranks:
    """`npu_ranks(function, *args)` lists the results of `function(rank, *args)`, run in one process for each card."""
    return _context(request.config).ranks_for(request.node, npu_checker, npu_seed)


@pytest.fixture
def npu_compile(npu_backend: str, npu_checker: Checker) -> Callable[..., Any]:
    """`npu_compile(fn, **kwargs)` is `torch.compile` for the test's backend."""
    from npu_conformance.check.compare import compile_monitored

    if npu_checker.backend is None:
        pytest.skip("--npu-backend=none runs eager checks only")
    return partial(compile_monitored, npu_checker)
