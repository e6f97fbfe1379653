import math
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from report_builders import AWKWARD, ENVIRONMENT, full_result, op, run_of

from npu_reports.errors import ReportError
from npu_reports.folder import load_run, write_reports
from npu_reports.junit import writer
from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures, Result


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CI_PROJECT_DIR", "WORKSPACE"):
        monkeypatch.delenv(name, raising=False)

    def write(run, **options):
        write_reports(run, tmp_path / "out", **options)
        return ElementTree.parse("out/junit.xml").getroot()

    return write


def awkward_run():
    texts = dict.fromkeys(("message", "details", "output", "reason", "rerun", "operator", "host"), AWKWARD)
    results = [Result(AWKWARD + outcome, outcome, math.nan, notes=[AWKWARD], **texts) for outcome in Outcome]
    return run_of(*results, full_result(), unreached=["x"], problems=[AWKWARD], notices=[AWKWARD], stand_in=AWKWARD)


@pytest.mark.skipif("JUNIT_XSD" not in os.environ, reason="JUNIT_XSD does not name Jenkins' junit-10.xsd")
def test_the_file_is_valid_against_jenkins_schema(written):
    import xmlschema

    schema = xmlschema.XMLSchema(os.environ["JUNIT_XSD"])
    schema.validate(written(awkward_run()))
    assert not schema.is_valid(written(awkward_run(), case_properties=True))  # which is why they are an option


def test_the_rules_of_the_schema_that_writers_break(written):
    root = written(awkward_run())
    assert set(root.attrib) <= {"name", "time", "tests", "failures", "errors"}
    for suite in root:
        assert re.fullmatch(r"\d+(\.\d{0,3})?", suite.get("time"))
        for total, tag in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
            assert int(suite.get(total)) == len(suite.findall(tag))
    assert all(set(case.attrib) == {"name", "classname", "time"} for case in root.iter("testcase"))
    assert root.find(".//testcase/properties") is None


@pytest.mark.parametrize("outcome", Outcome)
def test_red_exactly_when_the_outcome_fails_the_run(written, outcome):
    root = written(run_of(op("a", outcome)))
    red = root.findall(".//failure") + root.findall(".//error")
    assert len(red) == int(root.get("failures")) + int(root.get("errors")) == outcome.fails_run
    verdicts = red + root.findall(".//skipped")
    assert [verdict.get("type") for verdict in verdicts] == ([] if outcome is Outcome.PASS else [outcome])
    assert load_run("out/junit.xml").results[op("a").id].outcome is outcome


def test_a_flaky_test_tells_its_first_failure(written):
    case = written(run_of(op("a", "flaky", observed=Outcome.CRASH))).find(".//testcase")
    assert (case.find("failure").get("type"), case.find("flakyFailure").get("type")) == ("flaky", "crash")


def test_each_selected_test_appears_once(written):
    run = run_of(op("a"), unreached=["t.py::b", "t.py::c", "t.py::b"], finished=False)
    run.attempts["t.py::c"] = Result("t.py::c", Outcome.CRASH, message="SIGSEGV")
    root = written(run)
    assert [case.get("name") for case in root.iter("testcase")] == [op("a").id, "t.py::b", "t.py::c"]
    assert [error.get("type") for error in root.iter("error")] == ["not-run", "not-run"]
    assert "crash: SIGSEGV" in root.findall(".//error")[1].get("message")
    assert len(run.results) == 1


def test_ids_that_had_to_be_changed_stay_distinct(written):
    ids = ["a\x00", "a\\x00", "a\x1b[0m", "a", "x" * 5000 + "1", "x" * 5000 + "2"]
    root = written(run_of(*(Result(test, Outcome.PASS) for test in ids)))
    assert len({case.get("name") for case in root.iter("testcase")}) == len(ids)


def test_a_problem_is_red_but_no_test(written):
    assert written(run_of(op("a"), problems=["card 3 was retired"])).get("errors") == "1"
    run = load_run("out/junit.xml")
    assert (list(run.results), run.problems) == ([op("a").id], ["card 3 was retired"])


def test_a_run_without_tests_is_red(written):
    assert "nothing was checked" in written(run_of(finished=False)).find(".//error").get("message")


def test_the_environment_and_the_stand_in_are_stated(written):
    suite = written(run_of(op("a"), stand_in="C++ kernels for ascendc"))[0]
    properties = {entry.get("name"): entry.get("value") for entry in suite.iter("property")}
    assert properties.items() >= {**ENVIRONMENT, "simulated": "true", "stand_in": "C++ kernels for ascendc"}.items()
    assert "SIMULATED: C++ kernels for ascendc" in suite.get("name")
    assert "SIMULATED" not in written(run_of(op("a")))[0].get("name")


def test_a_failure_holds_what_a_bug_report_needs(written):
    case = written(run_of(full_result())).find(".//testcase")
    assert case.find("failure").get("message") == "[unverified] compiled is off by 0.25"
    assert full_result().rerun in case.findtext("failure")
    output = case.findtext("system-out")
    assert "eager error 1e-07, compiled error 0.25, difference 0.24, bound 1e-05, kernels 2" in output
    assert "[[ATTACHMENT|out/repro/tanh.py]]" in output.splitlines()


def test_attachments_are_named_from_the_top_of_the_workspace(written, monkeypatch, tmp_path):
    monkeypatch.setenv("CI_PROJECT_DIR", str(tmp_path.parent))
    assert f"[[ATTACHMENT|{tmp_path.name}/out/repro/tanh.py]]" in written(run_of(full_result())).findtext(
        ".//system-out"
    )


def test_printed_text_attaches_nothing(written):
    text = "[[ATTACHMENT|notes.txt]]"
    root = written(run_of(op("a", "fail", output=text, notes=[text], reason=text), notices=[text]))
    assert "[[ATTACHMENT|" not in "".join(root.itertext())


def test_a_run_survives_the_round_trip(written):
    listed = op("b", "expected", observed=Outcome.CRASH, message="SIGSEGV", reason="已知问题")
    run = run_of(full_result(), listed, notices=["a notice"], stand_in="the simulator", shard=(2, 3))
    written(run)
    run.results[full_result().id].properties = {}
    assert load_run("out/junit.xml") == run


def test_case_properties_and_an_identical_copy(written, tmp_path):
    root = written(run_of(full_result()), case_properties=True, junit_copy=tmp_path / "ci" / "copy.xml")
    properties = {entry.get("name"): entry.get("value") for entry in root.find(".//testcase/properties")}
    assert properties.items() >= {"compiled_error": "0.25", "bound": "1e-05", "ticket": "T-1"}.items()
    assert (tmp_path / "ci" / "copy.xml").read_bytes() == (tmp_path / "out" / "junit.xml").read_bytes()


def test_one_unwritable_file_does_not_cost_the_others(tmp_path):
    (tmp_path / "junit.xml").mkdir()
    with pytest.raises(ReportError, match=r"cannot write .*junit\.xml: Is a directory"):
        write_reports(run_of(op("a")), tmp_path, junit_copy=tmp_path / "copy.xml")
    assert {path.name for path in tmp_path.iterdir()} == {"junit.xml", "copy.xml", "index.html"}


def test_huge_and_awkward_text_stays_bounded_text(written, tmp_path):
    huge = f"first {AWKWARD}" + "\x00<" * 2_000_000 + "last"
    root = written(run_of(op("a", "fail", message=huge, details=huge, output=huge, notes=[huge] * 99, reason=huge)))
    text = root.findtext(".//failure")
    assert "first </script><b id=markup>&amp;]]>\"'$x \\x00\\x07red \\ud800 \\uffff 精度" in text
    assert text.endswith("last")
    assert all(path.stat().st_size < 150_000 for path in (tmp_path / "out").iterdir())


def test_a_pass_keeps_the_worst_case_of_each_side_within_what_jenkins_shows(written):
    cases = [CaseFigures(f"sample {n}", 1.23e-7, 1.23e-6 * n, 1.23e-7, 1.23e-3, 1) for n in range(1, 500)]
    cases.append(CaseFigures("worst eager", 2e-7, 0.0, 2e-7, 1.23e-3, 1))
    output = written(run_of(op("a", backend="ascendc", cases=cases))).findtext(".//system-out")
    assert len(output) < 1000
    assert output.startswith("case sample 499:") and "case worst eager:" in output and "494 more cases" in output


def test_text_gives_way_to_the_size_limit(monkeypatch):
    monkeypatch.setattr(writer, "SIZE_LIMIT", 200_000)
    xml = writer.render_junit(
        run_of(*(op(f"op{n}", "fail", details="<" * 9000, output="<" * 9000) for n in range(100)))
    )
    assert len(xml) <= 200_000
    assert len(ElementTree.fromstring(xml).findall(".//failure")) == 100


def test_plain_pytest_junit_is_read(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "test_x.py").write_text(
        "import pytest\n"
        "@pytest.fixture\ndef broken():\n    yield\n    raise OSError\n"
        "def test_twice(broken): assert 0\n"
        "def test_skip(): pytest.skip('no card')\n"
        "def test_xfail(): pytest.xfail('known')\n"
        "class TestA:\n    @pytest.mark.parametrize('x', ['a.b'])\n    def test_pass(self, x): pass\n"
    )
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([sys.executable, "-m", "pytest", "--junitxml=plain.xml"], cwd=tmp_path, env=environment)
    assert {test: (r.outcome, r.message) for test, r in load_run(tmp_path / "plain.xml").results.items()} == {
        "sub/test_x.py::test_twice": ("fail", "assert 0"),
        "sub/test_x.py::test_skip": ("skipped", "no card"),
        "sub/test_x.py::test_xfail": ("expected", "known"),
        "sub/test_x.py::TestA::test_pass[a.b]": ("pass", ""),
    }


ENTITY = '<?xml version="1.0"?>\n<!DOCTYPE testsuites [<!ENTITY a "text">]><testsuites name="&a;"/>'
OURS = writer.render_junit(run_of(full_result()))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (OURS[:-30], "the XML is cut off"),
        (OURS[:50], "the XML is cut off"),
        (ENTITY.encode(), ":2: declares the entity 'a'"),
        (ENTITY.encode("utf-16"), ":2: declares the entity 'a'"),
        (OURS.replace(b'format" value="1"', b'format" value="2"'), "format version 2.*Upgrade"),
        (OURS.replace(b'type="wrong-compiled"', b'type="odd"'), r"in npu_suites.*'odd' is not a valid Outcome"),
        (b"<html></html>", "not a JUnit file"),
        (b"<testsuite><a></b></testsuite>", ":1: not well-formed"),
        (b'<?xml version="1.0" encoding="gbk"?><testsuite/>', "Save the file as UTF-8"),
        (b"PK\x03\x04", "neither a journal nor a JUnit file"),
        (b"", "the file is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, content, complaint):
    (tmp_path / "run.xml").write_bytes(content)
    with pytest.raises(ReportError, match=rf"run\.xml.*{complaint}"):
        load_run(tmp_path / "run.xml")
