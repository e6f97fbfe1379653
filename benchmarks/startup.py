"""What the plugin adds to a pytest run that does not use it: python benchmarks/startup.py"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(folder, *arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "pytest", "-q", *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "test_nothing.py").write_text("def test_nothing(): pass")
    pairs = [(seconds(folder), seconds(folder, "-p", "no:npu")) for _ in range(20)]
loaded, blocked = map(min, zip(*pairs, strict=True))
print(
    f"best of 20: {loaded * 1000:.0f} ms with the plugin, {blocked * 1000:.0f} ms without: {loaded / blocked:.3f} times"
)
