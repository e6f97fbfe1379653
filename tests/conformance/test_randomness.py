"""The statistical checks accept other healthy generators, and reject wrong ones."""

import numpy as np
import pytest
import torch

from npu_conformance import Distribution

COUNT = 2**17
DRAWS = {
    "normal": (lambda x: x.normal_(), lambda rng: rng.standard_normal(COUNT)),
    "exponential": (lambda x: x.exponential_(), lambda rng: rng.standard_exponential(COUNT)),
    "cauchy": (lambda x: x.cauchy_().clamp(-6e4, 6e4), lambda rng: rng.standard_cauchy(COUNT).clip(-6e4, 6e4)),
    "uniform": (lambda x: x.uniform_(), lambda rng: rng.random(COUNT)),
    "bernoulli": (lambda x: x.bernoulli_(0.1), lambda rng: 1.0 * (rng.random(COUNT) < 0.1)),
}


def problems(name, drawn, dtype=torch.float32):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        distribution = Distribution(DRAWS[name][0](torch.empty(2**18, dtype=torch.float64)), dtype)
    return "\n".join(distribution.problems(torch.from_numpy(drawn).to(dtype)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", DRAWS)
def test_numpys_generator_is_accepted(name, dtype):
    assert problems(name, DRAWS[name][1](np.random.default_rng(0)), dtype) == ""


def test_a_generator_with_only_the_bits_of_its_dtype_is_accepted():
    assert problems("uniform", np.random.default_rng(0).integers(256, size=COUNT) / 256, torch.bfloat16) == ""


@pytest.mark.parametrize(
    ("name", "spoil", "says"),
    [
        ("normal", lambda x: x + 0.05, "the mean"),
        ("normal", lambda x: x * 1.05, "second moment"),
        ("normal", lambda x: np.sort(x), "Kolmogorov"),
        ("normal", lambda x: np.random.default_rng(1).uniform(-(3**0.5), 3**0.5, COUNT), "Kolmogorov"),
        ("exponential", lambda x: np.concatenate([x, x[-1001:-980]]), "are repeated"),
        ("bernoulli", lambda x: np.concatenate([x, x[5:2000]]), "are repeated"),
    ],
)
def test_wrong_numbers_are_rejected(name, spoil, says):
    assert says in problems(name, spoil(DRAWS[name][1](np.random.default_rng(0))))
