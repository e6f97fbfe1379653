"""JUnit files and skip lists of other tools. The XML has the shapes that those tools write."""

import json

import pytest

from npu_reports.errors import ReportError
from npu_reports.expectations.matching import load_expectations
from npu_reports.folder import load_run

FAILURE = '<failure message="mismatch"/>'


def case(name, inside="", owner="TestCommon", **attributes):
    named = " ".join(f'{key}="{value}"' for key, value in attributes.items())
    return f'<testcase classname="{owner}" name="{name}" {named}>{inside}</testcase>'


def suite(*cases, name="TestCommon-1", attributes=""):
    return f'<testsuite name="{name}" {attributes}>{"".join(cases)}</testsuite>'


@pytest.fixture
def write(tmp_path):
    def write(*suites, name="run.xml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"<testsuites>{''.join(suites)}</testsuites>")
        return tmp_path / name

    return write


def outcomes(path):
    return {test: result.outcome.value for test, result in load_run(path).results.items()}


def test_a_regression_shows_beside_a_failing_test_of_the_same_name(write, npu_report):
    other = suite(case("test_a", FAILURE, file="nn/test_two.py"))
    old = write(suite(case("test_a", file="test_one.py")), other, name="old.xml")
    new = write(suite(case("test_a", FAILURE, file="test_one.py")), other, name="new.xml")
    status, said = npu_report("diff", old, new)
    assert status == 1 and "test_one.py::TestCommon::test_a: pass -> fail" in said


def test_what_unittest_writes(write):
    cases = [
        case("test_sub (n=1)", FAILURE, file="t.py"),
        case("test_sub [a.b] (n=2)", '<skipped type="skip"/>', file="t.py"),
        case("test_known", '<skipped type="XFAIL" message="expected failure"/>', file="t.py"),
        case("test_fixed", '<error type="UnexpectedSuccess"/>', file="t.py"),
        case("setUpClass (__main__.TestB)", "<error/>", owner="", file="t.py"),
        case("test_legacy[a (b)]", owner="sub.test_u.TestC", file="sub/base.py"),
    ]
    assert outcomes(write(suite(*cases))) == {
        "t.py::TestCommon::test_sub": "fail",
        "t.py::TestCommon::test_known": "expected",
        "t.py::TestCommon::test_fixed": "unexpected-pass",
        "t.py::setUpClass (__main__.TestB)": "fail",
        "sub/test_u.py::TestC::test_legacy[a (b)]": "pass",
    }


def test_the_folder_of_pytorchs_runner_is_one_run(write, tmp_path, npu_report):
    made_by_torch = "../torch/testing/_internal/common_device_type.py"
    for folder, inside in (("test_one", ""), ("nn.test_two", FAILURE)):
        write(suite(case("test_a", inside, file=made_by_torch)), name=f"all/python-unittest/{folder}/TEST-1.xml")
    for name, inside in (("first", FAILURE), ("second", "")):
        write(suite(case("test_b", inside, file="test_3.py"), name="pytest"), name=f"all/python-pytest/{name}.xml")
    assert outcomes(tmp_path / "all") == {
        "test_one.py::TestCommon::test_a": "pass",
        "nn/test_two.py::TestCommon::test_a": "fail",
        "test_3.py::TestCommon::test_b": "flaky",
    }
    assert npu_report("render", tmp_path / "all")[0] == 2
    assert npu_report("render", tmp_path / "all", "-o", tmp_path / "all-report")[0] == 0
    (tmp_path / "all-report/junit.xml").rename(tmp_path / "all/junit.xml")
    with pytest.raises(ReportError, match=r"junit\.xml: is a pytest-npu run among other"):
        load_run(tmp_path / "all")


def test_a_test_that_gtest_disabled_is_not_fixed(write, npu_report):
    ran, left_out = {"status": "run", "result": "completed"}, {"status": "notrun", "result": "suppressed"}
    head = case("Head/0", owner="Sizes/Tiling", file="t.cc", **ran)
    failure = '<failure message="t.cc:2&#10;Expected 1"/>'
    old = write(suite(case("Tail", failure, "Tiling", **ran), head), name="old.xml")
    new = write(suite(case("DISABLED_Tail", owner="Tiling", **left_out), head), name="new.xml")
    assert load_run(old).results["Tiling.Tail"].message == "t.cc:2 Expected 1"
    assert outcomes(new) == {"Tiling.Tail": "skipped", "Sizes/Tiling.Head/0": "pass"}
    status, said = npu_report("diff", old, new, "--strict")
    assert status == 1 and "Tiling.Tail: fail -> skipped" in said and "0 fixed" in said


@pytest.mark.parametrize(
    ("attempts", "outcome"),
    [
        (['<rerun message="mismatch"/>'], "flaky"),
        (["<rerun/>", ""], "flaky"),
        (["<flakyFailure/>"], "flaky"),
        (["", ""], "flaky"),
        (["", FAILURE], "fail"),
        ([f"<rerun/>{FAILURE}"], "fail"),
        ([f"{FAILURE}<rerunFailure/>"], "fail"),
    ],
)
def test_a_pass_after_a_failure_is_flaky(write, attempts, outcome):
    path = write(suite(*(case("test_a", inside, "test_x") for inside in attempts), name="pytest"))
    assert outcomes(path) == {"test_x.py::test_a": outcome}


def test_tests_that_only_share_a_name_stay_apart(write):
    path = write(suite(case("adds", FAILURE, "com.x.Sum"), case("adds", "", "com.x.Sum"), name="com.x.Sum"))
    assert list(outcomes(path).values()) == ["fail", "pass"]
    assert "same name" in load_run(path).notices[0]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (suite(case("a"), '<error message="worker died"/>'), "failed: worker died"),
        (suite(case("a"), attributes='errors="1"'), "counts 1 failure, but no test has one"),
        (suite(case("a", "<skipped/>")), "nothing was checked"),
    ],
)
def test_a_run_with_no_failing_test_can_be_red(write, content, problem):
    [said] = load_run(write(content)).problems
    assert problem in said


@pytest.mark.parametrize(
    ("odd", "named"), [(case("a", status="blocked"), "'blocked'"), (case("a", "<aborted/>"), "<aborted>")]
)
def test_a_verdict_that_we_do_not_know_is_no_pass(write, odd, named):
    with pytest.raises(ReportError, match=f"run.xml: cannot tell whether 'a' passed.*{named}"):
        load_run(write(suite(odd)))


@pytest.mark.parametrize("number", [[], ["12"]], ids=["as a run reads it", "condensed"])
def test_pytorchs_list_of_disabled_tests(tmp_path, npu_report, number):
    platforms = {"all": [], "linux": ["rocm", "linux"], "elsewhere": ["rocm", "win"]}
    link = "https://tracker.example.com/12"
    entries = {f"test_{name} (__main__.TestMath)": [*number, link, each] for name, each in platforms.items()}
    (tmp_path / "list.json").write_text(json.dumps(entries))
    status, said = npu_report("import", tmp_path / "list.json", "-o", tmp_path / "out.toml")
    assert status == 0 and "1 entry left out" in said and "2 entries imported" in said
    listed = load_expectations([tmp_path / "out.toml"], {}, shipped=False)
    found = [listed.match(f"t.py::TestMathPRIVATEUSE1::test_{name}_npu_float32", None) for name in platforms]
    assert [entry and entry.link for entry in found] == [link, link, None]


@pytest.mark.parametrize("content", ["skip_dict = {}", "1" * 5000, "[1]", ""], ids=lambda text: text[:9])
def test_a_refused_list_is_told_the_known_formats(tmp_path, npu_report, content):
    (tmp_path / "list").write_text(content)
    status, said = npu_report("import", tmp_path / "list", "-o", tmp_path / "out.toml")
    assert status == 2 and "PyTorch's disabled-tests-condensed.json" in said and "pr_skip_list.jsonl" in said
