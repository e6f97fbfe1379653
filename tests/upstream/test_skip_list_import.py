import json

import pytest

from npu_reports.cli import main
from npu_reports.expectations.matching import load_expectations
from npu_reports.outcomes import Outcome

FILE = "test/nn/test_pool.py"
NODE = f"{FILE}::TestPoolPRIVATEUSE1::test_max_npu"


@pytest.fixture
def imported(tmp_path):
    """Imports the list, and gives a function from a test's id to its entry."""

    def imported(content, *options, encoding="utf-8"):
        source, output = tmp_path / "skips.json", tmp_path / "skips.toml"
        source.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode(encoding))
        assert main(["import", str(source), "-o", str(output), *options]) == 0
        return lambda test, chip="Ascend910B4": load_expectations([output], {"chip": chip}).match(test, None)

    return imported


@pytest.mark.parametrize(
    ("name", "matches", "does_not_match"),
    [
        (
            "test_a_npu_int8 (__main__.TestXPRIVATEUSE1)",
            ["TestXPRIVATEUSE1::test_a_npu_int8"],
            ["TestXPRIVATEUSE1::test_a_npu_int16", "TestYPRIVATEUSE1::test_a_npu_int8"],
        ),
        (
            "test_a (__main__.TestX)",
            ["TestX::test_a", "TestXPRIVATEUSE1::test_a_npu", "TestXPRIVATEUSE1::test_a_npu_int8_float32"],
            ["TestX::test_ab", "TestXPRIVATEUSE1::test_a_b_npu", "OtherTestX::test_a"],
        ),
        ("test_a_npu (__main__.TestXNPU)", ["TestXPRIVATEUSE1::test_a_npu", "TestXNPU::test_a_npu"], ["TestX::test_a"]),
        ("test_a_privateuse1_bool (__main__.TestXPRIVATEUSE1)", ["TestXPRIVATEUSE1::test_a_npu_bool"], []),
        ("test_a (jit.test_x.TestX)", ["TestX::test_a"], ["TestY::test_a"]),
        ("test_a (__main__.TestX_Kind.ONE)", ["TestX_Kind.ONE::test_a"], ["TestX_Kind.TWO::test_a"]),
        ("test_a ( main .TestX)", ["TestX::test_a"], ["TestY::test_a"]),
        ("test_a (__main__TestX)", ["TestX::test_a"], ["TestY::test_a"]),
        ("test_a_npu", ["TestXPRIVATEUSE1::test_a_npu"], ["TestXPRIVATEUSE1::test_b_npu"]),
        ("test_a_(1, *)_npu (__main__.TestX)", ["TestX::test_a_(1, *)_npu"], ["TestX::test_a_(1, 2)_npu"]),
    ],
)
def test_a_unittest_name_matches_the_tests_that_it_names(imported, name, matches, does_not_match):
    entry_of = imported({name: ["", [""]]})
    assert [test for test in matches + does_not_match if entry_of(f"{FILE}::{test}")] == matches


@pytest.mark.parametrize(
    "name",
    [
        NODE,
        NODE.removeprefix("test/"),
        f"/home/ci/pytorch/{NODE}",
        NODE.replace("/", "\\"),
        NODE.replace("PRIVATEUSE1", "NPU"),
        NODE.rpartition("::")[0],
        FILE,
    ],
)
def test_a_node_id_matches_under_any_rootdir(imported, name):
    entry_of = imported({name: {"reason": "needs two devices"}})
    assert entry_of(NODE).reason == entry_of(NODE.removeprefix("test/")).reason == "needs two devices"
    assert entry_of(NODE.replace("test_pool", "test_conv")) is None


def test_category_reason_and_issue_are_kept(imported):
    entry = imported({NODE: {"category": "double", "reason": '不支持 "float64"', "issue": "https://example.com/1"}})(
        NODE
    )
    assert (entry.reason, entry.link) == ('double: 不支持 "float64"', "https://example.com/1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(imported, capsys, encoding):
    lines = [{"_meta": {"runs": 3}}, {"nodeid": NODE}, {"nodeid": f"{FILE}::TestPool::test_avg", "reason": "hangs"}]
    entry_of = imported("\r\n\r\n".join(map(json.dumps, lines)), encoding=encoding)
    assert entry_of(NODE).reason == "Skipped in skips.json"
    assert entry_of(f"{FILE}::TestPool::test_avg").reason == "hangs"
    assert "2 entries imported" in capsys.readouterr().out
    assert imported(lines)(NODE)


@pytest.mark.parametrize(
    ("chip", "listed"),
    [
        ("Ascend910B4", ["later", "other", "twice"]),
        ("Ascend910_9391", ["later", "other", "twice"]),
        ("Ascend910ProB", ["first", "other", "twice"]),
        ("Ascend910B", ["first", "other", "twice"]),
    ],
)
def test_tags_choose_chips(imported, chip, listed):
    tags = {"first": "910A", "later": "A2", "other": "A1", "twice": "A2"}
    skips = {f"test_{name} (__main__.TestX)": ["", [tag]] for name, tag in tags.items()}
    entry_of = imported({"test_twice (__main__.Test)": ["", [""]], **skips})
    assert [name for name in tags if entry_of(f"{FILE}::TestX::test_{name}", chip)] == listed


def test_a_listed_test_runs_and_may_fail_in_any_way_unless_it_is_to_stay_skipped(imported):
    entry = imported({NODE: {}})(NODE)
    assert not entry.skips and not entry.flaky
    assert all(map(entry.covers, (Outcome.FAIL, Outcome.UNSUPPORTED, Outcome.CRASH, Outcome.TIMEOUT)))
    assert imported({NODE: {}}, "--skip")(NODE).skips


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "skips.json is empty"),
        ('{\n"test_a (__main__.T)": ["", [""]],\n}', "skips.json:3: not valid JSON"),
        ('["test_a"]', 'but found ["test_a"]'),
        ('{"version": 1}', "'version' names no test"),
        ('{"test_a (__main__.T)": "why"}', "must have [reason, [tag]]"),
        ('{"a.py::T::test_a": {"reason": []}}', "has [] where text belongs"),
        ('{"_meta": {}}\n\n{"nodeid": 7}', "skips.json:3: 7 names no test"),
    ],
)
def test_a_bad_list_is_refused_with_the_cause(tmp_path, capsys, content, message):
    (tmp_path / "skips.json").write_text(content)
    assert main(["import", str(tmp_path / "skips.json"), "-o", str(tmp_path / "out.toml")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.toml").exists()


def test_the_list_is_not_overwritten(tmp_path):
    source = tmp_path / "skips.json"
    source.write_text("{}")
    assert main(["import", str(source), "-o", str(source)]) == 2
    assert source.read_text() == "{}"
