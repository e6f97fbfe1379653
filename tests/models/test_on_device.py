"""Runs the files in on_device/ on the simulator. Each of their tests plants its own fault, and asserts the verdict."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("on_device")


@pytest.mark.parametrize(
    ("name", "backend"),
    [("calls", "none"), ("whole_models", "none"), ("kernels", "none"), ("replay", "none"), ("compiled", "inductor")],
)
def test_on_device(lab, name, backend):
    for file in FOLDER.glob("*.py"):
        lab.write(file.read_text(), file.name)
    options = ("-n0", "--npu-target=sim", f"--npu-backend={backend}")
    done = lab.pytest(f"check_{name}.py", *options, env={"OMP_NUM_THREADS": "1"})
    assert {name: outcome for name, outcome in done.outcomes.items() if outcome != "pass"} == {}
    assert done.status == 0
