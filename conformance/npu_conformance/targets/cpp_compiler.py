"""What the targets that run Inductor's C++ kernels have in common."""

import importlib.metadata
import os
import re
import shutil

# A call, not the definition: `cpp_fused_mul_sub_0(arg0_1, ...)`.
CPP_KERNEL_CALL = re.compile(r"^\s+(cpp_fused\w*)\(", re.MULTILINE)


def missing_compiler() -> str:
    if shutil.which(os.environ.get("CXX", "g++")):
        return ""
    return "a C++ compiler: install g++ (Debian: apt install g++; openEuler: dnf install gcc-c++), or set CXX"


def torch_version() -> str:
    """Read without importing torch."""
    try:
        return importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return "none"
