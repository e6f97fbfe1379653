"""Finds or installs the torch_npu that is to run, and checks that it suits this Python's torch."""

from __future__ import annotations

import hashlib
import importlib.machinery
import importlib.util
import re
import runpy
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from npu_emulator.errors import EmulatorError
from npu_emulator.setup.cache import announce, cache_root, cached, pip_install

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
_OLDEST_TORCH = (2, 9)  # the first in which a kernel that was overridden can still be called
# The releases that the shipped expectations describe. For another line of torch, pip takes the newest.
_RELEASES = {(2, 13): "2.13.0", (2, 10): "2.10.0.post7"}
_VERSION = re.compile(r"v?(\d+)\.(\d+)[\w.+]*")
_ACCELERATORS = {"cuda": "CUDA", "hip": "ROCm", "xpu": "XPU"}
_CHOICES = "Give --npu-wheel a version such as 2.13.0, a .whl file, or a folder that holds a built torch_npu package."


@dataclass(frozen=True)
class Torch:
    folder: Path
    version: str

    @classmethod
    def installed(cls) -> Torch:
        """Raises EmulatorError unless torch_npu can load beside it."""
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            raise EmulatorError(f"The emulator needs torch, which is not installed for {sys.executable}.")
        folder = Path(spec.origin).parent.resolve()
        build = runpy.run_path(str(folder / "version.py"))
        torch = cls(folder, build["__version__"])
        if kind := next((name for key, name in _ACCELERATORS.items() if build.get(key)), None):
            raise EmulatorError(
                f"torch {torch.version} is built for {kind}, and torch_npu needs the CPU build. Install that in an "
                f"environment of its own: pip install torch=={torch.version.partition('+')[0]} --index-url "
                f"{CPU_INDEX}. --npu-target=sim works with any build."
            )
        if _line(torch.version) < _OLDEST_TORCH:
            raise EmulatorError(
                f"The emulator needs torch {_text(_OLDEST_TORCH)} or later, and {sys.executable} has {torch.version}. "
                "Use an environment with a newer CPU build of torch."
            )
        return torch


def find_package(wheel: str, torch: Torch) -> Path:
    """The torch_npu package that `wheel` names, as `Machine.wheel` describes it."""
    path = Path(wheel).expanduser()
    if not wheel:
        package = _installed() or _release(_RELEASES.get(_line(torch.version), f"{_text(_line(torch.version))}.*"))
    elif path.is_dir():
        package = _in_folder(path)
    elif path.is_file() and path.suffix == ".whl":
        package = _from_file(path, torch)
    elif _VERSION.fullmatch(wheel) and path.suffix != ".whl":
        _require_same_line(wheel, torch)
        package = _release(wheel.removeprefix("v"))
    else:
        raise EmulatorError(f"{wheel!r} is {'not a .whl file' if path.exists() else 'not found'}. {_CHOICES}")
    if not any((package / f"_C{suffix}").is_file() for suffix in importlib.machinery.EXTENSION_SUFFIXES):
        raise EmulatorError(
            f"{package} has no extension module (_C) for this Python and machine ({_abi()}). Build torch_npu for "
            "them, and give --npu-wheel the .whl file or the folder of the build, not the source."
        )
    _require_same_line(version_of(package), torch)
    return package.resolve()


def version_of(package: Path) -> str:
    file = package / "version.py"
    found = re.search(r"""__version__\s*=\s*['"](.+?)['"]""", file.read_text("utf-8-sig") if file.is_file() else "")
    if not (found and _VERSION.match(found[1])):
        raise EmulatorError(f"{file} gives no version, so this is no built torch_npu package. {_CHOICES}")
    return found[1]


def portable_name(wheel: str) -> str:
    """A downloaded release is named by its version, because its folder in the cache does not last."""
    package = Path(wheel)
    is_release = package.parent.parent == cache_root().resolve() and re.match(r"wheel-\d", package.parent.name)
    return version_of(package) if is_release else wheel


def _installed() -> Path | None:
    spec = importlib.util.find_spec("torch_npu")
    return Path(spec.origin).parent if spec and spec.origin else None


def _in_folder(folder: Path) -> Path:
    for package in (folder / "torch_npu", folder):
        if package.resolve().name == "torch_npu" and (package / "__init__.py").is_file():
            return package
    raise EmulatorError(f"{folder} holds no torch_npu package. {_CHOICES}")


def _from_file(file: Path, torch: Torch) -> Path:
    named = re.match(r"torch_npu-([^-]+)-", file.name)
    if not (named and _VERSION.match(named[1])):
        raise EmulatorError(f"{file} is not a wheel of torch_npu, whose name starts with torch_npu-VERSION. {_CHOICES}")
    _require_same_line(named[1], torch)
    failure = f"Cannot install {file}. It must be a complete wheel for this Python and machine ({_abi()})."
    key = (_abi(), hashlib.sha256(file.read_bytes()).hexdigest())
    return cached("wheel-file", key, lambda folder: pip_install(failure, folder, file.absolute())) / "torch_npu"


def _release(version: str) -> Path:
    def install(folder: Path) -> None:
        announce(f"Downloading torch-npu {version} into {folder.parent} (once)")
        failure = (
            f"Cannot download torch-npu {version} for this Python and machine ({_abi()}). Check the version and pip's "
            "access to its index, or download the wheel elsewhere and pass --npu-wheel=FILE.whl."
        )
        pip_install(failure, folder, f"torch-npu=={version}")

    return cached(f"wheel-{version.removesuffix('.*')}", _abi(), install) / "torch_npu"


def _require_same_line(version: str, torch: Torch) -> None:
    """Each wheel is compiled against the line of torch that it is numbered after. With another it can crash."""
    if _line(version) != _line(torch.version):
        raise EmulatorError(
            f"torch_npu {version} is built for torch {_text(_line(version))}, but torch {torch.version} is installed. "
            f"Use an environment with the CPU build of torch {_text(_line(version))}, or give --npu-wheel a torch_npu "
            f"{_text(_line(torch.version))}."
        )


def _line(version: str) -> tuple[int, int]:
    found = _VERSION.match(version)
    assert found is not None
    return int(found[1]), int(found[2])


def _text(line: tuple[int, int]) -> str:
    return "{}.{}".format(*line)


def _abi() -> str:
    return str(sysconfig.get_config_var("SOABI"))
