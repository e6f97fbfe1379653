"""Lets all cards share the precompiled header of ascendc's launch wrappers, which has 425 MB.

torch_npu names the header's folder after every `ASCEND_*` variable, so each list of visible cards would get its own.
Here that folder becomes a link to the folder of a process that sees all cards. torch_npu still builds and locks the
header itself. A link also works for Inductor's compile processes, in which no code of ours runs.
"""

import contextlib
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from unittest import mock

from npu_conformance.targets.ascend.installation import visibility

_PACKAGE = "torch_npu._inductor.ascendc.compiler"


def share_between_cards() -> None:
    """It waits for torch_npu to import the package, because an early import would load the backend early."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _link_folder(package: ModuleType) -> None:
    flags = [*package.get_compile_flags(), package._compiler.ABI]
    own = package._compiler._wrapper_pch_paths(flags)[0]
    unpinned = {name: value for name, value in os.environ.items() if name != visibility.VARIABLE}
    with mock.patch.object(os, "environ", unpinned):  # not the real environment, which CANN's threads read
        shared = package._compiler._wrapper_pch_paths(flags)[0]
    shared.mkdir(parents=True, exist_ok=True)
    own.symlink_to(shared.name)


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        # The folder exists already, or this wheel has other names. Then it keeps its own header, which is still right.
        with contextlib.suppress(OSError, AttributeError, TypeError):
            _link_folder(module)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _PACKAGE else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec
