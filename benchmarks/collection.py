"""Collecting the full level, against importing op_db: python benchmarks/collection.py"""

import sys
import tempfile

from running import timed

IMPORT = [sys.executable, "-c", "from torch.testing._internal.common_methods_invocations import op_db"]
COLLECT = [sys.executable, "-m", "pytest", "--pyargs", "npu_suites", "--npu-target=sim", "--npu-level=full"]

with tempfile.TemporaryDirectory() as folder:
    pairs = [(timed([*COLLECT, "--collect-only", "-qq"], folder), timed(IMPORT, folder)) for _ in range(3)]
collecting, importing = map(min, zip(*pairs, strict=True))
print(f"best of 3: collecting {collecting:.1f} s, importing {importing:.1f} s: {collecting / importing:.1f} times")
