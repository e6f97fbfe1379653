"""What an expectation changes in a run: the exit status, repro scripts, and what a resumed run takes over."""

import json

import pytest

OPTIONS = ("--npu-target=cpu", "--npu-backend=none", "--npu-expect=known.toml", "--npu-max-reruns=0")


def listing(lab, **outcomes):
    entries = [
        f'[[expect]]\ntest = "*::{test}"\noutcome = "{as_}"\nreason = "known"\n' for test, as_ in outcomes.items()
    ]
    lab.write("\n".join(["version = 1", *entries]), "known.toml")


@pytest.mark.parametrize(("listed_as", "status"), [("fail", 0), ("crash", 1)])
def test_a_listed_subtest_without_workers(lab, listed_as, status):
    lab.write("def test_it(subtests):\n    with subtests.test():\n        assert False")
    listing(lab, test_it=listed_as)
    done = lab.pytest(*OPTIONS, "-n0")
    assert (done.status, done.run.failed) == (status, bool(status))


def test_only_a_failure_that_is_news_gets_a_script_and_the_users_own_files_stay(lab):
    lab.write("""
        import torch
        from npu_conformance.cases import Case

        def test_as_listed(npu_checker):
            npu_checker.check([Case("neg", torch.neg, (torch.ones(2),), reference=torch.abs)])

        test_otherwise = lambda npu_checker: test_as_listed(npu_checker)
    """)
    listing(lab, test_as_listed="wrong-eager", test_otherwise="unsupported")
    lab.write("", "npu-report/repro/repro_mine.py")
    lab.write("", "npu-report/repro/repro_test_of_an_earlier_run_0123abcd.py")
    done = lab.pytest(*OPTIONS)
    assert not done.results["test_as_listed"].attachments
    left = {f"repro/{path.name}" for path in (done.report / "repro").iterdir()}
    assert len(left) == 3
    assert left == {"repro/repro_mine.py", *done.results["test_otherwise"].attachments}


def test_a_resumed_run_repeats_what_the_expectations_now_judge_differently(lab):
    lab.write("""
        import pytest

        @pytest.fixture(autouse=True)
        def started(request):
            with open("started", "a") as file:
                print(request.node.name, file=file)

        def test_dropped(): assert False
        def test_added(): assert False
        def test_kept(): assert False
        def test_unskipped(): ...
        def test_passes(): ...

        @pytest.mark.xfail
        def test_marked(): assert False
    """)
    listing(lab, test_dropped="fail", test_kept="fail", test_unskipped="skip")
    journal = lab.pytest(*OPTIONS, "-n0").report / "results.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(line for line in lines if json.loads(line)["kind"] != "finished"))
    (lab.path / "started").unlink()

    listing(lab, test_added="fail", test_kept="fail")
    outcomes = lab.pytest(*OPTIONS, "-n0", "--npu-resume").outcomes
    assert (lab.path / "started").read_text().split() == ["test_dropped", "test_added", "test_unskipped"]
    assert [outcomes[f"test_{name}"] for name in ("dropped", "added", "unskipped")] == ["fail", "expected", "pass"]
