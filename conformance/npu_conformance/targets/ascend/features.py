"""What only some wheels and chips promise. Version numbers do not tell: a newer line can lack what an older one has.

No feature is recognised by the behaviour that a suite checks, so a wheel in which that is broken fails and never skips.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from npu_conformance.errors import OutsideLimits
from npu_conformance.targets.ascend import backends, runtime
from npu_conformance.targets.ascend.installation.wheel import Wheel
from npu_conformance.targets.ascend.target import AscendTarget
from npu_conformance.targets.base import Target

_FIRST_A2, _ATLAS_310B = 220, range(240, 250)


@dataclass(frozen=True)
class Feature:
    name: str
    is_in: Callable[[Wheel], bool]


def require(target: Target, *features: Feature) -> None:
    """Skip the test unless the target is torch_npu, with all of these."""
    wheel = Wheel.installed() if isinstance(target, AscendTarget) else None
    for feature in features:
        if wheel is None:
            raise OutsideLimits(f"needs torch_npu's {feature.name}, and the target is {target.name}")
        if not feature.is_in(wheel):
            raise OutsideLimits(f"torch_npu {wheel.version} has no {feature.name} on this machine")


def has(target: Target, feature: Feature) -> bool:
    wheel = Wheel.installed() if isinstance(target, AscendTarget) else None
    return wheel is not None and feature.is_in(wheel)


def _mentions(file: str, text: str) -> Callable[[Wheel], bool]:
    def is_in(wheel: Wheel) -> bool:
        path = wheel.folder / file
        return path.is_file() and text.encode() in path.read_bytes()

    return is_in


def _is_a2_or_later(wheel: Wheel) -> bool:
    number = runtime.load().utils.get_soc_version()
    return bool(number >= _FIRST_A2 and number not in _ATLAS_310B)


def backend(name: str) -> Feature:
    return Feature(f"{name} backend", lambda wheel: backends.wheel_name(name) in wheel.backends)


def toolchain(name: str) -> Feature:
    return Feature(f"toolchain for {name}", lambda wheel: backends.survey_backends(wheel).get(name) == "")


def operator(name: str) -> Feature:
    def is_in(wheel: Wheel) -> bool:
        import torch

        return hasattr(torch.ops.npu, name)

    return Feature(name, is_in)


PACKAGE = Feature("package", lambda wheel: True)
AUTOLOAD = Feature("autoload entry point", _mentions("__init__.py", "def _autoload"))
BACKEND_OPTION = Feature("npu_backend option", lambda wheel: wheel.takes_backend_option)
LAZY_SET_UP = Feature("lazy compiler set-up", _mentions("utils/_dynamo.py", "def _lazy_dynamo_setup"))
SHAPE_HANDLING = Feature("enable_shape_handling option", _mentions("utils/_dynamo.py", '"enable_shape_handling"'))
DETERMINISTIC_LEVELS = Feature("set_deterministic_level", _mentions("npu/__init__.py", "def set_deterministic_level"))
DETERMINISTIC_GUARD = Feature("guard on the deterministic level", _mentions("dynamo/_deterministic_guard.py", "def "))
COMPATIBLE_KERNELS = Feature("switch to compatible kernels", _mentions("npu/__init__.py", "USE_COMPATIBLE_IMPL"))
FUSED_KERNELS = Feature("fused kernels of Atlas A2 and later", _is_a2_or_later)
GRAPH_CAPTURE = Feature("graph capture", lambda wheel: hasattr(runtime.load(), "NPUGraph") and _is_a2_or_later(wheel))
GRAPH_UPDATES = Feature("updates of compiled graphs", _mentions("npu/_graph_tree.py", "aclgraph_update_plan"))
# Ascend's own test of key reuse is one of ascendc's, and the two came together.
GRAPH_KEY_REUSE = Feature("reuse of graph keys", backend("ascendc").is_in)
DEFERRED_GRAPH_UPDATES = Feature("deferred graph updates", _mentions("npu/_graph_tree.py", "defer_aclgraph_update"))
