"""What a test may need and not find here: NVIDIA's libraries, and Triton. It skips, with that as the reason."""

from __future__ import annotations

import contextlib
import re
import unittest
from collections.abc import Iterator
from typing import Any, NoReturn

NO_TRITON = "needs Triton, which is not installed"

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


def needs_nvidia(library: str) -> str:
    return f"needs NVIDIA's {library}"


def skip(reason: str) -> NoReturn:
    __tracebackhide__ = True
    raise unittest.SkipTest(reason)


@contextlib.contextmanager
def collecting() -> Iterator[None]:
    before, Missing.collecting = Missing.collecting, True
    try:
        yield
    finally:
        Missing.collecting = before


class Missing:
    """A file may define its kernels with this as it is imported. Only the tests that use them are skipped."""

    collecting = False

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __call__(self, *args: Any, **kwargs: Any) -> Missing:
        if not Missing.collecting:
            skip(self._reason)
        return self

    def __getattr__(self, name: str) -> Missing:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __getitem__(self, grid: object) -> Missing:
        return self

    def __lt__(self, version: object) -> bool:
        """As a version, it is older than any that a test asks for."""
        return True

    def __gt__(self, version: object) -> bool:
        return False

    __le__, __ge__ = __lt__, __gt__

    def __repr__(self) -> str:
        return f"<{self._reason}>"

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return ()

    __iter__ = None  # or __getitem__ would make it endless
