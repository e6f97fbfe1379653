"""A trait that many kernels share is one failing test, and a fault beside it is still caught."""

import pytest
import torch

from npu_conformance.targets import traits

CONFTEST = """
import pytest


@pytest.fixture(autouse=True, scope="session")
def traits_of_the_device(npu_target):
    from contextlib import ExitStack
    from npu_sim.faults import planted

    with ExitStack() as faults:
        faults.enter_context(planted("truncating-cast"))
        for operator in ("mul", "div", "exp", "sigmoid"):
            faults.enter_context(planted(f"flush-subnormals:{operator}"))
        for operator in ("exp", "mul"):
            faults.enter_context(planted(f"saturate:{operator}"))
        yield
"""
OWN_TESTS = """
import torch


def test_flush(npu_compare):
    npu_compare(torch.exp, torch.linspace(-100, -80, 50))


def test_cast(npu_compare):
    npu_compare(lambda x: x.bfloat16(), torch.rand(50))
"""


@pytest.fixture(scope="module")
def run(module_lab):
    module_lab.write(CONFTEST, "traits_plugin.py")
    module_lab.write(OWN_TESTS)
    names = [
        "tiny[mul-float32",
        "tiny[div.no_rounding_mode-bfloat16",
        "nonfinite[exp-float16",
        "eager[bfloat16-float32",
        "eager[cos-float32",
    ]
    chosen = " or ".join([*names, "trait_cast", "trait_overflow", "test_it"])
    options = (
        "--npu-target=sim",
        "--npu-backend=none",
        "--npu-level=standard",
        "--npu-sim-fault=wrong-element:cos",
        "-n0",
    )
    return module_lab.pytest(
        "-p", "traits_plugin", "test_it.py", "--pyargs", "npu_suites.test_ops", "-k", chosen, *options
    )


def test_each_trait_is_one_failure(run):
    assert {name: outcome for name, outcome in run.outcomes.items() if outcome != "pass"} == {
        "test_trait_subnormals": "imprecise",  # not named by -k, but needed by the tests of tiny values
        "test_trait_cast_rounding": "imprecise",
        "test_trait_overflow": "imprecise",
        "test_eager[cos-float32]": "wrong-eager",
        "test_cast[none]": "wrong-eager",  # a run of one's own tests has no test that would report it
    }
    assert "flushes subnormal numbers to zero in float32" in run.results["test_trait_subnormals"].message
    assert run.results["test_trait_cast_rounding"].properties == {
        "npu_trait.cast_rounding.float16": "nearest even",
        "npu_trait.cast_rounding.bfloat16": "toward zero",
    }


@pytest.mark.parametrize(
    ("test", "says"),
    [
        ("test_eager_tiny[mul-float32]", "flushes subnormal numbers in float32"),
        ("test_eager_tiny[div.no_rounding_mode-bfloat16]", "flushes subnormal numbers in bfloat16"),
        ("test_eager_nonfinite[exp-float16]", "saturates in float16"),
        ("test_eager[bfloat16-float32]", "rounds casts to bfloat16 toward zero"),
        ("test_flush[none]", "flushes subnormal numbers in float32"),
    ],
)
def test_the_other_tests_say_what_they_allowed(run, test, says):
    assert any(note.startswith("allowed for a trait") and says in note for note in run.results[test].notes)


@pytest.mark.parametrize(
    ("way", "steps"),
    [(traits.NEAREST_EVEN, [0, 0, 1, 2]), (traits.TOWARD_ZERO, [0, 0, 0, 1]), (traits.HALF_AWAY, [0, 1, 1, 2])],
)
def test_the_ways_to_round(way, steps):
    values = -1 - torch.tensor([0.25, 0.5, 0.75, 1.5]) / 128
    assert ((-1 - traits.rounded(values, torch.bfloat16, way)) * 128).tolist() == steps
