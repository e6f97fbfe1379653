"""What only NVIDIA has. A test that reaches for it is skipped, with its name as the reason."""

from __future__ import annotations

import re
import unittest
from typing import NoReturn

# Parts of torch.cuda, by the first name after it.
LIBRARY_OF_NAME = {
    "nccl": "NCCL",
    "jiterator": "NVRTC",
    "_compile_kernel": "NVRTC",
    "nvtx": "NVTX",
    "gds": "GPUDirect Storage",
    **dict.fromkeys(("cudart", "check_error", "profiler", "green_contexts"), "CUDA runtime"),
    **dict.fromkeys(("current_blas_handle", "tunable"), "cuBLAS"),
    **dict.fromkeys(("clock_rate", "memory_usage", "power_draw", "temperature", "device_memory_used"), "NVML"),
}

_OPERATOR = re.compile(r"_?(cudnn|cslt)_\w+|_scaled_dot_product_(cudnn)_\w+")
_LIBRARY_OF_PREFIX = {"cudnn": "cuDNN", "cslt": "cuSPARSELt"}


def library_of_operator(name: str) -> str | None:
    found = _OPERATOR.fullmatch(name)
    return _LIBRARY_OF_PREFIX[found[1] or found[2]] if found and name != "cudnn_is_acceptable" else None


def reason(library: str) -> str:
    return f"needs NVIDIA's {library}"


def needs(library: str) -> NoReturn:
    __tracebackhide__ = True
    raise unittest.SkipTest(reason(library))
