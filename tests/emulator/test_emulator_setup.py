"""Choosing a wheel and building the emulator: bad input, and builds that race or are killed."""

import importlib.machinery
import os
import signal
import subprocess
import sys
import zipfile

import pytest

from lab import wait_until
from npu_conformance.errors import SetupError
from npu_conformance.targets import make_target
from npu_conformance.targets.ascend.installation.wheel import Wheel
from npu_emulator import EmulatorError, Machine
from npu_emulator.setup.cache import cached
from npu_emulator.setup.installation import Installation
from npu_emulator.setup.wheels import Torch, find_package
from pytest_npu import npu_settings

EXTENSION = f"_C{importlib.machinery.EXTENSION_SUFFIXES[0]}"
BUILDER = """
import sys, time
from npu_emulator.setup.cache import cached

def build(folder):
    (folder / "half").write_text("")
    with open(sys.argv[1], "a") as log:
        log.write("began\\n")
    time.sleep(float(sys.argv[2]))
    (folder / "whole").write_text("")

print(sorted(path.name for path in cached("thing", 1, build).iterdir()))
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_NPU_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def torch_of(tmp_path, monkeypatch):
    """Makes the set-up find a torch whose version.py holds this."""

    def install(version="2.13.0+cpu", cuda=None):
        (folder := tmp_path / "packages/torch").mkdir(parents=True, exist_ok=True)
        (folder / "__init__.py").touch()
        (folder / "version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")
        monkeypatch.delitem(sys.modules, "torch", raising=False)
        monkeypatch.syspath_prepend(folder.parent)
        return Torch.installed()

    return install


def files_of(version):
    return {"__init__.py": "", "version.py": f"__version__ = '{version}'", EXTENSION: ""}


def package_in(folder, version="2.13.0", without=None):
    (package := folder / "torch_npu").mkdir(parents=True)
    for name, text in files_of(version).items():
        if name != without:
            (package / name).write_text(text)
    return package


def test_a_folder_the_package_itself_and_the_installed_one_are_found(tmp_path, torch_of, monkeypatch):
    torch, package = torch_of(), package_in(tmp_path / "my build")
    assert find_package(str(package.parent), torch) == find_package(str(package), torch) == package
    monkeypatch.syspath_prepend(package.parent)
    assert find_package("", torch) == package


def test_a_wheel_file_is_installed_by_its_contents(tmp_path, torch_of):
    def unpacked(edit):
        path = tmp_path / "torch_npu-2.13.0-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            for name, text in {**files_of("2.13.0"), "__init__.py": edit}.items():
                wheel.writestr(f"torch_npu/{name}", text)
            metadata = "torch_npu-2.13.0.dist-info"
            wheel.writestr(f"{metadata}/METADATA", "Metadata-Version: 2.1\nName: torch_npu\nVersion: 2.13.0\n")
            wheel.writestr(f"{metadata}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{metadata}/RECORD", "")
        return (find_package(str(path), torch_of()) / "__init__.py").read_text()

    assert [unpacked("a = 1"), unpacked("a = 2")] == ["a = 1", "a = 2"]


@pytest.mark.parametrize(
    ("wheel", "said"),
    [
        ("2.10.0.post7", "is built for torch 2.10, but torch 2.13.0.cpu is installed. Use an environment with"),
        ("old", "torch_npu 2.9.0 is built for torch 2.9"),
        ("torch_npu-2.9.0-py3-none-any.whl", "torch_npu 2.9.0 is built for torch 2.9"),
        ("torch_npu-2.13.0-py3-none-any.whl", "Cannot install .* It must be a complete wheel"),
        ("numpy-2.13.0-py3-none-any.whl", "is not a wheel of torch_npu"),
        ("empty", "holds no torch_npu package. Give --npu-wheel a version"),
        ("source", "has no extension module .* Build torch_npu"),
        ("unversioned", "gives no version"),
        ("absent", "is not found. Give --npu-wheel"),
        ("notes.txt", "is not a .whl file"),
        ("2.13.0", "Cannot download torch-npu 2.13.0 .* pass --npu-wheel=FILE.whl"),
    ],
)
def test_a_wheel_that_cannot_run_is_refused_with_the_way_out(tmp_path, torch_of, monkeypatch, wheel, said):
    package_in(tmp_path / "old", "2.9.0")
    package_in(tmp_path / "source", without=EXTENSION)
    package_in(tmp_path / "unversioned", without="version.py")
    (tmp_path / "empty").mkdir()
    if wheel.endswith((".whl", ".txt")):
        (tmp_path / wheel).write_text("cut short")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "empty"))
    with pytest.raises(EmulatorError, match=said):
        find_package(wheel, torch_of())
    assert not [path for path in tmp_path.glob("cache/emulator/*") if path.is_dir()]


@pytest.mark.parametrize(
    ("build", "said"),
    [
        ({"version": "2.13.0+cu130", "cuda": "13.0"}, "built for CUDA.* pip install torch==2.13.0 --index-url"),
        ({"version": "2.7.1+cpu"}, "needs torch 2.9 or later"),
    ],
)
def test_a_torch_that_cannot_serve_is_refused(torch_of, build, said):
    with pytest.raises(EmulatorError, match=said):
        torch_of(**build)


def test_a_copy_without_the_wheels_other_package_is_refused_for_triton(tmp_path, torch_of):
    torch_of()
    (lowerings := package_in(tmp_path) / "_inductor/lowering.py").parent.mkdir()
    lowerings.write_text("from torchnpugen import aoti")
    with pytest.raises(EmulatorError, match=r"import torchnpugen, which .* lacks"):
        Installation.prepare(Machine(wheel=str(tmp_path), triton=True))


def test_an_old_compiler_is_named(tmp_path, torch_of, monkeypatch):
    torch_of()
    (tmp_path / "g++").write_text("#!/bin/sh\necho \"unrecognized option '-std=c++20'\"; exit 1")
    (tmp_path / "g++").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EmulatorError, match=r"(?s)needs g\+\+ 10 or later.*apt install.*unrecognized option"):
        Installation.prepare(Machine(wheel=str(package_in(tmp_path))))


@pytest.mark.parametrize(
    ("target", "shape", "said"),
    [
        ("emulator", {"chip": "Ascend910B9"}, "Unknown chip 'Ascend910B9'. Choose one of: .*Ascend910B4"),
        ("emulator", {"cards": 99}, "at most 16 cards"),
        ("emulator", {"memory": 0}, "a whole number of MiB from 1"),
        ("emulator", {"faults": ("crash:tanh",)}, "--npu-sim-fault is for --npu-target=sim"),
        ("sim", {"chip": "Ascend910B4"}, "--npu-sim-chip is for --npu-target=emulator"),
        ("ascend", {"wheel": "2.13.0"}, "--npu-wheel is for --npu-target=emulator, but the target is ascend"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(target, shape, said):
    with pytest.raises(SetupError, match=said):
        make_target(target, shape)


def test_a_chip_is_known_in_any_letter_case():
    assert Machine(chip="ascend910_9391").chip == "Ascend910_9391"


def test_the_wheel_option_is_a_version_or_a_path(pytester):
    def wheel(text):
        return npu_settings(pytester.parseconfig(f"--npu-wheel={text}")).simulator["wheel"]

    (pytester.path / "2.12.0").mkdir()
    assert wheel("2.10.0.post7") == "2.10.0.post7"
    assert [wheel(text) for text in ("2.12.0", "build")] == [str(pytester.path / text) for text in ("2.12.0", "build")]


def test_the_fingerprint_follows_the_contents_alone(tmp_path):
    first, copy = package_in(tmp_path / "a"), package_in(tmp_path / "b")
    (copy / "__pycache__").mkdir()
    (copy / "__pycache__/version.pyc").write_text("")
    assert Wheel(first).fingerprint() == Wheel(copy).fingerprint()
    (copy / EXTENSION).write_text("rebuilt")
    assert Wheel(first).fingerprint() != Wheel(copy).fingerprint()


def start_builder(log, seconds):
    return subprocess.Popen([sys.executable, "-c", BUILDER, log, str(seconds)], stdout=subprocess.PIPE, text=True)


def test_of_many_processes_one_builds(tmp_path):
    builders = [start_builder(tmp_path / "log", 0.5) for _ in range(6)]
    assert {builder.communicate()[0].strip() for builder in builders} == {"['half', 'whole']"}
    assert (tmp_path / "log").read_text() == "began\n"


def test_a_killed_build_leaves_nothing_that_breaks_the_next(tmp_path):
    killed = start_builder(tmp_path / "log", 300)
    wait_until((tmp_path / "log").exists, "the build has begun")
    os.kill(killed.pid, signal.SIGKILL)
    killed.communicate()
    assert start_builder(tmp_path / "log", 0).communicate()[0].strip() == "['half', 'whole']"
    assert not list(tmp_path.glob("cache/emulator/*.partial*"))


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(EmulatorError, match="Set PYTEST_NPU_CACHE"):
        cached("thing", 1, lambda folder: None)
