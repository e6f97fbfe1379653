"""What the emulator costs: python benchmarks/emulator.py

Runs the smoke level under ascendc on the simulator and on the emulator, as `make conformance` does. Each starts with an
empty cache, so the times include the simulator's build, and the emulator's download and build.
"""

import tempfile
from pathlib import Path

from running import cold_caches, on_target

seconds = {}
with tempfile.TemporaryDirectory() as folder:
    for target in ("sim", "emulator"):
        caches = {**cold_caches(Path(folder, target)), "PYTEST_NPU_CACHE": str(Path(folder, target))}
        selection = ("--pyargs", "npu_suites", "--npu-backend=ascendc", "-n", "auto")
        seconds[target], results = on_target(target, folder, *selection, **caches)
        with_kernels = sum(bool(result.kernels) for result in results)
        print(
            f"{target}: {seconds[target]:.0f} s, {len(results)} tests, {with_kernels} ran a generated kernel",
            flush=True,
        )
print(f"The emulator takes {seconds['emulator'] / seconds['sim']:.1f} times the simulator's time.")
