import json

import pytest
from report_builders import ENVIRONMENT, op, run_of, saved

from npu_reports.expectations.matching import apply_expectation, load_expectations
from npu_reports.expectations.parser import FAILURES, read_entries
from npu_reports.outcomes import Outcome
from npu_reports.records import Result


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known.toml"


@pytest.fixture
def baseline(npu_report, tmp_path, known):
    return lambda run, *options: npu_report("baseline", saved(run, tmp_path / "run"), "-o", known, *options)


def rerun(known, *results, **environment):
    expectations = load_expectations([known], {**ENVIRONMENT, **environment})
    return run_of(*(apply_expectation(result, expectations.match(result.id, result.backend)) for result in results))


def test_baseline_turns_a_run_green_and_then_only_changes_are_heard_of(baseline, known, npu_report, tmp_path):
    steady = [op(outcome.value, outcome, message="boom") for outcome in sorted(FAILURES)]
    first = [*steady, op("sin"), op("cos", "wrong-eager")]
    assert baseline(run_of(*first))[0] == 0
    green = rerun(known, *first)
    assert not green.failed
    assert rerun(known, *steady, op("sin", "crash"), op("cos", "wrong-eager")).failed
    assert rerun(known, *steady, op("sin"), op("cos")).failed

    both = rerun(known, *steady, op("sin", "crash"), op("cos"))
    status, printed = npu_report("diff", saved(green, tmp_path / "a"), saved(both, tmp_path / "b"), "--format=json")
    named = {
        kind: [c["name"] for c in found] for kind, found in json.loads(printed).items() if type(found) is list and found
    }
    assert (status, named) == (1, {"regressions": [op("sin").id], "fixes": [op("cos").id]})

    baseline(both)
    assert not rerun(known, *steady, op("sin", "crash"), op("cos")).failed


def test_failures_with_one_cause_share_an_entry(baseline, known):
    baseline(run_of(*(op(name, "unsupported", message=f"{name} is not implemented") for name in ("sin", "cos"))))
    (entry,) = read_entries(known)
    assert len(entry.tests) == 2 and "is not implemented" in entry.reason


def test_awkward_ids_and_reasons_are_listed_exactly(baseline, known):
    results = [Result(test, Outcome.FAIL) for test in ("t[a*b]", 't["\\n]', "t[精度\x7f\n]", "t[#]")]
    baseline(run_of(*results), "--reason", 'a "reason"\\')
    assert not rerun(known, *results).failed
    assert rerun(known, Result("t[axb]", Outcome.FAIL)).failed
    assert read_entries(known)[0].reason == 'a "reason"\\'


def test_what_failed_elsewhere_excuses_nothing_here(baseline, known):
    baseline(run_of(op("a", "crash"), target="sim"))
    baseline(run_of(op("b", "crash")), "--per-chip")
    assert rerun(known, op("a", "crash")).failed and not rerun(known, op("a", "crash"), target="sim").failed
    assert rerun(known, op("b", "crash"), chip="Ascend310P3").failed and not rerun(known, op("b", "crash")).failed


BEFORE = """\
# Our list.
version = 1

[[expect]]  # about fixed
test = "fixed"
outcome = "crash"
reason = "gone"

# About the list.
[[expect]]
test = [
    "fixed too",
    "still",  # since 8.1
    "changed",  # odd one
    "not in this run"
]
Outcome = 'crash'
reason = '驱动问题'
link = "https://example.com/1"

[[expect]]
test = ["fixed", "inline", "fixed too"]
outcome = "fail"
reason = "one line"

[[expect]]
test = "fixed"
outcome = "crash"
reason = "another target"
target = "cuda"

[[expect]]
test = "unsteady"
outcome = "flaky"
reason = "a pass proves nothing"
"""
ADDED = """
[[expect]]
test = "changed"
outcome = "timeout"
reason = "驱动问题"
link = "https://example.com/1"
target = "ascend"
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_update_keeps_comments_reasons_and_all_that_is_still_true(baseline, known, newline):
    known.write_bytes(BEFORE.replace("\n", newline).encode())
    outcomes = {"fixed": "pass", "fixed too": "pass", "still": "crash", "changed": "timeout", "unsteady": "pass"}
    run = run_of(*(Result(test, Outcome(outcome)) for test, outcome in outcomes.items()))
    assert "removed: fixed too" in baseline(run)[1]
    after = (
        BEFORE.replace('[[expect]]  # about fixed\ntest = "fixed"\noutcome = "crash"\nreason = "gone"', "# about fixed")
        .replace('    "fixed too",\n', "")
        .replace('"changed",  ', "")
        .replace('["fixed", "inline", "fixed too"]', '["inline", ]')
    ) + ADDED
    assert known.read_bytes().decode() == after.replace("\n", newline)
    assert "0 tests added, 0 removed" in baseline(run)[1]


def test_a_pattern_stays_while_it_fits_a_failure(baseline, known):
    known.write_text("version = 1\n[[expect]]\ntest = '*float32*'\noutcome = 'imprecise'\nreason = 'mine'\n")
    results = [op("a", "imprecise"), op("b"), op("c", "crash", message="SIGSEGV")]
    baseline(run_of(*results))
    assert not rerun(known, *results).failed
    assert [entry.outcomes for entry in read_entries(known) if entry.reason == "mine"] == [("imprecise",)]
    baseline(run_of(op("a"), op("b"), op("c")))
    assert "mine" not in known.read_text()


def test_a_strict_xfail_that_passes_is_named(baseline):
    assert (
        "test_marked passes, but has a strict xfail"
        in baseline(run_of(Result("test_marked", Outcome.UNEXPECTED_PASS)))[1]
    )


def test_what_cannot_be_listed_is_said(baseline, known):
    printed = baseline(run_of(op("\ud800", "fail"), unreached=["b"], problems=["card 3 was retired"]))[1]
    assert "card 3 was retired" in printed and "1 test did not run" in printed and "\\ud800" in printed
    assert read_entries(known) == []


@pytest.mark.parametrize(
    "text", ["[project]\nname = 'x'\n", "version = 1\nexpect = [{test = 'a', outcome = 'fail', reason = 'b'}]\n"]
)
def test_a_file_that_cannot_be_updated_is_left_alone(baseline, known, text):
    known.write_text(text)
    status, printed = baseline(run_of(op("a", "crash")))
    assert status == 2 and "known.toml:" in printed
    assert known.read_text() == text
