"""Messages that the contract tests cannot get the wheel to produce, and the edges of those that they can."""

import pytest

from npu_conformance.targets.ascend.messages import cpu_fallbacks, is_unsupported, poisons

CORE_FAULT = "NPU function error: AclrtSynchronizeDeviceWithTimeout, error code is 507035"


@pytest.mark.parametrize(
    "message",
    [
        CORE_FAULT,
        "NPU error,NPU error code is:507014",
        "NPU function error: UCE ERROR.",
        "NPU function error: HBM MULTI BIT ECC ERROR.",
        "EZ9999: Inner Error!",
        "The Inner error is reported as above. The process exits for this inner error, and the current working",
    ],
)
def test_fatal_messages(message):
    assert poisons(RuntimeError(message))


@pytest.mark.parametrize(
    "message",
    [
        "NPU out of memory. Tried to allocate 2.00 GiB (NPU 0; 1.00 GiB total capacity)",
        "NPU function error: aclrtSetDevice, error code is 107001\nEE9999: Inner Error!",
        "NPU function error: call aclnnAdd failed, error code is 161002 (PID:507035, Device:0)",
        "error code is 5070351",
        "shape '[507035]' is invalid for input of size 4",
        "ALLREDUCE ERROR",
    ],
)
def test_harmless_messages(message):
    assert not poisons(RuntimeError(message))


@pytest.mark.parametrize("link", ["__cause__", "__context__"])
def test_a_wrapped_error_still_poisons(link):
    outer, inner = AssertionError("eager raised"), RuntimeError(CORE_FAULT)
    setattr(outer, link, inner)
    assert poisons(outer)


def test_a_cycle_of_causes_ends():
    first, second = RuntimeError("a"), RuntimeError("b")
    first.__cause__, second.__cause__ = second, first
    assert not poisons(first)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (NotImplementedError(), True),
        (RuntimeError("EZ1001: Tensor self not implemented for DT_DOUBLE"), True),
        (RuntimeError("[ERROR] (PID:1, Device:0, RankID:-1) ERR01007 OPS feature not supported"), True),
        (RuntimeError("[ERROR] (PID:1, Device:0, RankID:-1) ERR01001 OPS invalid parameter"), False),
        (RuntimeError(CORE_FAULT), False),
    ],
)
def test_unsupported(error, expected):
    assert is_unsupported(error) == expected


def test_each_form_of_the_fallback_notice():
    tail = "the NPU backend. Now this operator will fallback to run on the CPU and may have performance implications."
    general = "is not currently supported on the NPU backend and will fall back to run on the CPU."
    stderr = f"""
[W VariableFallbackKernel.cpp:51] Warning: CAUTION: The operator 'aten::a.out' {general} (function npu_cpu_fallback)
CAUTION: The operator aten::npu_kept is not support tuning_config, Please try to update your CANN version.
CAUTION: The operator aten::b, aten::b_ and aten::b.out is currently not supported on {tail}
Since the NPU interface does not support operator 'aten::c.dim_dtype', the operator will fall back to CPU.
CAUTION: The operator 'aten::a.out' {general}
CAUTION: The operator 'torchvision::nms' {general}
"""
    expected = ["aten::a.out", "aten::b", "aten::b_", "aten::b.out", "aten::c.dim_dtype", "torchvision::nms"]
    assert cpu_fallbacks(stderr) == expected
