"""Messages that the contract tests cannot get the wheel to produce, and the edges of those that they can."""

import pytest

from npu_conformance.errors import first_line, with_root_cause
from npu_conformance.targets.ascend.messages import advice, cpu_fallbacks, is_unsupported, poisons

CORE_FAULT = "NPU function error: AclrtSynchronizeDeviceWithTimeout, error code is 507035"
HEAD = (
    "neg:build/CMakeFiles/torch_npu.dir/compiler_depend.ts:26 NPU function error: call aclnnNeg failed, error code is"
)
STAMP = "[PID: 41] 2026-02-09-17:11:34.368.749"


def from_cann(*lines, code=161002):
    when = "[ERROR] 2026-02-09-17:11:34 (PID:41, Device:1, RankID:-1) ERR00100 PTA call acl api failed."
    return RuntimeError("\n".join([f"{HEAD} {code}", when, *lines, "        TraceBack (most recent call last):"]))


@pytest.mark.parametrize(
    "message",
    [
        CORE_FAULT,
        "NPU error,NPU error code is:507014",
        "NPU function error: UCE ERROR.",
        "NPU function error: HBM MULTI BIT ECC ERROR.",
        "EE9999: Inner Error!",
        f"{CORE_FAULT}\nEZ9999: Inner Error!",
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
        f"{HEAD} 561002\nEZ9999: Inner Error!\nEZ9999 tiling failed",
        f"{HEAD} 561103\nEZ1009: Failed to execute operator Neg.",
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


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("EZ1001: self dtype DT_INT16 should be in dtype support list [DT_FLOAT,].", True),
        ("EZ0019: Parameter x of Neg has incorrect dtype DT_BOOL. It should be DT_FLOAT.", True),
        ("EZ1006: Operator Neg does not support data type int4. The supported data type range is float.", True),
        ("EZ1001: Self dtype DT_BFLOAT16 is unsupported by the current SOC version [Ascend910].", True),
        ("EZ1001: Input dtype of pow is not support bfloat16 in current socversion.", True),
        ("EZ1009: Failed to execute operator Neg. Reason: The dtype or format of the actual input or output ...", True),
        ("EZ3003: No supported Ops kernel and engine are found for [Neg1], optype [Neg].", True),
        ("EZ0021: Parameters x, y of Add have incorrect dtypes DT_BOOL, DT_FLOAT. Reason: they must be equal.", False),
        ("EZ1001: Self dtype DT_BOOL and other dtype DT_FLOAT can not promote dtype.", False),
        ("EZ1001: The self tensor cannot be larger than 8 dimensions.", False),
        ("my own operator has incorrect dtype float32", False),
    ],
)
def test_each_way_in_which_cann_refuses_a_dtype(reason, expected):
    assert is_unsupported(from_cann(reason)) == expected


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([f"{STAMP} AclNN_Parameter_Error(EZ1001): 9 dimensions are too many."], "EZ1001: 9 dimensions are too many."),
        ([f"EZ1001: {STAMP} dim 3 is out of range."], "EZ1001: dim 3 is out of range."),
        (["EZ9999: Inner Error!", f"EZ9999{STAMP} AclNN_Inner_Error(EZ9999):  No binary."], "EZ9999: No binary."),
        (["EH9999: Inner Error!", "EH9999  [Init][Env]init failed"], "EH9999: [Init][Env]init failed"),
        (["[Error]: Parameter check failed.", "E80001: A file is missing."], "E80001: A file is missing."),
    ],
)
def test_a_message_has_the_reason_that_cann_gives_lines_later(lines, reason):
    assert first_line(from_cann(*lines)) == f"RuntimeError: {HEAD} 161002 ({reason})"
    wrapper = ValueError("the backend raised")
    wrapper.__cause__ = from_cann(*lines)
    assert reason in with_root_cause(wrapper)


@pytest.mark.parametrize("text", ["call aclnnCast failed, detail:EZ1001: self is null", "a\nno ticket EZ1001 here"])
def test_a_reason_is_neither_repeated_nor_invented(text):
    assert first_line(RuntimeError(text)) == f"RuntimeError: {text.splitlines()[0]}"


def test_missing_kernels_point_to_the_operator_package():
    assert "operator package" in advice(from_cann(code=561103))
    assert advice(from_cann(code=561002)) == ""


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
