"""Every module of PyTorch's module_db agrees with a float64 reference: outputs, buffers, and all gradients."""

import pytest
import torch

from npu_conformance import Checker
from npu_conformance.dtypes import FLOATS
from npu_conformance.operators import ModuleKind, all_modules
from npu_suites.helpers.levels import compiles, parametrize_with_dtype, without_grad
from pytest_npu import npu_settings

pytestmark = [pytest.mark.modules, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")]

_SMOKE = {"Linear", "Conv2d", "BatchNorm2d.train", "LayerNorm", "Embedding", "GRU.eval", "CrossEntropyLoss"}
# One of each family. Compiling them all takes as long as the rest of the standard level.
_COMPILED_FIRST = _SMOKE | {"GroupNorm", "RMSNorm", "MaxPool2d", "GELU", "Softmax", "LSTMCell", "MSELoss"}
_EAGER_SAMPLES = {"smoke": 3, "standard": 4, "full": None}
_COMPILED_SAMPLES = {"standard": 2, "full": 12}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    settings, compiled = npu_settings(metafunc.config), compiles(metafunc)
    everything = settings.reaches("full" if compiled else "standard")
    parameters = [
        pytest.param(kind, getattr(torch, dtype), id=f"{kind.name}-{dtype}", marks=pytest.mark.npu_operator(kind.name))
        for kind in all_modules()
        if everything or kind.name in (_COMPILED_FIRST if compiled else _SMOKE)
        if kind.compiles or not compiled
        for dtype in settings.dtypes or (FLOATS if everything else ("float32",))
        if dtype in kind.dtypes()
    ]
    parametrize_with_dtype(metafunc, "module", parameters)


@pytest.fixture
def level(pytestconfig: pytest.Config) -> str:
    return npu_settings(pytestconfig).level


def test_eager(npu_checker: Checker, module: ModuleKind, npu_dtype: torch.dtype, level: str) -> None:
    npu_checker.check(module.cases(npu_dtype, _EAGER_SAMPLES[level]))


def test_eager_gradients(npu_checker: Checker, module: ModuleKind, npu_dtype: torch.dtype, level: str) -> None:
    if limit := module.gradient_limit(npu_checker.device):
        pytest.skip(limit)
    npu_checker.check(module.cases(npu_dtype, _EAGER_SAMPLES[level], gradients=True))


@pytest.mark.npu_level("standard")
def test_compiled_gradients(
    npu_checker: Checker, module: ModuleKind, npu_dtype: torch.dtype, level: str, npu_backend: str
) -> None:
    npu_checker.check(module.traceable_cases(npu_dtype, _COMPILED_SAMPLES[level], gradients=True))


@pytest.mark.npu_level("full")
def test_compiled(
    npu_checker: Checker, module: ModuleKind, npu_dtype: torch.dtype, level: str, npu_backend: str
) -> None:
    """With no gradients to save anything for, the compiler fuses differently."""
    npu_checker.check(module.traceable_cases(npu_dtype, _COMPILED_SAMPLES[level]))


@pytest.mark.npu_level("standard")
@without_grad
def test_compiled_without_grad(
    npu_checker: Checker, module: ModuleKind, npu_dtype: torch.dtype, level: str, npu_grad_mode: str, npu_backend: str
) -> None:
    npu_checker.check(module.traceable_cases(npu_dtype, _COMPILED_SAMPLES[level]))
