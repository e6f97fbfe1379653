import os
import subprocess
import sys

import pytest

from npu_conformance.targets.ascend import AscendTarget, ascend_is_present, runtime
from npu_conformance.targets.ascend.installation import diagnosis, hardware
from npu_conformance.targets.ascend.installation.wheel import Wheel

without_the_wheel = pytest.mark.skipif(Wheel.installed() is not None, reason="torch_npu is installed")


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty file system, for the code that looks for Ascend's files."""
    monkeypatch.setattr(hardware, "_ROOT", tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "a home"))
    return tmp_path


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def test_importing_and_detecting_load_no_torch():
    script = "import sys, npu_conformance.targets.ascend as a; a.ascend_is_present(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@without_the_wheel
@pytest.mark.parametrize("trace", ["dev/davinci0", "dev/davinci_manager", "usr/local/Ascend/driver"])
def test_a_driver_or_device_node_is_evidence(root, trace):
    assert ascend_is_present() is None
    assert "no driver" in diagnosis.no_cards()
    path = touch(root / trace)
    assert str(path) in ascend_is_present()
    assert str(path) in diagnosis.no_cards()


@without_the_wheel
def test_a_package_is_evidence_but_a_leftover_folder_is_not(root, monkeypatch):
    (root / "old/torch_npu").mkdir(parents=True)
    monkeypatch.syspath_prepend(root / "old")
    assert ascend_is_present() is None
    touch(root / "new/torch_npu/__init__.py")
    monkeypatch.syspath_prepend(root / "new")
    assert "torch_npu is installed" in ascend_is_present()


@without_the_wheel
def test_the_survey_says_what_to_install():
    survey = AscendTarget().survey()
    (problem,) = survey.problems
    assert f"torch_npu is not installed for {sys.executable}" in problem
    assert f"torch-npu=={survey.versions['torch'].partition('+')[0]}.*" in problem


@pytest.mark.parametrize(
    ("build", "words"),
    [
        ("__version__ = '2.14.1+cu130'; cuda = '13.0'", "torch 2.14.1+cu130 is built for CUDA"),
        ("__version__ = '2.14.0'; cuda = None; hip = '7.0'", "torch 2.14.0 is built for ROCm"),
        ("__version__ = '2.13.0+cpu'; cuda = None", "is built for torch 2.14.0"),
    ],
    ids=["cuda", "rocm", "another line"],
)
def test_the_wrong_torch_is_diagnosed_without_an_import_that_would_crash(tmp_path, monkeypatch, build, words):
    for package, version in (("torch", build), ("torch_npu", "__version__ = '2.14.0'")):
        touch(tmp_path / package / "__init__.py").write_text("import os; os._exit(134)")
        touch(tmp_path / package / "version.py").write_text(version)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    (problem,) = AscendTarget().survey().problems
    assert words in problem


@pytest.mark.parametrize(
    ("torch", "wheel", "clash"),
    [
        ("2.13.0+cpu", "2.13.0", False),
        ("2.10.0", "2.10.0.post6", False),
        ("2.13.0a0+git1234", "2.13.0rc1", False),
        ("2.13.0", None, False),
        ("2.1.0", "2.10.0", True),
        ("2.14.0+cu130", "2.13.0", True),
    ],
)
def test_a_wheel_belongs_to_one_line_of_torch(torch, wheel, clash):
    assert (diagnosis.other_torch(torch, wheel) is not None) == clash


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("libascend_hal.so: cannot open shared object file: No such file or directory", "driver's libraries"),
        ("libascendcl.so: cannot open shared object file: No such file or directory", "CANN is not set up"),
        ("libtorch_npu.so: undefined symbol: _ZN3c104impl", "not built for torch 2.13.0"),
        ("libtorch_npu.so: undefined symbol: aclrtNewCall", "not built for this CANN"),
        ("libgomp.so.1: cannot open shared object file", "could not be imported"),
        ("No module named 'yaml'", "could not be imported"),
        ("", "could not be imported"),
    ],
)
def test_the_cause_is_found_behind_torchs_own_error(message, words):
    error = RuntimeError("Failed to load the backend extension: torch_npu.")
    error.__cause__ = ImportError(message)
    text = diagnosis.failed_import(error, "2.13.0")
    assert words in text
    assert f"ImportError: {message}" in text


def test_the_remedy_names_the_script_to_source(root):
    script = touch(root / "a home/Ascend/ascend-toolkit/set_env.sh")
    error = ImportError("libhccl.so: cannot open shared object file")
    assert f"source '{script}'" in diagnosis.failed_import(error, "2.13.0")


@without_the_wheel
def test_no_stand_in_is_reported_where_none_is_loaded():
    assert runtime.stand_in() == ""


def test_cards_are_still_named_when_only_the_runtime_can_count(monkeypatch):
    class RuntimeOnly:
        device_count = staticmethod(lambda: 2)

    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4,6")
    assert runtime.find_cards(RuntimeOnly) == ([4, 6], None)
