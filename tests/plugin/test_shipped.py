"""What we ship, reached in each of the ways that users reach it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PACKAGES = {"npu_conformance", "npu_emulator", "npu_reports", "npu_sim", "npu_suites", "pytest_npu"}
TANH = "npu_suites/test_ops.py::test_eager[tanh-float32]"


def test_examples(lab):
    """A model has dozens of kernels, so its examples run in eager mode."""
    model = CHECKOUT / "examples" / "test_model.py"
    others = sorted({*(CHECKOUT / "examples").glob("test_*.py")} - {model})
    assert list(lab.pytest(*others, "--npu-backend=ascendc", "--npu-dtype=bf16").outcomes.values()) == ["pass"] * 9
    assert list(lab.pytest(model, "--npu-backend=none").outcomes.values()) == ["pass"] * 3


def test_ops_suite_blames_the_faulty_operator_and_side_alone(lab):
    faults = "wrong-eager:sigmoid,wrong-compiled:tanh,wrong-gradient:tanh_backward,wrong-strides:cos,drop-nan:sqrt"
    kinds = "eager[ or compiled[ or eager_gradients or eager_nonfinite or strides"
    done = lab.pytest(
        *("--pyargs", "npu_suites.test_ops", "-k", f"(tanh or sigmoid or cos or [sqrt) and ({kinds})"),
        *("--npu-backend=ascendc", "--npu-dtype=fp32", "--npu-max-reruns=0", f"--npu-sim-fault={faults}"),
    )
    assert {name: outcome for name, outcome in done.outcomes.items() if outcome != "pass"} == {
        "test_eager[sigmoid-float32]": "wrong-eager",
        "test_eager_gradients[sigmoid-float32]": "wrong-eager",
        "test_eager_nonfinite[sigmoid-float32]": "wrong-eager",
        "test_compiled[sigmoid-float32-ascendc]": "wrong-eager",
        "test_compiled[tanh-float32-ascendc]": "wrong-compiled",
        "test_eager_gradients[tanh-float32]": "wrong-eager",
        "test_eager_strides[cos-float32]": "wrong-eager",
        "test_eager_nonfinite[sqrt-float32]": "wrong-eager",
    }
    assert (done.run.results[TANH].suite, done.run.results[TANH].operator) == ("ops", "tanh")


def test_a_bare_checkout_runs_under_the_same_ids_and_collects_without_samples(lab):
    for name in ("conformance", "plugins", "reports", "suites"):
        shutil.copytree(CHECKOUT / name, lab.path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(CHECKOUT / "conftest.py", lab.path)
    lab.write("[pytest]\ntestpaths = suites", "pytest.ini")
    lab.write(
        """
        import pytest, pytest_npu

        @pytest.hookimpl(wrapper=True)
        def pytest_make_collect_report():
            from torch.testing._internal.opinfo.core import SampleInput
            from torch.testing._internal.common_methods_invocations import op_db

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(SampleInput, "__init__", None)
                return (yield)

        def pytest_report_header():
            return f"loaded from {pytest_npu.__file__}"
        """,
        "suites/conftest.py",
    )
    uninstalled = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "xdist.plugin"}
    done = lab.pytest("-k", "test_eager[tanh-float32]", env=uninstalled)
    assert f"loaded from {lab.path}" in done.output
    assert list(done.run.results) == [TANH]
    assert done.status == 0


def test_the_wheel_holds_the_packages_and_their_data(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
        metadata = wheel.read(next(name for name in names if name.endswith("METADATA"))).decode()
    sources = [path for path in CHECKOUT.glob("*/*/**/*") if path.relative_to(CHECKOUT).parts[1] in PACKAGES]
    files = {
        "/".join(path.relative_to(CHECKOUT).parts[1:]) for path in sources if path.is_file() and path.suffix != ".pyc"
    }
    assert {name for name in names if ".dist-info" not in name} == files
    assert "Requires-Dist: torch\n" in metadata
    assert "Requires-Dist: torch-npu" not in metadata.replace("_", "-")


def test_pytest_accepts_that_a_worker_has_imported_the_emulator_first(lab):
    """pytest marks each package of an installed plugin for rewriting, as it does for `-p`."""
    lab.write("def test_nothing(): pass")
    source = "import npu_emulator, pytest; raise SystemExit(pytest.main(['-p', 'npu_emulator', '-W', 'error']))"
    subprocess.run([sys.executable, "-c", source], cwd=lab.path, env=lab.environment(), check=True)
