"""What the installed torch_npu offers, read from its source files.

It is not imported: that fails on a broken machine, and `torch_npu._inductor` loads a backend permanently.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import importlib.util
import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

BACKEND_VARIABLE = "TORCHINDUCTOR_NPU_BACKEND"
BACKEND_OPTION = "npu_backend"
DEFAULT_BACKEND = "default"


@dataclass(frozen=True)
class Wheel:
    folder: Path

    @classmethod
    def installed(cls) -> Wheel | None:
        spec = importlib.util.find_spec("torch_npu")
        # A bare folder of that name, such as an uninstall leaves behind, has no origin.
        return cls(Path(spec.origin).parent) if spec and spec.origin else None

    @functools.cached_property
    def version(self) -> str | None:
        found = re.search(r"""^__version__\s*=\s*['"](.+?)['"]""", self.source("version.py"), re.MULTILINE)
        return found.group(1) if found else None

    @functools.cached_property
    def backends(self) -> tuple[str, ...]:
        """The Inductor code generators that it can load, under its own names."""
        source = self.source("_inductor/__init__.py")
        if not source:
            return ()
        module = ast.parse(source)
        names = _loader_table(module) or _compared_with_variable(module)
        return tuple(dict.fromkeys([DEFAULT_BACKEND, *names]))

    @functools.cached_property
    def takes_backend_option(self) -> bool:
        """Whether `torch.compile` accepts `options={"npu_backend": ...}`."""
        return re.search(rf"""['"]{BACKEND_OPTION}['"]""", self.source("utils/_dynamo.py")) is not None

    def is_release_until(self, last: str) -> bool:
        """Whether this is `last`, or an earlier post-release with the same three numbers."""
        found = re.match(r"\d+\.\d+\.\d+(\.post\d+)?", self.version or "")
        return found is not None and Version(Version(last).base_version) <= Version(found[0]) <= Version(last)

    def fingerprint(self) -> str:
        """A digest of every file. A maintainer's build, or a wheel with one line edited, has the release's version."""
        digest = hashlib.sha256()
        for folder, subfolders, names in os.walk(self.folder, followlinks=True):
            subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
            for path in filter(Path.is_file, (Path(folder, name) for name in sorted(names))):
                digest.update(os.fsencode(path.relative_to(self.folder)) + hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()[:12]

    def source(self, name: str) -> str:
        path = self.folder / name
        return path.read_text(encoding="utf-8-sig") if path.is_file() else ""


def _loader_table(module: ast.Module) -> list[str]:
    """The keys of `_BACKEND_LOADERS = {...}`."""
    for node in module.body:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id="_BACKEND_LOADERS")], value=ast.Dict(keys=keys))
                | ast.AnnAssign(target=ast.Name(id="_BACKEND_LOADERS"), value=ast.Dict(keys=keys))
            ):
                return [str(key.value) for key in keys if isinstance(key, ast.Constant)]
    return []


def _compared_with_variable(module: ast.Module) -> list[str]:
    """Wheels with no table choose by `if os.getenv("TORCHINDUCTOR_NPU_BACKEND", ...) == "mlir"`."""
    names = []
    for node in ast.walk(module):
        match node:
            case ast.Compare(ops=[ast.Eq()], comparators=[ast.Constant(value=str(name))]):
                if BACKEND_VARIABLE in ast.unparse(node.left):
                    names.append(name)
    return names
