"""Features that only some wheels and chips have. A newer release line can lack what an older one has.

No feature is recognised by the behaviour that a suite checks, so a wheel in which that is broken fails and never skips.
"""

from collections.abc import Callable
from dataclasses import dataclass

from npu_conformance.errors import CheckFailed, OutsideLimits
from npu_conformance.targets.ascend import backends, runtime
from npu_conformance.targets.ascend.installation.wheel import Wheel
from npu_conformance.targets.ascend.target import AscendTarget
from npu_conformance.targets.base import Target
from npu_reports.outcomes import Outcome

_FIRST_A2, _ATLAS_310B, _FIRST_A5 = 220, range(240, 250), 260
KNOWN_RELEASES = "2.7.1 to 2.14.0"
_EARLIEST = "2.7.1.post2 2.8.0.post2 2.9.0"
_BEFORE_LAZY = "2.7.1.post10 2.8.0.post5 2.9.0.post8 2.9.1 2.10.0.post6 2.11.0.post2 2.12.0.post2"
_WITHOUT = {
    "mlir": _EARLIEST,
    "dvm": f"{_EARLIEST} 2.10.0.post2 2.11.0.post2 2.12.0.post2",
    "ascendc": f"{_BEFORE_LAZY} 2.7.1.post11",
    "triton_experimental": "2.7.1.post11 2.8.0.post5 2.9.0.post9 2.9.1 2.10.0.post7 2.11.0.post3 2.12.0.post3",
}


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


def _in_source(name: str, where: str, is_found: Callable[[Wheel], bool], absent_until: str = "") -> Feature:
    """A feature that is found by reading the source. Not finding it proves nothing, as the code may be renamed.

    So a test skips only on a release that is known to lack it. `absent_until` has the last one of each release line.
    """

    def is_in(wheel: Wheel) -> bool:
        if (found := is_found(wheel)) or any(map(wheel.is_release_until, absent_until.split())):
            return found
        raise CheckFailed(
            Outcome.FAIL,
            f"pytest-npu cannot tell whether torch_npu {wheel.version} has the {name}: it did not find {where}. It "
            f"recognises the releases from {KNOWN_RELEASES}. If this wheel lacks the feature, list the test as `skip`.",
        )

    return Feature(name, is_in)


def _with_text(name: str, file: str, text: str, absent_until: str = "") -> Feature:
    return _in_source(name, f"{text!r} in torch_npu/{file}", lambda wheel: text in wheel.source(file), absent_until)


def _is_a2_or_later(wheel: Wheel) -> bool:
    number = runtime.load().utils.get_soc_version()
    return bool(number >= _FIRST_A2 and number not in _ATLAS_310B)


def backend(name: str) -> Feature:
    def is_listed(wheel: Wheel) -> bool:
        return backends.wheel_name(name) in wheel.backends

    return _in_source(f"{name} backend", "it in torch_npu/_inductor/__init__.py", is_listed, _WITHOUT.get(name, ""))


def toolchain(name: str) -> Feature:
    def is_in(wheel: Wheel) -> bool:
        return backend(name).is_in(wheel) and not backends.survey_backends(wheel)[name]

    return Feature(f"toolchain for {name}", is_in)


def ascendc_switch(name: str) -> Feature:
    return _with_text(f"switch {name} of ascendc", "_inductor/ascendc/config.py", name, _WITHOUT["ascendc"])


def operator(name: str) -> Feature:
    def is_in(wheel: Wheel) -> bool:
        import torch

        return hasattr(torch.ops.npu, name)

    return Feature(name, is_in)


PACKAGE = Feature("package", lambda wheel: True)
FUSED_KERNELS = Feature("fused kernels of Atlas A2 and later", _is_a2_or_later)
A5_KERNELS = Feature("kernels of Atlas A5", lambda wheel: runtime.load().utils.get_soc_version() >= _FIRST_A5)
GRAPH_CAPTURE = Feature("graph capture", lambda wheel: hasattr(runtime.load(), "NPUGraph") and _is_a2_or_later(wheel))
GRAPH_KEY_REUSE = Feature("reuse of graph keys", backend("ascendc").is_in)  # the two were released together
AUTOLOAD = _with_text("autoload entry point", "__init__.py", "def _autoload")
BACKEND_OPTION = _in_source(
    "npu_backend option", "it in torch_npu/utils/_dynamo.py", lambda wheel: wheel.takes_backend_option, _EARLIEST
)
LAZY_SET_UP = _with_text("lazy compiler set-up", "utils/_dynamo.py", "def _lazy_dynamo_setup", _BEFORE_LAZY)
SHAPE_HANDLING = _with_text(
    "enable_shape_handling option",
    "utils/_dynamo.py",
    '"enable_shape_handling"',
    "2.7.1 2.8.0.post5 2.9.0.post4 2.9.1 2.10.0.post6 2.11.0.post3 2.12.0.post3",
)
FLEX_AUTOCAST = Feature("autocast for flex_attention", lambda wheel: bool(wheel.source("utils/patch_flexattention.py")))
DETERMINISTIC_LEVELS = _with_text("deterministic level", "npu/__init__.py", "def set_deterministic_level", _EARLIEST)
DETERMINISTIC_GUARD = _with_text("deterministic guard", "dynamo/_deterministic_guard.py", "def ", _BEFORE_LAZY)
COMPATIBLE_KERNELS = _with_text("switch to compatible kernels", "npu/__init__.py", "USE_COMPATIBLE_IMPL", _EARLIEST)
GRAPH_UPDATES = _with_text(
    "updates of compiled graphs",
    "npu/_graph_tree.py",
    "aclgraph_update_plan",
    "2.7.1.post6 2.8.0.post5 2.9.0.post4 2.9.1 2.10.0.post2",
)
DEFERRED_GRAPH_UPDATES = _with_text(
    "deferred graph updates", "npu/_graph_tree.py", "defer_aclgraph_update", f"{_WITHOUT['ascendc']} 2.13.0 2.14.0"
)
