import random
import re
from pathlib import Path

import pytest
from report_builders import ENVIRONMENT, op

from npu_reports.errors import ReportError
from npu_reports.expectations import matching
from npu_reports.expectations.matching import apply_expectation, load_expectations
from npu_reports.expectations.patterns import PatternIndex, escape

TANH = op("tanh").id


def entry(test=TANH, outcome="wrong-eager", reason="why", extra=""):
    return f"[[expect]]\ntest = '{test}'\noutcome = {outcome!r}\nreason = '{reason}'\n{extra}\n"


@pytest.fixture
def load(tmp_path):
    def load(*entries, raw=None, **environment):
        (tmp_path / "known.toml").write_bytes(("version = 1\n" + "".join(entries)).encode() if raw is None else raw)
        return load_expectations([tmp_path / "known.toml"], {**ENVIRONMENT, **environment})

    return load


@pytest.mark.parametrize(
    ("listed", "happened", "reported"),
    [
        ("wrong-eager", "wrong-eager", "expected"),
        ("wrong-eager", "crash", "crash"),
        ("wrong-eager", "flaky", "flaky"),
        ("wrong-eager", "pass", "unexpected-pass"),
        ("wrong-eager", "skipped", "skipped"),
        ("wrong-eager", "not-run", "not-run"),
        (["crash", "timeout"], "timeout", "expected"),
        ("flaky", "pass", "pass"),
        ("flaky", "crash", "expected"),
        ("flaky", "flaky", "expected"),
        ("flaky", "not-run", "not-run"),
        ("skip", "skipped", "skipped"),
        ("skip", "crash", "crash"),
        ("pass", "pass", "pass"),
        ("pass", "crash", "crash"),
    ],
)
def test_an_entry_and_a_result_combine(load, listed, happened, reported):
    found = load(entry(outcome=listed)).match(TANH, None)
    original = op("tanh", happened)
    result = apply_expectation(original, found)
    assert (result.outcome, result.observed) == (reported, happened if reported == "expected" else None)
    assert original == op("tanh", happened)
    if found:
        assert (found.covers(original.outcome), found.skips) == (reported == "expected", listed == "skip")


def test_a_surprise_says_what_was_listed_and_where(load):
    found = load(entry(extra="link = 'https://example.com/1'")).match(TANH, None)
    assert apply_expectation(op("tanh", "wrong-eager"), found).reason == "why (https://example.com/1)"
    for outcome in ("pass", "crash"):
        assert re.search(
            r"listed as wrong-eager at .*known.toml:2", apply_expectation(op("tanh", outcome), found).message
        )


@pytest.mark.parametrize(
    ("pattern", "test", "fits"),
    [
        ("*[tanh-float32]", TANH, True),
        ("*[tanh-*]", op("atanh").id, False),
        ("t[ab]", "ta", False),
        ("t?", "ta", False),
        ("*[T-*", op("t").id, False),
        ("ab*ba", "aba", False),
        (r"t[a\*b]", "t[a*b]", True),
        (r"t[a\*b]", "t[axb]", False),
        (r"t[\u7cbe]", r"t[\u7cbe]", True),
    ],
)
def test_only_the_star_is_special(load, pattern, test, fits):
    assert (load(entry(pattern)).match(test, None) is not None) is fits


def test_the_index_finds_what_trying_every_pattern_finds():
    generator = random.Random(0)
    parts = ["test", "_eager", "tanh", "a", "::", "[", "]", "-", "/", "float16"]
    ids = ["".join(generator.choices(parts, k=generator.randint(1, 7))) for _ in range(300)]
    patterns = [re.sub(".{1,4}", lambda m: "*" if generator.random() < 0.3 else m[0], test) for test in ids]
    expressions = [re.compile(".*".join(map(re.escape, pattern.split("*")))) for pattern in patterns]
    index = PatternIndex(patterns)
    for test in ids:
        assert sorted(index.matching(test)) == [n for n, regex in enumerate(expressions) if regex.fullmatch(test)]


@pytest.mark.parametrize("test", ["a*b", "a\\*b", "**", "a\\"])
def test_an_escaped_id_fits_itself(test):
    assert PatternIndex([escape(test)]).matching(test) == (0,)


@pytest.mark.parametrize(
    ("condition", "environment", "holds"),
    [
        ("target = 'Ascend'", {}, True),
        ("target = ['sim', 'cuda']", {}, False),
        ("chip = 'ascend910b*'", {}, True),
        ("chip = 'Ascend910\uff22\uff13'", {}, True),
        ("chip = 'Ascend910B'", {}, False),
        ("level = ['standard', 'full']", {"level": "standard"}, True),
        ("level = 'standard'", {"level": "smoke"}, False),
        ("torch = '2.9'", {}, True),
        ("torch = '2.9.*'", {}, True),
        ("torch = '2.1'", {"torch": "2.13.0"}, False),
        ("torch = '>=2.13,<2.15'", {"torch": "2.13.0a0+git1"}, True),
        ("torch = '>=2.13,<2.15'", {"torch": "2.15.0.dev1"}, False),
        ("torch_npu = '<=2.9.0'", {}, True),
        ("torch_npu = '<2.9.0.post1'", {}, False),
        ("torch_npu = '<3'", {"torch_npu": "none"}, False),
        ("cann = '>=8.3'", {}, True),
        ("cann = '8.3.rc1'", {"cann": "8.3.RC1.alpha003"}, True),
        ("cann = '<8.3.RC2'", {"cann": "8.3.RC1.alpha003"}, True),
        ("cann = '<8.1'", {"cann": "8.0.T13"}, True),
        ("target = 'ascend'\ncann = '<8'", {}, False),
    ],
)
def test_conditions(load, condition, environment, holds):
    assert (load(entry(extra=condition), **environment).match(TANH, None) is not None) is holds


def test_the_backend_is_the_tests_own_or_else_any_of_the_runs(load):
    listed = entry("*", extra="backend = 'default'")
    both = load(listed, backend="ascendc,triton")
    assert [bool(both.match(TANH, backend)) for backend in ("triton", "ascendc", None)] == [True, False, True]
    assert load(listed, backend="ascendc").match(TANH, None) is None


def test_an_id_beats_a_pattern_and_a_later_entry_an_earlier(load):
    known = load(
        entry(reason="id"), entry("*", reason="early"), entry("*tanh*", reason="late").replace("expect", "Expect")
    )
    assert [known.match(test, None).reason for test in (TANH, "tanh", "sin")] == ["id", "late", "early"]


def test_shipped_entries_yield_to_the_users_and_are_never_called_unused(load, tmp_path, monkeypatch):
    (tmp_path / "shipped").mkdir()
    (tmp_path / "shipped" / "a.toml").write_text("version = 1\n" + entry(reason="shipped") + entry("absent"))
    monkeypatch.setattr(matching, "KNOWN", tmp_path / "shipped")
    assert load().match(TANH, None).reason == "shipped"
    assert load(entry("*", reason="mine")).match(TANH, None).reason == "mine"
    assert load(entry(outcome="pass")).match(TANH, None) is None
    assert load().unmatched([TANH]) == []
    assert load_expectations([], ENVIRONMENT, shipped=False).match(TANH, None) is None


def test_entries_that_match_nothing_are_reported(load, tmp_path):
    elsewhere = entry("x", extra="target = 'cuda'") + entry("y", extra="backend = 'mlir'")
    notices = load(entry("gone*"), entry(TANH.upper()), entry("*tanh*"), entry(), elsewhere).unmatched([TANH])
    assert notices[0] == f"{tmp_path}/known.toml:2: gone* matches no test of this run."
    assert len(notices) == 2 and notices[1].endswith(f"did you mean {TANH}?")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_with_odd_case_reads_like_a_clean_one(load, encoding):
    text = f"VERSION = 1\n[[Expect]]\nTests = [' {TANH}']\n"
    text += "Outcome = 'Wrong_Eager'\nREASON = '精度问题'\nTorch-NPU = '2.9'\n"
    found = load(raw=text.replace("\n", "\r\n").encode(encoding)).match(TANH, None)
    assert (found.outcomes, found.reason) == (("wrong-eager",), "精度问题")


DECOY = (
    'version = 1\n[[expect]]\ntest = [\n"test_a.py::b",\n]\noutcome = "skip"\nreason = """\n[[expect]]\nlink = 1"""\n'
)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (entry(), ":1: the file must begin with `version = 1`"),
        ("# known\nversion = 2\nnew = 1", ":2: format version 2, but this release reads version 1. Upgrade"),
        ("version = 1\n\n[expect]\ntest = 'a'", ":3: each entry begins with [[expect]]"),
        ("version = 1\n\n[[expects]]", ":3: unknown key 'expects'. Did you mean 'expect'?"),
        (DECOY + "[[expect]]\ntest = 'a'\noutcome = 'crash'", ":10: this entry has no `reason`"),
        (DECOY + entry(reason=" "), ":13: `reason` is empty"),
        (
            DECOY + entry(outcome="wrong-egaer"),
            ":12: an entry cannot list the outcome 'wrong-egaer'. Did you mean 'wrong-e",
        ),
        (DECOY + entry(outcome="not-run"), ":12: an entry cannot list the outcome 'not-run'"),
        (DECOY + entry(outcome=["skip", "crash"]), ":12: 'skip' cannot be listed together"),
        (DECOY + entry(extra="chips = 'a'"), ":14: unknown key 'chips'. Did you mean 'chip'?"),
        (DECOY + entry(extra="Reason = 'a'"), ":14: `reason` is given twice"),
        (DECOY + entry(extra="torch = 2.10"), ":14: `torch` must be text in quotes"),
        (DECOY + entry(extra="cann = '=>8'"), ":14: `cann` must be a version"),
        (DECOY + entry(extra="target = 'npu'"), ":14: unknown target 'npu'"),
        (DECOY + entry(extra="backend = 'a,b'"), ":14: `backend` takes one name or a list"),
        (DECOY + entry(extra="level = 'nightly'"), ":14: unknown level 'nightly'"),
        (DECOY + entry(extra="precision = 'l3'"), ":14: unknown precision 'l3'"),
        (DECOY + entry(extra="chip = 910B"), "Text needs quotes"),
        (DECOY + entry(extra="chip = \u201c910B\u201d"), ":14: not valid TOML: Invalid value. Write the plain ASCII"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_wrong_file_gets_its_line_and_cause(load, text, complaint):
    with pytest.raises(ReportError, match=r"known\.toml.*" + re.escape(complaint)):
        load(raw=text.encode())


def test_another_encoding_is_named_rather_than_guessed(load):
    with pytest.raises(ReportError, match=r"known\.toml:5: this line is not UTF-8"):
        load(raw=("version = 1\n" + entry(reason="精度问题")).encode("gbk"))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ReportError, match=r"cannot read .*absent\.toml: No such file"):
        load_expectations([tmp_path / "absent.toml"], ENVIRONMENT)


def test_the_documented_example_works(load):
    documentation = (Path(__file__).parents[2] / "docs" / "expectations.md").read_text()
    known = load(raw=re.search(r"```toml\n(.*?)```", documentation, re.DOTALL)[1].encode())
    assert known.match(op("tanh", dtype="bfloat16", backend="ascendc").id, "ascendc").outcomes == ("imprecise",)
