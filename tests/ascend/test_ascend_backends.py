"""Backend names and their selection, on packages laid out like each generation of the wheel."""

import sys
import types
from unittest import mock

import pytest

from npu_conformance.errors import SetupError
from npu_conformance.targets.ascend import AscendTarget
from npu_conformance.targets.ascend.backends import ignored_choice, survey_backends
from npu_conformance.targets.ascend.installation.wheel import BACKEND_VARIABLE, Wheel
from npu_conformance.targets.base import Survey

TABLE = '_BACKEND_LOADERS = {"mlir": a, "ascendc": b, "default": c}\nif variable == "other": pass'
BRANCHES = f"""
if os.getenv("{BACKEND_VARIABLE}", "default") == "mlir": pass
elif os.getenv("{BACKEND_VARIABLE}", "default") == "dvm": pass
elif os.getenv("FASTAUTOTUNE") == "1": pass
"""
TRITON_ONLY = "import torch"


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.delenv(BACKEND_VARIABLE, raising=False)
    monkeypatch.syspath_prepend(tmp_path)

    def install(inductor, takes_option=True):
        files = {
            "__init__.py": "raise ImportError('it must be read, not imported')",
            "version.py": "__version__ = '2.9.0.post2'",
            "_inductor/__init__.py": inductor,
            "_inductor/dvm/__init__.py": "",  # files alone do not make a backend
            "utils/_dynamo.py": 'config["npu_backend"] = "default"' if takes_option else "",
        }
        for name, text in files.items():
            (tmp_path / "torch_npu" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "torch_npu" / name).write_text(text)
        monkeypatch.setattr(Wheel, "installed", lambda: Wheel(tmp_path / "torch_npu"))
        return Wheel.installed()

    return install


@pytest.mark.parametrize(
    ("source", "names"),
    [(TABLE, {"triton", "mlir", "ascendc"}), (BRANCHES, {"triton", "mlir", "dvm"}), (TRITON_ONLY, {"triton"})],
    ids=["table", "branches", "triton only"],
)
def test_backends_of_each_generation(install, source, names):
    assert set(survey_backends(install(source))) == {*names, "inductor"}


def test_a_backend_that_the_wheel_lacks_is_refused(install):
    survey = Survey(versions={"torch_npu": "2.9.0.post2"}, backends=survey_backends(install(BRANCHES)))
    target = AscendTarget()
    assert "2.9.0.post2 has no 'ascendc' backend" in target.check_backend("ascendc", survey)
    assert [target.check_backend(name, survey) for name in ("dvm", "inductor", "aot_eager")] == [None] * 3
    with pytest.raises(SetupError, match="silently run Triton"):
        target.compile_arguments("ascendc", {})


@pytest.mark.parametrize(
    ("folder", "source", "lacks"),
    [
        ("nvidia", "", "no Ascend backend"),
        ("ascend", "import absent_dependency", "No module named 'absent_dependency'"),
        ("ascend", "", ""),
    ],
    ids=["stock triton", "broken", "sound"],
)
def test_what_triton_lacks(install, tmp_path, folder, source, lacks):
    (tmp_path / "triton/backends" / folder).mkdir(parents=True)
    (tmp_path / "triton/__init__.py").write_text(source)
    with mock.patch.dict(sys.modules, torch_npu=types.ModuleType("torch_npu")):
        sys.modules.pop("triton", None)
        found = survey_backends(install(TABLE))["triton"]
    assert lacks in found
    assert bool(found) == bool(lacks)


@pytest.mark.parametrize(
    ("backend", "value"),
    [("ascendc", "ascendc"), ("triton", "default"), ("inductor", None), ("aot_eager", None), (None, None)],
)
def test_process_environment(backend, value):
    environment = AscendTarget().process_environment([10, 2], backend)
    assert environment.pop("ASCEND_RT_VISIBLE_DEVICES") == "2,10"
    assert environment == ({BACKEND_VARIABLE: value} if value else {})


@pytest.mark.parametrize(
    ("configured", "variable", "in_effect"),
    [
        (None, "ascendc", "ascendc"),
        ("default", "ascendc", "ascendc"),
        ("mlir", "ascendc", "mlir"),
        (None, "dvm", "triton"),
        (None, "", "triton"),
    ],
)
def test_inductor_means_the_backend_in_effect(install, monkeypatch, configured, variable, in_effect):
    wheel, target = install(TABLE), AscendTarget()
    monkeypatch.setenv(BACKEND_VARIABLE, variable)
    monkeypatch.setitem(sys.modules, "torch._inductor.config", types.SimpleNamespace(npu_backend=configured))
    assert target.kernel_pattern("inductor") is target.kernel_pattern(in_effect)
    assert target.compile_arguments("inductor", {"dynamic": True}) == {"backend": "inductor", "dynamic": True}
    assert (ignored_choice(wheel) is not None) == (variable == "dvm")


def test_a_new_code_generator_is_not_exempt_from_showing_kernels(install, monkeypatch):
    install('_BACKEND_LOADERS = {"novel": a}')
    monkeypatch.setenv(BACKEND_VARIABLE, "novel")
    with pytest.raises(SetupError, match="'novel'"):
        AscendTarget().kernel_pattern("inductor")


def test_a_wheel_without_the_option_is_steered_by_the_environment_alone(install, monkeypatch):
    install(BRANCHES, takes_option=False)
    target = AscendTarget()
    assert target.compile_arguments("triton", {"mode": "max-autotune"}) == {
        "backend": "inductor",
        "mode": "max-autotune",
    }
    with pytest.raises(SetupError, match=f"Start the process with {BACKEND_VARIABLE}=mlir"):
        target.compile_arguments("mlir", {})
    monkeypatch.setenv(BACKEND_VARIABLE, "mlir")
    assert target.compile_arguments("mlir", {}) == {"backend": "inductor"}


def test_npugraphs_gets_no_inductor_settings_and_needs_no_kernels():
    target = AscendTarget()
    arguments = {"mode": "reduce-overhead", "options": {"size_asserts": False}, "fullgraph": True}
    assert target.compile_arguments("npugraphs", arguments) == {"backend": "npugraphs", "fullgraph": True}
    assert target.kernel_pattern("npugraphs") is None


@pytest.mark.parametrize(
    ("adapter", "threads", "lacks"),
    [("build_tiling_obj", "", None), ("jit_compile", "", "has build_tiling_obj"), ("jit_compile", "1", None)],
)
def test_an_autofuse_that_is_older_than_the_wheel(install, tmp_path, monkeypatch, adapter, threads, lacks):
    files = {
        "torch_npu/_inductor/ascendc/compiler/_compiler.py": "  from autofuse.compile_adapter import build_tiling_obj",
        "autofuse/__init__.py": "",
        "autofuse/compile_adapter.py": f"def {adapter}(): pass",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", threads)
    said = survey_backends(install(TABLE))["ascendc"]
    assert lacks in said if lacks else said == ""


@pytest.mark.parametrize(("version", "is_enough"), [("2.10.0.post7", True), ("2.13.0", False)])
def test_a_compiler_without_the_standard_that_the_wheel_asks_for(install, tmp_path, monkeypatch, version, is_enough):
    (tmp_path / "g++").write_text('#!/bin/sh\ntest "$1" != -std=c++20\n')
    (tmp_path / "g++").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    wheel = install(TABLE)
    (wheel.folder / "version.py").write_text(f"__version__ = '{version}'")
    assert ("g++" not in survey_backends(wheel)["ascendc"]) == is_enough
