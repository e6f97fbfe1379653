"""Arithmetic on symbolic sizes follows Python's rules, and sizes that depend on data reach their kernels."""

import math
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from npu_conformance import Compare
from npu_suites.helpers.compiling import by_name
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.compile, standard]

# Odd and even sizes, with either axis as the longer one.
SHAPES = ((7, 10), (13, 5), (6, 9))

NUMBERS: dict[str, Any] = {
    "negative_quotient": lambda n, m: ((n - 20) // m, -(n // -4), (3 - n) // 2 * m),
    "negative_remainder": lambda n, m: ((n - 20) % m, n % -4, (n * m) % 4 - m % 4),
    "rounding": lambda n, m: (round(n / 2), math.ceil(n / m), math.floor(-n / m), int((3 - n) / 4)),
    "extremes": lambda n, m: (torch.sym_max(n, m), torch.sym_min(n - m, 0), abs(n - m)),
    "powers": lambda n, m: (n**2 - m**3, 2**n, n << 3, m >> 1),
    "beyond_32_bits": lambda n, m: (n * m * 2**26 // (2**20 + 1), (n * 2**31 + m) % 1021),
    "fractions": lambda n, m: (n / m, m**-0.5, 1 / math.sqrt(n * m), (n / 2) // 1.5),
}


@pytest.mark.parametrize("use", ["operand", "fill"])
@pytest.mark.parametrize("numbers", NUMBERS)
def test_number_computed_from_sizes(npu_compare: Compare, numbers: str, use: str) -> None:
    """A kernel and the code that launches it each have their own translation of these operations."""

    def program(x: Tensor) -> list[Tensor]:
        values = NUMBERS[numbers](*x.shape)
        return [x + (each if use == "operand" else torch.full_like(x, each)) for each in values]

    compare = npu_compare.using(dynamic=True)
    for shape in SHAPES:
        compare(program, torch.randn(shape) if numbers == "fractions" else torch.randint(9, shape, dtype=torch.int32))


def bounds_from_the_end(x: Tensor) -> Any:
    n, m = x.shape
    return x[-(n // 3) :, : m - 2] * 2, x[n // 2 - n : -1] + 1, x[n - 2] - x[-n]


def bounds_past_the_end(x: Tensor) -> Any:
    n, m = x.shape
    return x[:m] * 2, x[:, -n:] + 1


def steps(x: Tensor) -> Any:
    return x[1::2, ::3] * 2, x[:: x.shape[1] // 2] + 1


def uneven_parts(x: Tensor) -> Any:
    first, second = x.split([x.shape[1] // 3, x.shape[1] - x.shape[1] // 3], 1)
    return torch.cat([second * 2, first - 1], 1)


def padded_to_blocks(x: Tensor) -> Any:
    return (F.pad(x, (0, -x.shape[1] % 4), value=1.0).unflatten(1, (-1, 4)) * 2).sum(-1)


def exchanged_sizes(x: Tensor) -> Any:
    n, m = x.shape
    return (x * 2).reshape(m, n) + x.t(), (x.t() + 1).flatten()[n:]


def rolled_and_repeated(x: Tensor) -> Any:
    return x.roll(x.shape[1] // 2, 1) * x.flip(0), x.repeat(2, 1)[1:] + 1


def averages(x: Tensor) -> Any:
    return x.mean(0), x.var(1), x.mean()


def positions(x: Tensor) -> Any:
    n, m = x.shape
    rows, columns = torch.arange(n, device=x.device)[:, None], torch.arange(m, device=x.device)
    return rows * m + columns, (columns - rows).abs(), x * (columns <= rows + (m - n))


def positions_in_blocks(x: Tensor) -> Any:
    offsets = torch.arange(-x.shape[0], x.shape[1], 2, device=x.device)
    return offsets // 3, offsets % 4, offsets.clamp(-2, 3), offsets * offsets


SHAPINGS = by_name(
    *(bounds_from_the_end, bounds_past_the_end, steps, uneven_parts, padded_to_blocks, exchanged_sizes),
    *(rolled_and_repeated, averages, positions, positions_in_blocks),
)


@pytest.mark.parametrize("program", SHAPINGS)
def test_shape_computed_from_sizes(npu_compare: Compare, program: str) -> None:
    compare = npu_compare.using(dynamic=True, fullgraph=True)
    for shape in SHAPES:
        compare(SHAPINGS[program], torch.randn(shape))


# Sizes that depend on data


def selected_rows(x: Tensor, keep: Tensor) -> Any:
    rows = x[keep]
    return rows * 2 + 1, (rows * rows).sum(0)


def count_as_a_size(x: Tensor, keep: Tensor) -> Any:
    count: Any = keep.sum().item()
    return x.new_ones(count * 2, x.shape[1]) * x[0]


def parts_of_given_sizes(x: Tensor, keep: Tensor) -> Any:
    """As the tokens of each expert are."""
    first, second = x.split(torch.stack([keep.sum(), (~keep).sum()]).tolist())
    return torch.cat([second * 2, first + 1])


def branch_on_data(x: Tensor, keep: Tensor) -> Any:
    return torch.cond(keep.sum() > 3, lambda v: v * 2 + 1, lambda v: v.tanh(), (x,))


def branch_with_a_derived_size(x: Tensor, keep: Tensor) -> Any:
    """The branches get a tensor whose size is an expression, and not its symbol."""
    doubled = torch.cat([x[keep], x[keep] + 1])
    return torch.cond(keep.sum() > 3, lambda v: (v * 2).sum(0), lambda v: (v - 1).sum(0), (doubled,))


DATA_DEPENDENT = by_name(
    selected_rows, count_as_a_size, parts_of_given_sizes, branch_on_data, branch_with_a_derived_size
)


@pytest.mark.parametrize("program", DATA_DEPENDENT)
def test_size_that_depends_on_data(npu_compare: Compare, program: str) -> None:
    """One graph serves every count, also 0 and 1, for which other symbolic sizes compile anew."""
    compare = npu_compare.using(fullgraph=True)
    for count in (5, 2, 9, 1, 0):
        compare(DATA_DEPENDENT[program], torch.randn(9, 12), torch.randperm(9) < count)
