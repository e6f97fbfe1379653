"""What the plugin adds to a pytest run that does not use it: python benchmarks/startup.py"""

import sys
import tempfile
from pathlib import Path

from running import timed

PYTEST = [sys.executable, "-m", "pytest", "-q"]

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "test_nothing.py").write_text("def test_nothing(): pass")
    pairs = [(timed(PYTEST, folder), timed([*PYTEST, "-p", "no:npu"], folder)) for _ in range(20)]
loaded, blocked = map(min, zip(*pairs, strict=True))
print(
    f"best of 20: {loaded * 1000:.0f} ms with the plugin, {blocked * 1000:.0f} ms without: {loaded / blocked:.3f} times"
)
