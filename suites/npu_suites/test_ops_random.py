"""Random operators write every element, and give independent numbers of the right distribution, eager and compiled."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from npu_conformance import CPU, CheckFailed, Distribution, Outcome, recomputing_activations, whole_storage
from npu_suites.helpers.levels import compiles, parametrize_with_dtype, standard
from npu_suites.helpers.random_draws import DRAWS, UNWRITTEN, Draw
from pytest_npu import npu_settings

pytestmark = [pytest.mark.ops, standard]

Make = Callable[..., Tensor]
Twice = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
_REFERENCE_SIZE = 2**18
_LONG = 2**16 + 7
DESTINATIONS: dict[str, Callable[[Make], Tensor]] = {
    "long rows": lambda make: make(2, _LONG),
    "short rows": lambda make: make(1031, 33),
    "transposed": lambda make: make(257, 131).t(),
    "sliced": lambda make: make(3, 20_001)[1:, 3::2],
    "seven elements": lambda make: make(7),
    "0-d": lambda make: make(),
}
_COMPILED_DESTINATIONS = ("long rows", "sliced")
_COMPILED_IN_EACH_DTYPE = ("rand", "randn", "nn.functional.dropout")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "draw" not in metafunc.fixturenames:
        return
    settings = npu_settings(metafunc.config)
    every_dtype = settings.dtypes or settings.reaches("full") or not compiles(metafunc)
    parameters = [  # Dynamo declines to trace random_
        pytest.param(
            draw,
            getattr(torch, dtype),
            id=f"{draw.operator}-{draw.variant}-{dtype}",
            marks=pytest.mark.npu_operator(draw.operator),
        )
        for draw in DRAWS
        for dtype in draw.dtypes[: None if every_dtype or draw.operator in _COMPILED_IN_EACH_DTYPE else 1]
        if (not settings.dtypes or dtype in settings.dtypes) and not (compiles(metafunc) and draw.operator == "random")
    ]
    parametrize_with_dtype(metafunc, "draw", parameters)


def twice(draw: Draw) -> Twice:
    """Two calls in one function. A compiler must not take them for one."""
    return lambda first, second: (draw.function(first), draw.function(second))


def problems(
    draw: Draw, run: Twice, destinations: list[str], dtype: torch.dtype, device: torch.device
) -> Iterator[str]:
    wide = torch.float64 if dtype.is_floating_point else dtype
    distribution = Distribution(draw.function(torch.zeros(_REFERENCE_SIZE, dtype=wide)), dtype)
    seed = int(torch.randint(2**31, ()))

    def destination(name: str, on: torch.device) -> Tensor:
        return DESTINATIONS[name](lambda *shape: torch.full(shape, UNWRITTEN, dtype=dtype).to(on))

    def drawn(name: str, seed: int) -> tuple[list[Tensor], Tensor]:
        given = [destination(name, device) for _ in range(2)]
        torch.full((2, *given[0].shape), UNWRITTEN, dtype=dtype).to(device)  # freed, so that new outputs reuse it
        torch.manual_seed(seed)
        returned = run(*given)
        return given, torch.stack([each.cpu() for each in (given if draw.in_place else returned)])

    for name in destinations:
        expected, (given, values) = draw.function(destination(name, CPU)), drawn(name, seed)
        if (values.dtype, values.shape[1:]) != (expected.dtype, expected.shape):
            yield f"{name}: the output is {values.dtype} {values.shape[1:]}, not {expected.dtype} {expected.shape}"
        elif (outside := ~draw.allowed(values.double())).any():
            first = f"{values[outside][0].item()} at {outside.nonzero()[0, 1:].tolist()}"
            yield f"{name}: {int(outside.sum())} values are impossible or were not written, such as {first}"
        elif values.numel() > 100:
            yield from (f"{name}: {problem}" for problem in distribution.problems(values))
        around = whole_storage(given[0]).cpu().clone()
        around.as_strided(given[0].shape, given[0].stride(), given[0].storage_offset()).fill_(UNWRITTEN)
        if (around != UNWRITTEN).any():
            yield f"{name}: the storage around the tensor was changed"
        if name == destinations[0] and not values.isnan().any():
            if not torch.equal(drawn(name, seed)[1], values):
                yield f"{name}: the same seed gave other numbers"
            if torch.equal(drawn(name, seed + 1)[1], values):
                yield f"{name}: another seed gave the same numbers"


def require_none(found: Iterator[str], outcome: Outcome) -> None:
    __tracebackhide__ = True
    if texts := list(found):
        raise CheckFailed(outcome, texts[0], [f"also {text}" for text in texts[1:]])


def test_eager(draw: Draw, npu_dtype: torch.dtype, npu_device: torch.device) -> None:
    """The range, the moments and the distribution are the CPU's. No run of numbers repeats, except from one seed."""
    require_none(problems(draw, twice(draw), list(DESTINATIONS), npu_dtype, npu_device), Outcome.WRONG_EAGER)


def test_compiled(draw: Draw, npu_dtype: torch.dtype, npu_device: torch.device, npu_compile: Any) -> None:
    """The same for compiled code, whose numbers need not be those of eager mode."""
    compiled = npu_compile(twice(draw), fullgraph=True, dynamic=False)
    destinations = list(_COMPILED_DESTINATIONS[: 1 + (draw.operator == "uniform")])
    require_none(problems(draw, compiled, destinations, npu_dtype, npu_device), Outcome.WRONG_COMPILED)


def permutation_problems(permute: Callable[[int], Tensor]) -> Iterator[str]:
    for size in (0, 1, 7, 2049, _LONG):
        if not torch.equal((values := permute(size).cpu()).sort().values, torch.arange(size)):
            yield f"the output for n={size} is not a permutation"
            return
    # Hoeffding's inequality, which also holds without replacement, gives each part a chance below 1e-11 to fail.
    if any(abs(part.double().mean() / _LONG - 0.5) > 0.06 for part in values.chunk(16)):
        yield f"the output for n={_LONG} is not shuffled as a whole"
    if torch.equal(permute(_LONG).cpu(), values):
        yield "two calls gave the same permutation"


@pytest.mark.npu_operator("randperm")
def test_eager_randperm(npu_device: torch.device) -> None:
    require_none(permutation_problems(lambda size: torch.randperm(size, device=npu_device)), Outcome.WRONG_EAGER)


@pytest.mark.npu_operator("randperm")
def test_compiled_randperm(npu_device: torch.device, npu_compile: Any) -> None:
    compiled = npu_compile(lambda x: torch.randperm(len(x) - 2, device=x.device), fullgraph=True)
    found = permutation_problems(lambda size: compiled(torch.empty(size + 2, device=npu_device)))
    require_none(found, Outcome.WRONG_COMPILED)


def mask_problems(dropout: Callable[[Tensor], Tensor], dtype: torch.dtype, device: torch.device) -> Iterator[str]:
    """For an input of ones, the gradient of the sum equals the output."""
    x = torch.ones(33, 1031, dtype=dtype).to(device).requires_grad_()
    [gradient] = torch.autograd.grad((y := dropout(x)).sum(), x)
    if differing := int((gradient.cpu() != y.cpu()).sum()):
        yield f"the backward pass used another mask or scale in {differing} of {x.numel()} elements"


def half_dropped(x: Tensor) -> Tensor:
    return F.dropout(x, 0.5)


@pytest.mark.npu_operator("nn.functional.dropout")
def test_eager_dropout_gradient(npu_dtype: torch.dtype, npu_device: torch.device) -> None:
    require_none(mask_problems(half_dropped, npu_dtype, npu_device), Outcome.WRONG_EAGER)


@pytest.mark.npu_operator("nn.functional.dropout")
@pytest.mark.parametrize("activations", ["saved", "checkpointed", "recomputed"])
def test_compiled_dropout_gradient(activations: str, npu_device: torch.device, npu_compile: Any) -> None:
    """The backward pass has the forward's mask, whether that is saved or drawn again."""

    def checkpointed(x: Tensor) -> Tensor:
        return checkpoint(half_dropped, x, use_reentrant=False)

    compiled = npu_compile(checkpointed if activations == "checkpointed" else half_dropped, fullgraph=True)
    with recomputing_activations(activations == "recomputed"):
        require_none(mask_problems(compiled, torch.float32, npu_device), Outcome.WRONG_COMPILED)
