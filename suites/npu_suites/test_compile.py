"""torch.compile beyond single operators: fusion, training, and calls whose shapes, scalars and aliasing change."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from npu_conformance import Case, Checker, Compare, grad_mode, recording
from npu_conformance.dtypes import FLOATS
from npu_suites.helpers.compile_patterns import PATTERNS
from npu_suites.helpers.compiling import Compile, by_name
from npu_suites.helpers.levels import full, marker_arguments, names, parametrize_with_dtype, standard, without_grad
from npu_suites.helpers.training import NETWORKS, check_training, loss_of
from pytest_npu import npu_settings

pytestmark = pytest.mark.compile

_SMOKE_PATTERNS = {("mul_sub", "float32"), ("mul_sub", "float16"), ("rms_norm_weight_gradient", "bfloat16")}


@pytest.fixture
def deterministic_algorithms() -> Iterator[Callable[[bool], None]]:
    before = torch.are_deterministic_algorithms_enabled()
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(before)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Below the full level, a pattern is compiled in its usual dtypes alone, unless others are asked for."""
    marked = marker_arguments(metafunc, "compile")
    if not marked:
        return
    asked = npu_settings(metafunc.config).dtypes

    def level(name: str, dtype: str) -> Any:
        if (name, dtype) in marked.get("smoke", ()):
            return ()
        return standard if asked or dtype in marked["usual_dtypes"] else full

    pairs = [
        pytest.param(name, getattr(torch, dtype), id=f"{name}-{dtype}", marks=level(name, dtype))
        for name in PATTERNS
        for dtype in FLOATS
        if not asked or dtype in asked
    ]
    parametrize_with_dtype(metafunc, "pattern", pairs)


# Fusion


@pytest.mark.compile(usual_dtypes=("float32", "float16"), smoke=_SMOKE_PATTERNS)
def test_pattern(npu_checker: Checker, pattern: str, npu_dtype: torch.dtype, npu_backend: str) -> None:
    """Operators that are right alone are right when fused."""
    npu_checker.check(*PATTERNS[pattern].cases(npu_dtype))


@pytest.mark.compile(usual_dtypes=("bfloat16",))
def test_pattern_gradients(npu_checker: Checker, pattern: str, npu_dtype: torch.dtype, npu_backend: str) -> None:
    npu_checker.check(*PATTERNS[pattern].cases(npu_dtype, gradients=True))


@without_grad
@pytest.mark.compile(usual_dtypes=("bfloat16",))
def test_pattern_without_grad(
    npu_checker: Checker, pattern: str, npu_dtype: torch.dtype, npu_grad_mode: str, npu_backend: str
) -> None:
    """Inputs that require gradients, as a model's weights do, while gradients are off."""
    npu_checker.check(*PATTERNS[pattern].cases(npu_dtype, gradients=True))


@full
@pytest.mark.npu_dtypes("float32", "bfloat16")
@pytest.mark.parametrize("pattern", PATTERNS)
def test_pattern_with_symbolic_sizes(npu_compare: Compare, pattern: str, npu_dtype: torch.dtype) -> None:
    """Kernels that take their sizes as arguments are other kernels, launched by other code."""
    case = PATTERNS[pattern].case(npu_dtype, gradients=True)
    npu_compare.using(dynamic=True, fullgraph=True)(case.function, *case.args)


@standard
@pytest.mark.parametrize("network", NETWORKS)
def test_training_steps(npu_checker: Checker, npu_compile: Compile, network: str) -> None:
    """Compiled forward and backward passes follow the weights as the optimizer changes them, and compile once."""
    with recording() as record:
        check_training(npu_checker, network, "sgd", compiled_loss=npu_compile(loss_of, fullgraph=True))
    assert record.graphs == 1


@standard
def test_graph_break(npu_compare: Compare) -> None:
    """Values and gradients cross from one graph to the next, on both sides of a branch."""

    def branching(x: Tensor, flag: Tensor) -> Tensor:
        y = x.tanh() * 2
        return y * x if flag.item() else y - x

    for flag in (True, False):
        npu_compare(branching, torch.randn(9, 35, requires_grad=True), torch.tensor(flag))


# Shapes


def scaled_rows(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    scaled = x * weight
    return scaled, scaled.sum(-1)


def test_dynamic_shapes_compile_once(npu_compare: Compare) -> None:
    compare = npu_compare.using(dynamic=True, fullgraph=True)
    with recording() as record:
        for rows, columns in ((5, 33), (9, 17), (2, 64), (31, 7)):
            compare(scaled_rows, torch.randn(rows, columns), torch.randn(columns))
    assert record.graphs <= 1


@standard
def test_a_size_that_changes_becomes_dynamic(npu_compare: Compare) -> None:
    """By default the first size is compiled in, and the second compile serves all others, gradients included."""
    with recording() as record:
        for rows in (5, 9, 31, 2, 5):
            npu_compare(scaled_rows, torch.randn(rows, 33, requires_grad=True), torch.randn(33, requires_grad=True))
    assert record.graphs <= 2


@standard
def test_dynamic_shapes_at_the_extremes(npu_compare: Compare) -> None:
    """A kernel that was tuned for the first size is right for one far from it. Sizes 0 and 1 may compile anew."""
    compare = npu_compare.using(dynamic=True, fullgraph=True)
    for rows, columns in ((5, 33), (3, 5003), (4099, 3), (1, 33), (0, 33)):
        compare(scaled_rows, torch.randn(rows, columns), torch.randn(columns))


@standard
def test_sizes_as_values(npu_compare: Compare) -> None:
    """Symbolic sizes reach kernels as numbers, offsets and bounds."""

    def of_sizes(x: Tensor) -> Tensor:
        rows, columns = x.shape
        return x[rows // 2 :] / columns + torch.arange(columns, device=x.device) * rows

    compare = npu_compare.using(dynamic=True, fullgraph=True)
    with recording() as record:
        for shape in ((6, 33), (9, 17), (20, 64)):
            compare(of_sizes, torch.randn(shape))
    assert record.graphs <= 1


@standard
def test_another_layout_of_the_same_shape(npu_compare: Compare) -> None:
    """Code for contiguous, aligned inputs is not reused for others."""
    weight = torch.randn(35)
    for x in (
        torch.randn(9, 35),
        torch.randn(9 * 35 + 1)[1:].view(9, 35),
        torch.randn(35, 9).t(),
        weight.expand(9, 35),
    ):
        npu_compare(scaled_rows, x, weight)


# Scalars


def scaled_and_shifted(x: Tensor, scalar: float) -> Tensor:
    return x * scalar + scalar


_SCALARS: dict[str, tuple[Any, ...]] = {
    "float": (0.5, 1.75, -3.0, 0.5),
    "int": (2, 5, -7, 1, 0),
    "mixed": (2, 2.5, True),
}


@pytest.mark.parametrize("kind", names(_SCALARS, smoke={"float"}))
def test_changing_scalar(npu_compare: Compare, kind: str) -> None:
    """A backend may compile a scalar in, but must notice when it changes."""
    for scalar in _SCALARS[kind]:
        npu_compare(scaled_and_shifted, torch.randn(9, 35), scalar)


@standard
def test_a_dynamic_integer_compiles_once(npu_compare: Compare) -> None:
    compare = npu_compare.using(dynamic=True, fullgraph=True)
    with recording() as record:
        for scalar in (3, 11, 70_000):
            compare(scaled_and_shifted, torch.randn(9, 35), scalar)
    assert record.graphs <= 1


@standard
def test_changing_scalar_tensor_on_the_host(npu_checker: Checker, npu_backend: str) -> None:
    """A tensor with no dimensions may stay on the CPU, as an optimizer's step count does."""
    scalars = [torch.tensor(value) for value in (0.5, -3.0)]
    cases = [Case(f"{each}", scaled_and_shifted, (torch.randn(9, 35), each), host_tensors=(each,)) for each in scalars]
    npu_checker.check(cases[:1], cases[1:])


# Mutation and aliasing. The inputs are compared after the call, as is the storage around them.


def input_in_place(x: Tensor, y: Tensor) -> Tensor:
    before = x + y
    x.mul_(y)
    return before - x


def slice_in_place(x: Tensor, y: Tensor) -> Tensor:
    x[1::2, 3:].add_(y[1::2, :-3])
    return x * 2


def returns_views(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    product = x * y
    return x.t(), product, product[2:], y.clone()


def swaps(x: Tensor, y: Tensor) -> None:
    kept = -x  # not a clone, which stock Inductor drops even on the CPU, and so gets this wrong
    x.copy_(y)
    y.copy_(kept)


def shifts_itself(x: Tensor, y: Tensor) -> None:
    x[1:] = x[:-1] + y[1:]  # wrong if the kernel writes a row before the next one has read it


def scatters(x: Tensor, y: Tensor) -> Tensor:
    return x.index_add_(0, torch.arange(x.shape[0], device=x.device) // 3, y) * 2


_MUTATIONS = by_name(input_in_place, slice_in_place, returns_views, swaps, shifts_itself, scatters)


@pytest.mark.parametrize("mutation", names(_MUTATIONS, smoke={"slice_in_place"}))
def test_mutation(npu_compare: Compare, mutation: str) -> None:
    for _ in range(2):
        npu_compare.using(fullgraph=True)(_MUTATIONS[mutation], torch.randn(12, 35)[1:-2], torch.randn(9, 35))


@standard
@without_grad
@pytest.mark.parametrize("mutation", _MUTATIONS)
def test_mutation_without_grad(npu_compare: Compare, mutation: str, npu_grad_mode: str) -> None:
    test_mutation(npu_compare, mutation)


@standard
@pytest.mark.parametrize(("start", "rows"), [(0, 7), (4, 9), (11, 11)], ids=["same", "overlapping", "disjoint"])
def test_inputs_that_share_storage(npu_checker: Checker, npu_compile: Compile, start: int, rows: int) -> None:
    """A write through one input shows in the other. The shapes differ, since stock PyTorch's cache ignores offsets."""

    def writes_then_reads(x: Tensor, y: Tensor) -> Tensor:
        x.mul_(2)
        return x + y

    def on_views(base: Tensor, function: Compile = writes_then_reads) -> Tensor:
        return function(base[:rows], base[start : start + rows])

    case = Case("two views", on_views, (torch.randn(22, 35),))
    npu_checker.check_call(case, partial(on_views, function=npu_compile(writes_then_reads)), None)


@standard
def test_outputs_outlive_the_next_call(npu_compile: Compile, npu_device: torch.device) -> None:
    double = npu_compile(lambda x: x + x, fullgraph=True)
    inputs = torch.randn(3, 9, 35)
    outputs = [double(x.to(npu_device)) for x in inputs]
    assert torch.equal(torch.stack([output.cpu() for output in outputs]), inputs + inputs)


# Modes


@standard
def test_changing_the_grad_mode(npu_compare: Compare) -> None:
    """Code that was compiled in one grad mode is right in the next, or is compiled again."""
    for mode in ("inference_mode", "grad", "no_grad", "inference_mode", "grad"):
        x, weight = torch.randn(9, 35), torch.randn(35, requires_grad=True)
        with grad_mode(mode):
            npu_compare(scaled_rows, x, weight)


def linear_relu(x: Tensor, weight: Tensor) -> Tensor:
    return F.linear(x, weight).relu()


@pytest.mark.npu_dtypes("float16", "bfloat16")
@standard
def test_autocast_inside(npu_compare: Compare, npu_dtype: torch.dtype) -> None:
    """The product is computed in the narrow dtype, and the gradients come back in float32."""

    def automatic(x: Tensor, weight: Tensor) -> Tensor:
        with torch.autocast(x.device.type, npu_dtype):
            return F.linear(x, weight) * 0.5

    def explicit(x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x.to(npu_dtype), weight.to(npu_dtype)) * 0.5

    x, weight = (torch.randn(rows, 32).to(npu_dtype).float().requires_grad_() for rows in (9, 16))
    npu_compare.using(reference=explicit, fullgraph=True)(automatic, x, weight)


@pytest.mark.npu_dtypes("float16", "bfloat16")
@standard
def test_autocast_around(npu_compile: Compile, npu_device: torch.device, npu_dtype: torch.dtype) -> None:
    """Code that was compiled outside autocast is not reused inside it, nor the other way round."""
    compiled = npu_compile(linear_relu, fullgraph=True)
    x, weight = torch.randint(-2, 3, (2, 16, 32)).float()  # every dtype holds the sums exactly
    for enabled in (False, True, False):
        with torch.autocast(npu_device.type, npu_dtype, enabled):
            output = compiled(x.to(npu_device), weight.to(npu_device))
        assert output.dtype == (npu_dtype if enabled else torch.float32)
        assert torch.equal(output.cpu().float(), linear_relu(x, weight))


@standard
def test_turning_deterministic_algorithms_on_and_off(
    npu_compare: Compare, deterministic_algorithms: Callable[[bool], None]
) -> None:
    for enabled in (False, True, False):
        deterministic_algorithms(enabled)
        npu_compare(scaled_rows, torch.randn(9, 35), torch.randn(35))
