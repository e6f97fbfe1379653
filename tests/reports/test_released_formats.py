"""Each file under samples/ was written by the release that introduced its format. They never change."""

import json
from pathlib import Path

from npu_reports.commands.diff import diff_runs
from npu_reports.commands.diff_formats import as_json
from npu_reports.expectations.matching import load_expectations
from npu_reports.folder import load_run
from npu_reports.journal import write_journal
from npu_reports.junit.writer import render_junit
from npu_reports.outcomes import Outcome
from npu_reports.records import Collection
from npu_reports.verdict import completed

SAMPLES = Path(__file__).parent / "samples"
TANH = "npu_suites/test_ops.py::test_compiled[tanh-float32-ascendc]"


def test_junit_version_1_is_read_and_written():
    journal, junit = completed(load_run(SAMPLES / "results-v1.jsonl")), load_run(SAMPLES / "junit-v1.xml")
    assert (junit.info, junit.problems, junit.notices) == (journal.info, journal.problems, journal.notices)
    for field in ("outcome", "message", "details", "rerun", "attachments", "cards", "backend", "kernels"):
        assert [getattr(each, field) for each in junit.results.values()] == [
            getattr(each, field) for each in journal.results.values()
        ]
    written = render_junit(journal, attachment_prefix="npu-report/", case_properties=True)
    assert written == (SAMPLES / "junit-v1.xml").read_bytes()


def test_journal_version_2_is_read_and_written(tmp_path):
    run = load_run(SAMPLES / "results-v2.jsonl")
    assert run.results[TANH].outcome is Outcome.INCONCLUSIVE
    assert run.collection == Collection({"test_mine.py": "9f86d081884c7d65"}, "60303ae22b998861")
    write_journal(tmp_path / "results.jsonl", run)
    assert load_run(tmp_path / "results.jsonl") == run


def test_expectations_version_1_are_applied():
    run = load_run(SAMPLES / "results-v1.jsonl")
    expectations = load_expectations([SAMPLES / "expectations-v1.toml"], run.info.environment)
    assert expectations.judge(run.results[TANH]).outcome is Outcome.EXPECTED


def test_diff_json_version_1_keeps_every_key():
    old, new = load_run(SAMPLES / "results-v1.jsonl"), load_run(SAMPLES / "results-v1.jsonl")
    old.problems, old.info.environment["torch"] = [], "2.8.0"
    for result in old.results.values():
        result.outcome = Outcome.PASS
    released = json.loads((SAMPLES / "diff-v1.json").read_text())
    written = json.loads(as_json(diff_runs(old, new)))
    assert {key: written[key] for key in released} == released
