"""Loads the test tree and PyTorch's test helpers, translated and adapted. Nothing is written beside them."""

import functools
import importlib.util
import linecache
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from pytest_npu.upstream.missing import collecting
from pytest_npu.upstream.translation import translate

HELPERS = "torch.testing._internal"
# What these say about CUDA is a record of NVIDIA's dtypes, tolerances and defects.
_DESCRIBE_NVIDIA = (
    "common_device_type",
    "common_methods_invocations",
    "common_modules",
    "common_optimizers",
    "opinfo",
)
_NEVER_TESTS = frozenset(
    {"torch", "torch_npu", "npu_conformance", "npu_reports", "npu_sim", "npu_suites", "pytest_npu"}
)

Adaptation = Callable[[ModuleType], None]


class Importer(MetaPathFinder):
    def __init__(self, device: str | None, adaptations: Mapping[str, Adaptation], backend: str | None = None) -> None:
        """`device` and `backend` take the place of CUDA and NCCL, if any. An adaptation follows its helper's import."""
        self._device, self._backend = device, backend
        self._adaptations = adaptations
        self.trees: set[Path] = set()

    def add_tree_of(self, test_file: Path) -> None:
        """Files import their neighbours, from anywhere in PyTorch's folder `test`."""
        tree = next((folder for folder in test_file.parents if folder.name == "test"), test_file.parent)
        self.trees.add(tree.resolve())
        if str(tree) not in sys.path:
            sys.path.append(str(tree))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        helper = name.removeprefix(HELPERS + ".") if name.startswith(HELPERS + ".") else None
        package = name.partition(".")[0]
        if helper is None and (package in _NEVER_TESTS or (name == package and name in sys.builtin_module_names)):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        if helper is None and not self._in_a_tree(Path(spec.origin)):
            return None
        device = None if helper and helper.partition(".")[0] in _DESCRIBE_NVIDIA else self._device
        change = (
            functools.partial(translate, device=device, has_triton=_has_triton(), backend=self._backend)
            if device
            else None
        )
        spec.loader = _Loader(name, spec.origin, change, self._adaptations.get(helper or ""), helper is not None)
        return spec

    def _in_a_tree(self, file: Path) -> bool:
        for folder in file.resolve().parents:
            if folder in self.trees:
                return True
            if folder.name in ("site-packages", "dist-packages") or str(folder) in (sys.prefix, sys.base_prefix):
                break
        return False


@functools.cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


class _Loader(SourceFileLoader):
    """Leaves `assert` plain, as PyTorch's pytest.ini does: Dynamo cannot trace what pytest makes of it."""

    def __init__(
        self, name: str, path: str, change: Callable[..., str] | None, adapt: Adaptation | None, installed: bool
    ) -> None:
        super().__init__(name, path)
        self._translate, self._adapt, self._installed = change, adapt, installed

    def get_code(self, fullname: str) -> CodeType | None:
        original = importlib.util.decode_source(self.get_data(self.path))
        source = self._translate(original, filename=self.path) if self._translate else original
        if source != original:
            # TorchScript compiles the text that `inspect` finds here. An entry with no time is never invalidated.
            lines = [f"{line}\n" for line in source.removesuffix("\n").split("\n")]
            linecache.cache[self.path] = (len(source), None, lines, self.path)
        elif self._installed:
            return super().get_code(fullname)
        return compile(source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        with collecting():  # a rank imports its test's file outside pytest's collection
            super().exec_module(module)
        if self._adapt:
            self._adapt(module)
