"""Run the tests in on_device/, each file in a process of its own: installing the simulator cannot be undone."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import npu_sim

FOLDER = Path(__file__).with_name("on_device")


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("check_*.py")))
def test_on_device(name):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("ASCEND_", "PYTEST_XDIST"))}
    environment |= {
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": str(Path(npu_sim.__file__).parents[1]),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", name]
    result = subprocess.run(command, cwd=FOLDER, env=environment, capture_output=True, text=True, timeout=900)
    if result.returncode != 0:
        pytest.fail(result.stdout + result.stderr, pytrace=False)
    assert re.match(r"\d+ passed(, \d+ warnings?)? in ", result.stdout.splitlines()[-1])
