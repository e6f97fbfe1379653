import json

import pytest
from report_builders import AWKWARD, op, run_of, saved

from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures


@pytest.fixture(params=["results.jsonl", "junit.xml"])
def diff(request, npu_report, tmp_path):
    def diff(old, new, *options):
        paths = [saved(run, tmp_path / name) / request.param for name, run in (("old", old), ("new", new))]
        return npu_report("diff", *paths, *options)

    return diff


def changes(diff, *arguments):
    status, printed = diff(*arguments, "--format=json")
    return status, {kind: found for kind, found in json.loads(printed).items() if isinstance(found, list) and found}


def run_where(outcome):
    if outcome is None:
        return run_of(op("other"))
    outcome, _, observed = outcome.partition(" ")
    return run_of(op("other"), op("a", outcome, observed=Outcome(observed) if observed else None))


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("pass", "pass", None),
        ("crash", "crash", None),
        ("crash", "expected crash", None),
        ("expected crash", "crash", "regressions"),
        ("pass", "unexpected-pass", "regressions"),
        ("skipped", "unexpected-pass", "regressions"),
        (None, "unexpected-pass", "regressions"),
        ("pass", "inconclusive", "regressions"),
        ("pass", "imprecise", "regressions"),
        ("pass", "not-run", "regressions"),
        ("skipped", "crash", "regressions"),
        (None, "crash", "regressions"),
        ("expected imprecise", "crash", "regressions"),
        ("unexpected-pass", "expected crash", "newly_listed"),
        ("crash", "pass", "fixes"),
        ("expected crash", "unexpected-pass", "fixes"),
        ("crash", "timeout", "changed_failures"),
        ("pass", None, "vanished"),
        ("pass", "skipped", "newly_skipped"),
        ("crash", "skipped", "newly_skipped"),
        (None, "pass", "added"),
    ],
)
def test_each_change_of_outcome_has_one_kind(diff, old, new, kind):
    status, found = changes(diff, run_where(old), run_where(new))
    assert (status, list(found)) == (kind == "regressions", [kind] if kind else [])


def test_a_fixed_test_that_is_still_listed_fails_a_strict_diff(diff):
    assert diff(run_where("expected crash"), run_where("unexpected-pass"), "--strict")[0] == 1


def test_a_new_problem_or_an_empty_run_is_a_regression(diff):
    assert diff(run_of(op("a")), run_of(op("a"), problems=["card 3 was retired"]))[0] == 1
    assert diff(run_of(op("a")), run_of())[0] == 1


def test_errors_that_grew_while_passing(diff):
    def run(**errors):
        cases = {name: [CaseFigures("x", 0.1, error, 0.0, 1.0)] for name, error in errors.items()}
        return run_of(*(op(name, backend="ascendc", cases=cases[name]) for name in cases))

    runs = run(grew=0.1, little=0.1, noise=1e-6, shrank=0.5), run(grew=0.5, little=0.15, noise=1e-4, shrank=0.1)
    status, found = changes(diff, *runs)
    (change,) = found["grown_errors"]
    assert (status, change["name"], change["old"], change["new"]) == (0, op("grew", backend="ascendc").id, "0.1", "0.5")
    assert change["detail"].startswith("compiled")
    assert len(changes(diff, *runs, "--growth=1.2")[1]["grown_errors"]) == 2
    assert diff(*runs, "--strict")[0] == 1


def test_lost_kernels_new_fallbacks_and_the_environment(diff):
    old = run_of(op("sin", backend="ascendc", kernels=2), op("cos", backend="ascendc", kernels=2), op("cos"))
    new = run_of(
        op("sin", backend="ascendc", kernels=0),
        op("cos", backend="ascendc", kernels=1),
        op("cos", fallbacks=["aten::cos"]),
        cann="8.5.0",
    )
    status, printed = diff(old, new)
    assert status == 0
    assert "Stopped generating kernels (1)\n  sin: 2 kernels -> 0 (ascendc float32)" in printed
    assert "Now falling back to the CPU (1)\n  aten::cos" in printed
    assert "Environment (1)\n  cann: 8.3.RC1 -> 8.5.0" in printed


def test_two_backends_of_one_run(diff):
    results = [
        op(name, backend=backend) for name in ("a", "b") for backend in ("ascendc", "triton", "triton_experimental")
    ]
    run = run_of(*results, op("a"), op("b", "crash", backend="triton"))
    found = changes(diff, run, run, "--backends", "ascendc", "Triton")[1]
    assert list(found) == ["regressions", "environment"]
    assert [change["name"] for change in found["regressions"]] == [op("b", backend="triton").id]
    status, printed = diff(run, run, "--backends", "ascendc", "mlir")
    assert status == 2 and "NEW has no test of the backend 'mlir'. It has: ascendc, triton" in printed


def test_cuda_against_ascend_pairs_their_backends(diff):
    cuda = run_of(op("a", backend="inductor"), op("b", backend="inductor"), target="cuda", backend="inductor")
    ascend = run_of(op("a", "imprecise", backend="ascendc"), unreached=[op("b", backend="ascendc").id])
    found = changes(diff, cuda, ascend)[1]
    assert list(found) == ["regressions", "environment"]
    assert [(change["old"], change["new"]) for change in found["regressions"]] == [
        ("pass", "imprecise"),
        ("pass", "not-run"),
    ]


def test_markdown_keeps_text_as_text_and_fits_in_a_comment(diff, tmp_path):
    failures = [op(f"op{n:03}", "fail", message=f"a|b `c` @someone {AWKWARD}" * 5) for n in range(400)]
    assert diff(run_of(op("op000")), run_of(*failures), "--format=markdown", "-o", tmp_path / "diff.md") == (1, "")
    text = (tmp_path / "diff.md").read_text()
    assert text.startswith("### 400 regressions") and text.endswith("more.\n") and len(text) < 65_536
    assert f"| `{op('op000').id}` | `pass` | `fail` | `` a\\|b `c` @someone </script>" in text
