"""Entries from the emulator, what a green run says of its known defects, and the page that describes them."""

from pathlib import Path

import pytest
from report_builders import ENVIRONMENT, op, run_of

from npu_reports.analysis.caveats import caveats
from npu_reports.cli import main
from npu_reports.commands.baseline import write_baseline
from npu_reports.defects import shipped_defects
from npu_reports.expectations import matching
from npu_reports.expectations.matching import load_expectations, shipped_entries
from npu_reports.html.page import render_page
from npu_reports.outcomes import Outcome
from npu_reports.records import Result

ENTRY = f"""version = 1
[[expect]]
test = "{op("tanh").id}"
outcome = "wrong-eager"
reason = "the reason"
target = "emulator"
"""


@pytest.fixture(params=["shipped", "own"])
def judged(request, tmp_path, monkeypatch):
    (tmp_path / "known.toml").write_text(ENTRY)
    monkeypatch.setattr(matching, "KNOWN", tmp_path if request.param == "shipped" else tmp_path / "none")
    own = [tmp_path / "known.toml"] if request.param == "own" else []
    return lambda outcome, target: load_expectations(own, {**ENVIRONMENT, "target": target}).judge(op("tanh", outcome))


@pytest.mark.parametrize(
    ("happened", "target", "reported", "reason"),
    [
        ("wrong-eager", "emulator", "expected", "the reason"),
        ("pass", "emulator", "unexpected-pass", "the reason"),
        ("wrong-eager", "ascend", "wrong-eager", "the reason"),
        ("error-eager", "ascend", "error-eager", "the reason"),
        ("pass", "ascend", "pass", ""),
        ("wrong-eager", "sim", "wrong-eager", ""),
    ],
)
def test_an_entry_from_the_emulator_excuses_a_failure_only_there(judged, happened, target, reported, reason):
    result = judged(happened, target)
    assert (result.outcome, result.reason) == (reported, reason)
    assert ("not yet from a card: the reason" in result.message) == (target == "ascend" and happened != "pass")


@pytest.mark.parametrize(("configuration", "added"), [({}, 0), ({"no-shipped-expectations": "on"}, 1)])
def test_a_baseline_counts_on_shipped_entries_only_if_the_run_did(tmp_path, monkeypatch, configuration, added):
    (tmp_path / "known.toml").write_text(ENTRY)
    monkeypatch.setattr(matching, "KNOWN", tmp_path)
    run = run_of(op("tanh", "wrong-eager"), target="emulator", stand_in="the emulator")
    run.info.configuration = configuration
    assert len(write_baseline(run, tmp_path / "mine.txt").added) == added


@pytest.mark.parametrize(
    ("precision", "emulated", "happened", "reported"),
    [
        ("default", False, "imprecise", "expected"),
        ("default", False, "wrong-compiled", "wrong-compiled"),
        ("mixed", False, "pass", "pass"),
        ("default", True, "pass", "pass"),
    ],
)
def test_the_tanh_of_cann_is_listed_only_where_it_is_imprecise(precision, emulated, happened, reported):
    on_a2 = {**ENVIRONMENT, "target": "ascend", "chip": "Ascend910B4", "precision": precision}
    test = Result("npu_suites/test_ops.py::test_compiled[tanh-float32-ascendc]", Outcome(happened), backend="ascendc")
    assert load_expectations([], on_a2, emulated=emulated).judge(test).outcome == reported


def test_an_entry_for_an_imprecise_result_names_the_precisions_that_reject_it():
    """Under a wider one the test passes, and `unexpected-pass` would fail the run."""
    imprecise = [entry for entry in shipped_entries() if "imprecise" in entry.outcomes]
    assert imprecise
    assert [entry.place for entry in imprecise if "precision" not in entry.conditions] == []


def test_a_green_run_counts_its_defects_and_the_silent_ones():
    def known(operator, observed, reason):
        return op(operator, "expected", observed=Outcome(observed), reason=reason)

    results = [
        known("a", "error-eager", "one"),
        known("b", "wrong-compiled", "one"),
        known("c", "crash", "two"),
        op("d"),
    ]
    said = "Known defects: 2 in 3 tests, of which silent wrong results: 1"
    assert caveats(results) == [said]
    assert said in render_page(run_of(*results)).decode()
    assert caveats([op("d")]) == []


def test_each_defect_of_the_wheel_has_one_program_and_a_cause():
    of_the_wheel = {
        entry.reason
        for entry in shipped_entries()
        if "torch_npu" in entry.conditions and "torch" not in entry.conditions
    }
    defects = shipped_defects()
    assert sorted(defect.reason for defect in defects) == sorted(of_the_wheel)
    assert len({defect.name for defect in defects}) == len(defects)
    assert [defect.name for defect in defects if not (defect.name and defect.cause)] == []


def test_the_page_in_the_docs_is_current(tmp_path):
    assert main(["defects", "-o", str(tmp_path / "page.md")]) == 0
    assert (tmp_path / "page.md").read_text() == (Path(__file__).parents[2] / "docs/torch-npu-defects.md").read_text()
