import dataclasses

from report_builders import op, run_of

from npu_reports.analysis.failure_groups import causes_of
from npu_reports.expectations.parser import read_entries
from npu_reports.folder import JOURNAL
from npu_reports.journal import write_journal

OPERATORS = ["sin", "cos", "exp", "log", "tanh", "gelu"]
PASSES = [op(f"op{number}") for number in range(50)]


def groups(results):
    return [(len(cause.results), cause.summary) for cause in causes_of(results)]


def places(results):
    return [(size, summary.partition(":")[0]) for size, summary in groups(results)]


def wrong(name, calls=None, outcome="wrong-eager", case="sample 0", mismatch="wrong values", **more):
    symptoms = {"operators": calls or name, "mismatch": mismatch, "values": more.pop("values", "large errors")}
    symptoms |= {key: more.pop(key) for key in ("kernels", "inputs") if key in more}
    side = "compiled" if outcome == "wrong-compiled" else "eager"
    return op(name, outcome, message=f"{case}: {side} output is wrong", symptoms=symptoms, **more)


def from_cann(name, code, reason):
    call = f"{name}:ops/{name}.cpp:{len(name)} NPU function error: call aclnn{name.title()} failed"
    text = f"sample {len(name)}: eager mode raised RuntimeError: {call}, error code is {code} ({reason})"
    return op(name, "error-eager", message=text)


def test_errors_group_by_their_code_and_reason_whatever_the_operator_and_the_numbers():
    results = [from_cann(name, 161002, f"EZ1001: rank {len(name)} is too high") for name in OPERATORS[:3]]
    results += [from_cann(name, 161002, "EZ1001: self is null") for name in OPERATORS[3:5]]
    found = groups([*results, from_cann("gelu", 561103, "EZ1001: self is null")])
    assert [size for size, _ in found] == [3, 2, 1]
    assert "161002 (EZ1001: rank 3 is too high)" in found[0][1]


def test_unexpected_passes_keep_their_outcome_and_group_by_their_reason():
    message = "passed, but is listed as wrong-eager at known.toml:4: defect "
    results = [
        op(name, "unexpected-pass", message=message + why, reason=why)
        for name, why in zip(OPERATORS, "111122", strict=True)
    ]
    found = [(len(cause.results), cause.outcome, str(cause).partition(":")[0]) for cause in causes_of(results)]
    assert found == [(4, "unexpected-pass", "unexpected-pass"), (2, "unexpected-pass", "unexpected-pass")]


def test_wrong_values_group_by_what_fails_most_often():
    results = [
        op(
            name,
            "wrong-eager" if name == "gelu" or (dtype == "bfloat16" and name != "sin") else "pass",
            dtype,
            cards=[0],
        )
        for name in OPERATORS
        for dtype in ("float32", "float16", "bfloat16")
    ]
    assert places(results) == [(4, "dtype bfloat16"), (3, "gelu")]


def test_a_bad_card_stands_out():
    results = [
        op(name, "wrong-eager" if card == 2 else "pass", dtype, cards=[card], host="node1")
        for first, name in enumerate(OPERATORS)
        for place, dtype in enumerate(("float32", "float16", "bfloat16"))
        for card in [(first + place) % 3]
    ]
    assert groups(results) == [(6, "card node1:2: wrong-eager")]


def test_an_input_family_is_blamed_only_if_many_of_its_tests_fail():
    def in_family(results):
        return [dataclasses.replace(each, id=each.id.replace("test_eager", "test_layouts")) for each in results]

    failures = in_family(map(wrong, OPERATORS))
    assert places([*failures, *PASSES]) == [(6, "6 operators in test_layouts")]
    assert len(groups([*failures, *PASSES, *in_family(PASSES)])) == 6


def test_an_operator_that_fails_alone_explains_those_that_call_it():
    results = [wrong("mm"), wrong("linear", "add; mm"), wrong("pinv", "add; mm; mul"), wrong("addcdiv", "add; div")]
    compiled_too = wrong("matmul", "mm", "imprecise", backend="ascendc")
    assert places([*results, compiled_too, *PASSES]) == [(4, "mm"), (1, "addcdiv")]


def test_a_group_is_named_by_its_plainest_cases_and_a_flush_explains_later_steps():
    saturated = "a finite number in place of infinity"
    results = [wrong("exp", values=saturated), *(wrong(name, "exp; sum") for name in OPERATORS[:2])]
    results += [wrong("mul", values="subnormal numbers are lost"), wrong("loss", "mul; neg")]
    first, second = groups([*results, *PASSES])
    assert first == (3, f"exp: wrong values, {saturated}")
    assert second[0] == 2 and second[1].startswith("mul: subnormal numbers are lost")


def test_compiled_failures_follow_the_backend_and_the_kernel():
    def compiled(name, calls, kernels, backend="ascendc"):
        return wrong(name, calls, "wrong-compiled", backend=backend, kernels=kernels)

    results = [compiled("gated", "mm; tanh", "fused_tanh"), compiled("tanh", "tanh", "fused_tanh"), wrong("mm")]
    found = groups([*results, compiled("tanh", "tanh", "", "triton"), *PASSES])
    assert found[0] == (
        2,
        "tanh, compiled with ascendc: wrong values, large errors (kernel fused_tanh; in float32)",
    )
    assert len(found) == 3


def test_one_wrong_form_in_one_case_is_one_cause():
    results = [wrong(name, case="sample 1, out= sliced", mismatch="wrong shape") for name in OPERATORS[:3]]
    [(size, summary), _] = groups([*results, wrong("gelu", mismatch="wrong shape"), *PASSES])
    assert size == 3 and "wrong shape" in summary and "out= sliced" in summary


def test_accepted_calls_group_by_what_was_invalid():
    def accepted(name, case):
        return op(name, "wrong-eager", message=f"sample 0, {case}: eager mode accepted a call")

    results = [accepted(name, "out= that overlaps the input") for name in OPERATORS[:4]]
    found = groups([*results, accepted("tanh", "dim=3"), accepted("tanh2", "dim=4")])
    assert [size for size, _ in found] == [4, 2] and "overlaps" in found[0][1]


def test_bare_assertions_of_different_tests_stay_apart():
    def failed(test):
        return dataclasses.replace(op("", "fail", message="AssertionError: assert 1 == 2"), id=f"t.py::{test}")

    assert places([failed("test_a[1]"), failed("test_a[2]"), failed("test_b")]) == [(2, "test_a"), (1, "test_b")]


def test_a_flush_is_one_cause_beside_a_fault_and_its_entries_keep_each_outcome(tmp_path, npu_report):
    flushed = [
        wrong(name, outcome="imprecise" if number % 2 else "wrong-eager", values="subnormal numbers are lost")
        for number, name in enumerate(OPERATORS)
    ]
    results = [*flushed, wrong("sin", dtype="float16")]
    assert places(results) == [(6, "6 operators"), (1, "sin")]
    write_journal(tmp_path / JOURNAL, run_of(*results))
    npu_report("baseline", tmp_path, "-o", tmp_path / "known.toml")
    first, second, _ = read_entries(tmp_path / "known.toml")
    assert first.reason == second.reason and "subnormal numbers are lost" in first.reason
    assert (list(first.outcomes), list(second.outcomes)) == (["wrong-eager"], ["imprecise"])
