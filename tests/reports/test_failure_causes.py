from report_builders import op

from npu_reports.analysis.failure_groups import group_by_cause

OPERATORS = ["sin", "cos", "exp", "log", "tanh", "gelu"]


def groups(results):
    causes = group_by_cause([result for result in results if result.outcome.fails_run], results)
    return [(len(cause.results), cause.summary.partition(",")[0]) for cause in causes]


def test_errors_group_by_message_whatever_the_operator_and_the_numbers():
    def error(name, code):
        return op(name, "error-eager", message=f"call aclnn{name.title()} failed at 0x{id(name):x}, error code {code}")

    found = groups([*(error(name, 561103) for name in OPERATORS[:4]), *(error(name, 507015) for name in OPERATORS[4:])])
    assert [size for size, _ in found] == [4, 2]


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
    assert groups(results) == [(4, "dtype bfloat16"), (3, "operator gelu")]


def test_a_bad_card_stands_out():
    results = [
        op(name, "wrong-eager" if card == 2 else "pass", dtype, cards=[card], host="node1")
        for first, name in enumerate(OPERATORS)
        for place, dtype in enumerate(("float32", "float16", "bfloat16"))
        for card in [(first + place) % 3]
    ]
    assert groups(results) == [(6, "card node1:2")]
