"""A private name that another package has dropped is a usage error, before any test runs."""

import re
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from pytest_npu.private_names import NEEDED, TESTED_VERSIONS, require

CHECKOUT = Path(__file__).parents[2]
NAMES = [(package, path) for package, paths in NEEDED.items() for path in paths]


@pytest.mark.parametrize(("package", "path"), NAMES)
def test_each_missing_name_is_reported_with_the_versions_that_work(monkeypatch, package, path):
    require(package)
    if NEEDED[package][path]:
        monkeypatch.setattr(path.replace(":", "."), lambda *args: None)
    else:
        monkeypatch.setattr(path.replace(":", "."), None)
    with pytest.raises(pytest.UsageError, match=f"{path}.*{package}{TESTED_VERSIONS[package]}"):
        require(package)


@pytest.mark.parametrize(
    ("removal", "package"),
    [
        ("import xdist.dsession; del xdist.dsession.DSession.worker_errordown", "pytest-xdist"),
        ("import _pytest.terminal as t; del t.TerminalReporter.build_summary_stats_line", "pytest"),
    ],
)
def test_an_active_run_stops_at_once(lab, removal, package):
    lab.write(removal, "conftest.py")
    lab.write("def test_it(): ...")
    done = lab.pytest("--npu-target=cpu")
    assert done.status == 4
    assert f"pip install '{package}{TESTED_VERSIONS[package]}'" in done.output


def test_the_named_versions_are_those_that_ci_runs():
    pinned = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", (CHECKOUT / "constraints.txt").read_text()))
    lowest = dict(re.findall(r'"([\w-]+)>=([\d.]+)', (CHECKOUT / "pyproject.toml").read_text()))
    for package, versions in TESTED_VERSIONS.items():
        used = [each[package] for each in (pinned, lowest) if package in each]
        assert [version for version in used if version not in SpecifierSet(versions)] == []
    assert pinned.keys() >= {"pytest", "pytest-xdist", "hypothesis"}
