"""The share of calls of `npu_*` operators that the fused suite checks: python benchmarks/fused_call_sites.py FOLDER...

Each folder is a project that uses torch_npu. Its tests are left out.
"""

import re
import sys
from collections import Counter
from pathlib import Path

from npu_suites.helpers.fused_calls import CALLS

CALL = re.compile(r"(?:torch_npu|torch\.ops\.npu)\.(npu_\w+)\(")
# The device and serialization suites check the first, and the gradient tests of npu_fusion_attention run the second.
CHECKED = {"npu_format_cast", "npu_fusion_attention_grad", *(call.operator for call in CALLS)}

if __name__ == "__main__":
    sites = Counter(
        name
        for folder in map(Path, sys.argv[1:] or sys.exit(__doc__))
        for path in folder.rglob("*.py")
        if not any(part.startswith("test") for part in path.relative_to(folder).parts)
        for name in CALL.findall(path.read_text(errors="replace"))
    )
    checked = sum(sites[name] for name in CHECKED)
    print(f"{checked} of {sites.total()} call sites ({checked / sites.total():.1%})")
    print("Not checked:", ", ".join(f"{name} {count}" for name, count in sites.most_common() if name not in CHECKED))
