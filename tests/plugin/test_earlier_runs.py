"""What a run does with the report of an earlier one: resuming it, keeping it, and merging with it."""

import pytest

from npu_reports.cli import main
from npu_reports.journal import read_journal, write_journal

CPU = ("--npu-target=cpu", "--npu-backend=none", "-n0")


def test_a_resumed_run_keeps_the_problems_of_the_earlier_one(lab):
    lab.write("def test_it(): ...")
    done = lab.pytest(*CPU)
    done.run.problems.append("Card 1 kept failing its probe and was retired")
    write_journal(done.report / "results.jsonl", done.run)
    resumed = lab.pytest(*CPU, "--npu-resume")
    assert (resumed.status, resumed.run.problems) == (1, done.run.problems)
    assert "was retired" in (resumed.report / "junit.xml").read_text()


def test_a_journal_whose_tests_have_changed_is_refused(lab):
    files = {"test_it.py": "import helper\ndef test_it(): ...", "helper.py": "", "conftest.py": ""}
    for name, source in files.items():
        lab.write(source, name)
    journal = (lab.pytest(*CPU, "-n1").report / "results.jsonl").read_bytes()
    for name, source in files.items():
        lab.write(f"{source}\nLIMIT = 2", name)
    refused = lab.pytest(*CPU, "--npu-resume")
    assert (refused.status, "conftest.py, helper.py, test_it.py" in refused.output) == (4, True)
    assert (refused.report / "results.jsonl").read_bytes() == journal
    for name, source in files.items():
        lab.write(source, name)
    assert lab.pytest(*CPU, "--npu-resume").status == 0


def test_runs_of_fewer_tests_keep_the_whole_report_and_its_scripts(lab):
    lab.write("""
        import torch
        def test_a(): ...
        def test_b(): ...
        def test_wrong(npu_compare): npu_compare.using(reference=torch.cos)(torch.sin, torch.randn(8))
    """)
    first = lab.pytest(*CPU)
    whole, scripts = first.report / "whole", first.results["test_wrong[none]"].attachments
    for selection, selected in ((["-k", "not wrong"], 2), (["--lf"], 1)):
        assert len(lab.pytest(*CPU, *selection).results) == selected
        assert read_journal(whole / "results.jsonl") == first.run
        assert all((whole / name).exists() for name in ("index.html", "junit.xml", *scripts))
    assert len(scripts) == 2
    lab.pytest(*CPU)
    assert not whole.exists()


@pytest.mark.parametrize(("selection", "status"), [([], 0), (["-k", "not test_d"], 1)])
def test_shards_merge_only_if_they_split_the_same_tests(lab, capsys, selection, status):
    lab.write("\n".join(f"def test_{name}(): ..." for name in "abcd"))
    lab.write("import pytest\npytest.importorskip('no_such_module')", "test_optional.py")
    lab.pytest(*CPU, "--npu-shard=1/2", "--npu-report=one")
    lab.pytest(*CPU, "--npu-shard=2/2", "--npu-report=two", *selection)
    capsys.readouterr()
    assert main(["merge", *(str(lab.path / name) for name in ("one", "two")), "-o", str(lab.path / "all")]) == status
    assert ("split different selections" in "".join(capsys.readouterr())) == bool(status)
