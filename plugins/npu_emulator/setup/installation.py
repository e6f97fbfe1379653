"""Puts the wheel, the runtime and the toolchains together, and makes a process use them."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib.util
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from npu_emulator import import_hooks
from npu_emulator.errors import EmulatorError
from npu_emulator.machine import Machine
from npu_emulator.setup.cache import announce, cached, pip_install
from npu_emulator.setup.runtime import build_runtime, load_runtime
from npu_emulator.setup.wheels import Torch, find_package, version_of

PACKAGE = Path(__file__).resolve().parents[1]
_SITE_MARK = "npu_emulator.site"  # sitecustomize.py knows our folders by it
# ml_dtypes gives numpy a bfloat16. This release takes numpy 1 and 2.
_TRITON_PACKAGES = ("triton-ascend==3.2.0", "pybind11", "ml_dtypes==0.5.*")
_GENERATOR_PACKAGE = "torchnpugen"  # the wheel's other package
_ENTRY_POINTS = "[torch.backends]\ntorch_npu = torch_npu:_autoload\n"


@dataclass(frozen=True)
class Installation:
    """Everything that one emulated machine needs, built and in the cache."""

    machine: Machine  # its `wheel` is the folder of the torch_npu package
    cann: Path
    site: Path  # links to torch_npu, torch and this package, and a sitecustomize module
    toolchains: tuple[Path, ...]  # further folders for the path: autofuse, and triton-ascend if it is wanted

    @classmethod
    def prepare(cls, machine: Machine) -> Installation:
        torch = Torch.installed()
        package = find_package(machine.wheel, torch)
        toolchains = [_autofuse_folder()]
        if machine.triton:
            _require_generator_package(package)
            toolchains.append(_triton_folder())
        machine = dataclasses.replace(machine, wheel=str(package))
        return cls(machine, build_runtime(package), _site_folder(package, torch.folder), tuple(toolchains))

    def environment(self) -> dict[str, str]:
        """The variables under which a new process of this Python runs on the emulator."""
        libraries, headers = [self.cann / "lib64"], {}
        if (conda := Path(sys.base_prefix)).joinpath("lib/libtorch.so").exists():  # conda keeps torch's C++ files there
            libraries.append(conda / "lib")
            headers = {"CPLUS_INCLUDE_PATH": _prepended("CPLUS_INCLUDE_PATH", [conda / "include"])}
        variables = {
            **headers,
            **self.machine.environment(),
            "ASCEND_HOME_PATH": str(self.cann),
            "ASCEND_OPP_PATH": str(self.cann / "opp"),
            "LD_LIBRARY_PATH": _prepended("LD_LIBRARY_PATH", libraries),
            "PYTHONPATH": _prepended("PYTHONPATH", [self.site, *self.toolchains]),
        }
        if self.machine.triton:
            # An interpreted kernel cannot be sent between processes, and Triton's interpreter patches global names.
            variables |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHNPU_PRECOMPILE_THREADS": "1"}
        return variables

    def compile_cache(self) -> Path:
        """For a script. Inductor's own keys leave out torch_npu, so its default folder would serve stale kernels."""
        key = (self.site, self.machine, source_digest(), os.environ.get("TORCHINDUCTOR_NPU_BACKEND"))
        return cached("inductor", key, lambda folder: None)

    def enter(self) -> None:
        """Make this process, which is already running, use the emulator. It cannot be undone."""
        loaded = getattr(sys.modules.get("torch_npu"), "__file__", None)
        if loaded and not Path(loaded).is_relative_to(self.site):
            raise EmulatorError(
                f"torch_npu was already imported from {Path(loaded).parent}, so the emulator cannot load it. Import "
                "torch later, or start Python with TORCH_DEVICE_BACKEND_AUTOLOAD=0."
            )
        os.environ.update(self.environment())
        folders = [str(folder) for folder in (self.site, *self.toolchains)]
        sys.path[:] = [*folders, *(entry for entry in sys.path if entry not in folders)]
        importlib.invalidate_caches()
        load_runtime(self.cann)
        import_hooks.install()


def source_digest() -> str:
    """It changes with the code whose work ends up in a compile cache."""
    files = sorted(file for part in ("ascendc", "triton") for file in (PACKAGE / part).rglob("*.py"))
    wrapper_build = os.environb.get(b"NPU_EMULATOR_FULL_WRAPPER_BUILD", b"")
    return hashlib.sha256(b"".join(file.read_bytes() for file in files) + wrapper_build).hexdigest()[:8]


@functools.cache
def _site_folder(package: Path, torch: Path) -> Path:
    """A new one for each change of the wheel."""
    files = sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
        if not name.endswith(".pyc") and os.path.exists(os.path.join(folder, name))
    )

    def build(site: Path) -> None:
        _link_tree(package, site / "torch_npu")
        if (generator := package.with_name(_GENERATOR_PACKAGE)).is_dir():
            _link_tree(generator, site / generator.name)
        # torch_npu looks for its acl.json in a torch_npu folder beside torch's.
        (site / "torch").symlink_to(torch)
        (site / "npu_emulator").symlink_to(PACKAGE)
        (site / "sitecustomize.py").symlink_to(PACKAGE / "setup/sitecustomize.py")
        (site / _SITE_MARK).mkdir()
        _write_metadata(site, package)

    stamps = [(file, (status := os.stat(file)).st_size, status.st_mtime_ns) for file in files]
    return cached("site", (stamps, torch, PACKAGE, Path(__file__).read_bytes()), build)


def _link_tree(source: Path, link: Path) -> None:
    """A folder with Python files becomes a real folder of links, so that no .pyc file is written into the user's."""
    if source.is_dir() and any(source.rglob("*.py")):
        link.mkdir()
        for entry in source.iterdir():
            if entry.name == "__pycache__":
                shutil.copytree(entry, link / entry.name)  # under PYTHONDONTWRITEBYTECODE nothing would make them again
            else:
                _link_tree(entry, link / entry.name)
    else:
        link.symlink_to(source)


def _write_metadata(site: Path, package: Path) -> None:
    """torch finds torch_npu and its compile backends by entry points, which a build folder may lack."""
    version = version_of(package)
    folder = site / f"torch_npu-{version}.dist-info"
    folder.mkdir()
    own = next(package.parent.glob("torch_npu*-info/entry_points.txt"), None)
    (folder / "entry_points.txt").write_text(own.read_text() if own else _ENTRY_POINTS)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: torch_npu\nVersion: {version}\n")


def _require_generator_package(package: Path) -> None:
    lowerings = package / "_inductor/lowering.py"
    is_needed = lowerings.is_file() and _GENERATOR_PACKAGE.encode() in lowerings.read_bytes()
    if is_needed and not (
        package.with_name(_GENERATOR_PACKAGE).is_dir() or importlib.util.find_spec(_GENERATOR_PACKAGE)
    ):
        raise EmulatorError(
            f"This torch_npu's Triton backends import {_GENERATOR_PACKAGE}, which {package.parent} lacks. Copy that "
            "package of the wheel there too."
        )


def _autofuse_folder() -> Path:
    source = PACKAGE / "ascendc/autofuse"
    return cached("autofuse", source, lambda folder: (folder / "autofuse").symlink_to(source))


def _triton_folder() -> Path:
    def install(folder: Path) -> None:
        announce(f"Downloading {_TRITON_PACKAGES[0]} into {folder.parent} (once)")
        failure = (
            f"Cannot download {_TRITON_PACKAGES[0]}, which the emulator needs for the Triton backends. It exists for "
            "Python 3.11 and older. Check pip's access to its index, or pass --npu-backend=ascendc, which needs none."
        )
        pip_install(failure, folder, *_TRITON_PACKAGES)

    return cached("triton", (_TRITON_PACKAGES, sysconfig.get_config_var("SOABI")), install)


def _prepended(variable: str, folders: list[Path]) -> str:
    entries = [*map(str, folders), *os.environ.get(variable, "").split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(filter(None, entries)))
