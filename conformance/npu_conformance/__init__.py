"""Checks calls on a device, eagerly and compiled, against a float64 reference. docs/api.md lists the public names.

Each name is imported on first use, because the xdist controller imports this package and must not load torch.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from npu_conformance._old_paths import OldPathFinder

if TYPE_CHECKING:
    from npu_conformance.calls.compare import CompareCalls
    from npu_conformance.cases import Case
    from npu_conformance.check import round_trip
    from npu_conformance.check.checker import Checker
    from npu_conformance.check.compare import Compare
    from npu_conformance.check.error_inputs import check_refused
    from npu_conformance.check.property_search import Search
    from npu_conformance.check.randomness import Distribution
    from npu_conformance.check.round_trip import Snapshot, require_same, require_same_values, snapshot
    from npu_conformance.errors import CheckFailed, OutsideLimits, with_root_cause
    from npu_conformance.execute import graph_capture
    from npu_conformance.execute.compiled import require_inductor
    from npu_conformance.execute.fresh_process import call_fresh, run_fresh
    from npu_conformance.execute.grad_modes import grad_mode
    from npu_conformance.execute.inputs import CPU, storage_identity, whole_storage
    from npu_conformance.kernels.variants import CompareVariants
    from npu_conformance.recordings.files import RecordedCall, read_calls
    from npu_conformance.recordings.recorder import record_calls
    from npu_conformance.recordings.replay import memory_needed, replay_calls
    from npu_conformance.targets import Target, make_target, traits
    from npu_conformance.targets.ascend import features, formats, loading
    from npu_conformance.torch_internals import lazy_tensors, replacements, torchscript
    from npu_conformance.torch_internals.dynamo import forget_compiled_code
    from npu_conformance.torch_internals.inductor import (
        USING_THE_CACHE,
        caches_allowed,
        recomputing_activations,
        recording,
    )
    from npu_conformance.utils.trees import map_leaves
    from npu_reports.outcomes import Outcome

_EXPORTS = {
    ".calls.compare": ["CompareCalls"],
    ".cases": ["Case"],
    ".check": ["round_trip"],
    ".check.checker": ["Checker"],
    ".check.compare": ["Compare"],
    ".check.error_inputs": ["check_refused"],
    ".check.property_search": ["Search"],
    ".check.randomness": ["Distribution"],
    ".check.round_trip": ["Snapshot", "require_same", "require_same_values", "snapshot"],
    ".errors": ["CheckFailed", "OutsideLimits", "with_root_cause"],
    ".execute": ["graph_capture"],
    ".execute.compiled": ["require_inductor"],
    ".execute.fresh_process": ["call_fresh", "run_fresh"],
    ".execute.grad_modes": ["grad_mode"],
    ".execute.inputs": ["CPU", "storage_identity", "whole_storage"],
    ".kernels.variants": ["CompareVariants"],
    ".recordings.files": ["RecordedCall", "read_calls"],
    ".recordings.recorder": ["record_calls"],
    ".recordings.replay": ["memory_needed", "replay_calls"],
    ".targets": ["Target", "make_target", "traits"],
    ".targets.ascend": ["features", "formats", "loading"],
    ".torch_internals": ["lazy_tensors", "replacements", "torchscript"],
    ".torch_internals.dynamo": ["forget_compiled_code"],
    ".torch_internals.inductor": ["USING_THE_CACHE", "caches_allowed", "recomputing_activations", "recording"],
    ".utils.trees": ["map_leaves"],
    "npu_reports.outcomes": ["Outcome"],
}
__all__ = [name for names in _EXPORTS.values() for name in names]


def __getattr__(name: str) -> Any:
    for path, names in _EXPORTS.items():
        if name in names:
            module = importlib.import_module(path, __name__)
            return getattr(module, name, None) or importlib.import_module(f"{path}.{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


sys.meta_path.append(OldPathFinder())
