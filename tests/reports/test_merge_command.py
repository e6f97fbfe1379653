import dataclasses
import subprocess
import sys

import pytest
from report_builders import full_result, op, run_of, saved

from npu_reports.folder import load_run
from npu_reports.journal import write_journal
from npu_reports.outcomes import Outcome
from npu_reports.records import PREFLIGHT_SUITE, Result


@pytest.fixture
def merge(npu_report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def merge(*runs, options=()):
        folders = [saved(run, tmp_path / f"run{number}").name for number, run in enumerate(runs, 1)]
        return npu_report("merge", *folders, "-o", "all", *options)

    return merge


def outcomes(path="all"):
    return [result.outcome for result in load_run(path).results.values()]


def preflight(outcome):
    return Result("pytest_npu/preflight.py::test_preflight[ascendc]", Outcome(outcome), suite=PREFLIGHT_SUITE)


def test_shards_join_and_the_worst_preflight_counts(merge):
    shards = [run_of(preflight(o), op(f"op{n}"), shard=(n, 3)) for n, o in enumerate(["pass", "fail", "pass"], 1)]
    status, printed = merge(*shards)
    assert status == 0 and "Duplicates" not in printed and "failed: 3 pass, 1 fail" in printed
    assert sorted(outcomes()) == outcomes("all/junit.xml") == ["fail", "pass", "pass", "pass"]
    assert load_run("all").info.shard is None


def test_the_merged_journal_holds_each_result_once_and_whole(merge, tmp_path):
    whole = dataclasses.replace(full_result(), attachments=[])
    merge(run_of(op("a"), whole), run_of(op("a", "crash"), op("b", cards=[0])))
    assert (tmp_path / "all" / "results.jsonl").read_text().count('"kind":"result"') == 3
    assert load_run("all").results == run_of(op("a", "crash"), whole, op("b", cards=[0], host="node1")).results


def test_missing_shards_are_named_and_make_the_report_red(merge):
    status, printed = merge(run_of(op("a"), shard=(1, 4)), run_of(op("b"), shard=(3, 4)))
    assert status == 1 and "Missing shards: 2/4, 4/4." in printed
    assert load_run("all/junit.xml").failed


def test_shards_of_different_backends_do_not_complete_each_other(merge):
    printed = merge(run_of(op("a"), shard=(1, 2)), run_of(op("b"), shard=(2, 2), backend="triton"))[1]
    assert "backend ascendc: 2/2" in printed and "backend triton: 1/2" in printed


def test_shards_with_no_digest_of_their_ids_are_compared_by_dtype(merge):
    shards = [run_of(op(f"op{n}"), shard=(n, 2)) for n in (1, 2)]
    shards[0].info.configuration["dtype"], shards[1].info.configuration["dtype"] = "float32", "bfloat16"
    status, printed = merge(*shards)
    assert status == 1 and "split different selections" in printed


def test_a_killed_shard_is_never_green(merge):
    merge(run_of(op("a"), shard=(1, 2)), run_of(op("b"), unreached=["c"], shard=(2, 2), finished=False))
    assert outcomes("all/junit.xml") == ["pass", "pass", "not-run"]
    assert "run2 ended before" in merge(run_of(op("a"), shard=(1, 2)), run_of(shard=(2, 2), finished=False))[1]


def test_duplicates_are_named_and_the_failure_is_kept(merge):
    status, printed = merge(run_of(op("a", "crash"), shard=(1, 2)), run_of(op("a"), shard=(2, 2)))
    assert status == 1 and f"run1 and run2 both hold 1 test: {op('a').id}" in printed
    assert outcomes() == ["crash"]


def test_a_result_fills_in_for_a_test_that_did_not_run(merge):
    assert "Duplicates" not in merge(run_of(op("a", "not-run")), run_of(op("a")))[1]
    assert outcomes() == ["pass"]


def test_one_machine_for_each_backend(merge):
    assert merge(*(run_of(op("a"), op("a", backend=name), backend=name) for name in ("ascendc", "triton")))[0] == 0
    assert load_run("all").info.environment["backend"] == "ascendc,triton"


def test_environments_that_disagree_are_named(merge):
    runs = run_of(op("a")), run_of(op("b"), cann="8.2.RC1")
    sentence = "disagree on cann: 8.3.RC1 in run1; 8.2.RC1 in run2"
    status, printed = merge(*runs)
    assert status == 1 and sentence in printed and load_run("all").failed
    status, printed = merge(*runs, options=["--may-differ=CANN"])
    assert status == 0 and sentence in printed and not load_run("all").failed


def test_simulated_and_real_results_never_mix(merge, npu_report, tmp_path):
    status, printed = merge(run_of(op("a")), run_of(op("b"), stand_in="the simulator"))
    assert status == 2 and "Simulated: run2 (the simulator). Not simulated: run1" in printed
    assert npu_report("merge", "run1/junit.xml", "run2/junit.xml", "-o", "all")[0] == 2
    assert not (tmp_path / "all").exists()


def test_repro_scripts_come_along_with_their_inputs(merge, tmp_path):
    for name in ("run1", "run2"):
        (tmp_path / name / "repro").mkdir(parents=True)
        (tmp_path / name / "repro" / "case.py").write_text(name)
        (tmp_path / name / "repro" / "case.pt").touch()
    merge(*(run_of(op(name, "fail", attachments=["repro/case.py", "repro/lost.py"])) for name in "ab"))
    scripts = [tmp_path / "all" / path for result in load_run("all").results.values() for path in result.attachments]
    assert [script.read_text() for script in scripts] == ["run1", "run2"]
    assert all(script.with_suffix(".pt").exists() for script in scripts)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("merge run1 -o run1", "would be overwritten"),
        ("merge run1/junit.xml -o run1", "would be overwritten"),
        ("render run1/junit.xml", "would be overwritten"),
        ("merge run1 run1 -o other", "given twice"),
        ("merge absent -o other", "cannot read absent: No such file"),
        ("merge . -o other", "holds neither results.jsonl nor junit.xml"),
    ],
)
def test_bad_arguments_are_refused(merge, npu_report, command, complaint):
    merge(run_of(op("a")))
    status, printed = npu_report(*command.split())
    assert status == 2 and complaint in printed


def test_render_rebuilds_the_reports_of_a_killed_run_without_torch_or_pytest(tmp_path):
    journal = tmp_path / "results.jsonl"
    write_journal(journal, run_of(op("a"), op("b"), finished=False))
    journal.write_bytes(cut := journal.read_bytes()[:-9])
    command = [sys.executable, "-X", "importtime", "-m", "npu_reports", "render", tmp_path]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "junitparser" in imported and not {"torch", "pytest", "numpy"} & set(imported)
    assert outcomes(tmp_path / "junit.xml") == ["pass", "not-run"]
    assert "did not reach its end" in (tmp_path / "index.html").read_text()
    assert journal.read_bytes() == cut
