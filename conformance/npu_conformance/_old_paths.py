"""Keeps the module paths of earlier releases importable."""

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType

# Old module -> the modules that hold its names now, relative to this package.
OLD_PATHS = {
    "checking": ["check.checker"],
    "comparing": ["check.compare"],
    "compile_records": ["torch_internals.inductor", "execute.compiled"],
    "fresh_calls": ["execute.fresh_process"],
    "fresh_process": ["execute.fresh_process"],
    "graph_capture": ["execute.graph_capture"],
    "lazy_tensors": ["torch_internals.lazy_tensors"],
    "module_database": ["operators.module_database"],
    "placement": ["execute.inputs"],
    "refusals": ["check.error_inputs"],
    "scripting": ["torch_internals.torchscript"],
    "searching": ["check.property_search"],
    "snapshots": ["check.round_trip"],
    "trees": ["utils.trees"],
}
_PREFIX = f"{__package__}."


class OldPathFinder:
    """An entry for `sys.meta_path`, and the loader of the modules that it finds."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_old_path = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in OLD_PATHS
        return ModuleSpec(name, self) if is_old_path else None  # type: ignore[arg-type]  # importlib.abc is slow to import

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for new_path in OLD_PATHS[module.__name__.removeprefix(_PREFIX)]:
            names = vars(importlib.import_module(_PREFIX + new_path))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("_")})
