"""Whole runs under `make lowest`, which puts the lowest declared version of each dependency first on the path."""

from importlib.metadata import version

import pytest
from declared_versions import lowest_versions
from packaging.version import Version

FOUR_OUTCOMES = """
import os, torch
from hypothesis import strategies
from npu_conformance.check.property_search import Search

def test_passes(npu_compare):
    npu_compare(torch.tanh, torch.randn(4))

def test_fails(npu_compare):
    npu_compare.using(reference=torch.cos)(torch.sin, torch.randn(4))

def test_searches(npu_target):
    def is_small(number):
        assert number < 10
    Search(npu_target, seed=0, examples=50).for_all(strategies.integers(0, 1000), is_small)

def test_crashes():
    os.abort()
"""


@pytest.mark.parametrize(("name", "lowest"), lowest_versions().items())
def test_the_lowest_version_is_in_use(name, lowest):
    assert Version(version(name)) == Version(lowest)


def test_an_unrelated_run_passes(lab):
    lab.write("def test_x(): pass")
    done = lab.pytest()
    assert done.status == 0
    assert "1 passed" in done.last_line


def test_a_run_with_workers_gives_each_outcome_and_both_reports(lab):
    lab.write(FOUR_OUTCOMES)
    lab.write("[pytest]\nnpu_target = cpu\nnpu_max_reruns = 0", "pytest.ini")
    done = lab.pytest("--npu-backend=none", "-n2")
    assert done.outcomes == {
        "test_passes[none]": "pass",
        "test_fails[none]": "wrong-eager",
        "test_searches": "fail",
        "test_crashes": "crash",
    }
    assert "example: 10" in done.results["test_searches"].details
    assert len(done.junit.findall(".//testcase")) == 4
    assert "test_crashes" in (done.report / "index.html").read_text()
