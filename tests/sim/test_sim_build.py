"""Locking and messages of the extension's build, with a shell script for a compiler."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import npu_sim
from npu_sim import SimulatorError, build

WRITE_OUTPUT = 'for last; do :; done; echo built > "$last"'
BUILD = [
    sys.executable,
    "-c",
    "import sys, npu_sim; print(npu_sim.build.ensure_built()); assert 'torch' not in sys.modules",
]


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_NPU_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("PYTHONPATH", str(Path(npu_sim.__file__).parents[1]))


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    def install(script):
        path = tmp_path / "fake c++"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("CXX", str(path))

    return install


@pytest.fixture
def torch_version(tmp_path, monkeypatch):
    def pretend(version):
        (tmp_path / "version.py").write_text(f"__version__ = '{version}'\n")
        monkeypatch.setattr(build, "_torch_folder", lambda: tmp_path)

    return pretend


def test_builds_once_and_says_so(compiler, tmp_path):
    compiler(WRITE_OUTPUT)
    said = []
    assert not build.is_built()
    library = build.ensure_built(said.append)
    assert build.is_built() and build.ensure_built(said.append) == library
    assert library.parent == tmp_path / "the cache" / "sim" and library.read_text() == "built\n"
    assert len(said) == 1 and said[0].startswith("Building the NPU simulator")


def test_processes_that_start_together_share_one_build(compiler, tmp_path):
    compiler(f"echo ran >> '{tmp_path}/runs'; sleep 1; {WRITE_OUTPUT}")
    children = [subprocess.Popen(BUILD, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(5)]
    paths, messages = zip(*(child.communicate(timeout=60) for child in children), strict=True)
    assert [child.returncode for child in children] == [0] * 5
    assert (tmp_path / "runs").read_text() == "ran\n"
    assert len(set(paths)) == 1 and "".join(messages).count("Building") == 1


def test_a_killed_build_leaves_nothing_in_the_way(compiler, tmp_path):
    compiler(f"{WRITE_OUTPUT}; touch '{tmp_path}/started'; sleep 60")
    child = subprocess.Popen(BUILD, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        while not (tmp_path / "started").exists():
            assert child.poll() is None
            time.sleep(0.02)
    finally:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    assert not build.is_built()
    compiler(WRITE_OUTPUT)
    library = build.ensure_built()
    assert sorted(path.suffix for path in library.parent.iterdir()) == [".lock", ".so"]


def test_another_torch_gets_another_build(compiler, torch_version):
    compiler(WRITE_OUTPUT)
    torch_version("2.13.0+cpu")
    build.ensure_built()
    torch_version("2.13.0+cu130")
    assert not build.is_built()


def test_no_compiler(monkeypatch, tmp_path):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SimulatorError, match=r"needs a C\+\+ compiler.*apt install g\+\+"):
        build.ensure_built()


@pytest.mark.parametrize("value", ["no-such-compiler", "it's not one"])
def test_cxx_that_is_no_program(value, monkeypatch):
    monkeypatch.setenv("CXX", value)
    with pytest.raises(SimulatorError, match=f"CXX is set to .{value}"):
        build.ensure_built()


@pytest.mark.parametrize(("version", "cause"), [("2.7.1", "supports torch 2.13 and 2.14"), ("2.14.1+cpu", "C++20")])
def test_a_failed_build_names_the_likely_cause(version, cause, compiler, torch_version):
    compiler("echo 'x.h:1: error: no such thing' >&2; exit 1")
    torch_version(version)
    with pytest.raises(SimulatorError) as caught:
        build.ensure_built()
    for part in (f"torch {version}", cause, "--npu-target=cpu needs no extension", "no such thing"):
        assert part in str(caught.value)
    assert not build.is_built()


def test_an_unwritable_cache(compiler, tmp_path):
    compiler(WRITE_OUTPUT)
    (tmp_path / "the cache").write_text("a file, which stops root too")
    assert not build.is_built()
    with pytest.raises(SimulatorError, match=r"Cannot write .*the cache.*Set PYTEST_NPU_CACHE"):
        build.ensure_built()


def test_where_the_cache_is(monkeypatch):
    monkeypatch.delenv("PYTEST_NPU_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", "/xdg")
    assert build.cache_folder() == Path("/xdg/pytest-npu/sim")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert build.cache_folder() == Path.home() / ".cache/pytest-npu/sim"
