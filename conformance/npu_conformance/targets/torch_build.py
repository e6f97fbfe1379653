"""Which torch is installed. It is read from a file, so it is known even where `import torch` fails."""

import importlib.util
import runpy
import sys
from pathlib import Path
from typing import Any

from packaging.version import Version

from npu_conformance.errors import SetupError

OLDEST_TORCH = "2.7"


def torch_build() -> dict[str, Any]:
    """The contents of `torch.version`. Empty if torch is not installed."""
    spec = importlib.util.find_spec("torch")
    file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    return runpy.run_path(str(file)) if file and file.is_file() else {}


def torch_version() -> str | None:
    return torch_build().get("__version__")


def require_supported_torch() -> None:
    version = torch_version()
    if version is None:
        raise SetupError(f"torch is not installed for {sys.executable}. Install torch {OLDEST_TORCH} or later.")
    if Version(version.partition("+")[0]).release < Version(OLDEST_TORCH).release:
        raise SetupError(
            f"pytest-npu needs torch {OLDEST_TORCH} or later, and {sys.executable} has torch {version}. Use an "
            "environment with a newer torch, and on Ascend the torch_npu and CANN that belong to it."
        )
