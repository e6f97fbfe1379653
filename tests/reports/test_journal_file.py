import contextlib
import dataclasses
import json
import math
import re
import resource
from pathlib import Path

import pytest
from report_builders import AWKWARD, full_result, op, run_of

from npu_reports.errors import ReportError
from npu_reports.journal import Journal, read_journal, write_journal
from npu_reports.records import CaseFigures

SAMPLE = Path(__file__).parent / "samples" / "results-v1.jsonl"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report" / "results.jsonl"


@pytest.fixture
def journal(path):
    with contextlib.closing(Journal.create(path, run_of(finished=False))) as journal:
        yield journal


@contextlib.contextmanager
def disk_full_at(size):
    """The kernel then writes what fits and refuses the rest, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_version_1_stays_readable():
    run = read_journal(SAMPLE)
    # The sample is frozen, so a field that was added since reads as its default.
    assert run.results[full_result().id] == dataclasses.replace(full_result(), used_device=None)
    assert run.results[op("exp").id].cases[0].eager_error == math.inf
    assert run.attempts["test_mine.py::test_a"].message == "SIGSEGV"
    assert (run.info.shard, run.info.stand_in, run.info.environment["seed"]) == ((1, 2), "the simulator", "0")
    assert (len(run.selected), run.problems, run.notices, run.finished) == (
        3,
        ["card 3 was retired"],
        ["a notice"],
        True,
    )


def test_every_field_is_documented(path):
    write_journal(path, read_journal(SAMPLE))
    documentation = (Path(__file__).parents[2] / "docs" / "results-format.md").read_text()
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    names = {name for line in lines for part in (line, *line.get("cases", ())) for name in part}
    assert [name for name in names | {line["kind"] for line in lines} if f"`{name}`" not in documentation] == []


def test_each_call_is_on_disk_when_it_returns(journal, path):
    first = op("sin", "crash")
    calls = [
        (journal.attempt, first),
        (journal.add, full_result()),
        (journal.add, op("sin", "flaky")),
        (journal.problem, "card 1 was retired"),
        (journal.notice, "unused entry"),
        (journal.finish,),
    ]
    for call, *arguments in calls:
        before = read_journal(path)
        call(*arguments)
        assert before != read_journal(path) == journal.run
    assert journal.run.attempts == {}


def test_a_resumed_journal_loses_only_its_cut_line(path):
    write_journal(path, run_of(op("a"), op("b"), finished=False))
    path.write_bytes(path.read_bytes()[:-20])
    with contextlib.closing(Journal.create(path, read_journal(path))) as resumed:
        resumed.add(op("c"))
    assert list(read_journal(path).results) == [op("a").id, op("c").id]


def test_a_cut_at_any_byte_keeps_all_whole_lines(path):
    write_journal(path, run_of(op("a"), op("b"), finished=False))
    data = path.read_bytes()
    for size in range(data.index(b"\n"), len(data)):
        path.write_bytes(data[:size])
        assert len(read_journal(path).results) == max(data[: size + 1].count(b"\n") - 2, 0)


def test_lines_are_strict_json_whatever_a_result_holds(journal, path):
    journal.add(op("a", message=AWKWARD, cases=[CaseFigures("x", math.nan, math.inf, -math.inf, 0)]))
    lines = [json.loads(line, parse_constant=pytest.fail) for line in path.read_text("utf-8").splitlines()]
    assert (lines[-1]["id"], lines[-1]["outcome"]) == (op("a").id, "pass")
    (result,) = read_journal(path).results.values()
    assert result.message == AWKWARD
    assert repr(result.cases) == repr([CaseFigures("x", math.nan, math.inf, -math.inf, 0.0)])


def test_a_full_disk_loses_nothing_and_leaves_no_half_line(journal, path):
    journal.add(op("a"))
    whole = path.read_bytes()
    with disk_full_at(len(whole) + 30):
        for name in "bc":
            with pytest.raises(ReportError, match=r"cannot write .*results\.jsonl: File too large"):
                journal.add(op(name))
    assert path.read_bytes() == whole
    assert len(journal.run.results) == 3
    journal.finish()
    assert read_journal(path) == journal.run


def test_a_journal_that_cannot_be_replaced_stays_as_it_was(path):
    write_journal(path, run_of(op("a")))
    with disk_full_at(100), pytest.raises(ReportError, match="cannot write"):
        Journal.create(path, run_of(op("b")))
    assert list(read_journal(path).results) == [op("a").id]
    assert list(path.parent.iterdir()) == [path]


def test_a_file_in_place_of_the_folder_is_named(path):
    path.parent.touch()
    with pytest.raises(ReportError, match=r"cannot write .*report/results\.jsonl: Not a directory"):
        Journal.create(path, run_of())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_journal_that_went_through_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "copy").write_bytes(SAMPLE.read_text().replace("\n", "\r\n\r\n").encode(encoding))
    assert read_journal(tmp_path / "copy") == read_journal(SAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (
            '"version":1',
            '"version":3',
            ":1: the journal has format version 3, and this release reads versions 1 to 2. Upgrade",
        ),
        ('"format":"pytest-npu-results"', '"a":1', ":1: not a pytest-npu journal"),
        ('"shard":[1,2]', '"shard":[3,2]', ':1: "shard" must be'),
        ('"kind":"selected"', '"kind":', ":2: not a journal line"),
        ('"wrong-compiled"', '"bad"', ":3: Invalid enum value 'bad' - at `$.outcome`"),
        ('"cards":[2,3]', '"cards":["2"]', ":3: Expected `int`, got `str` - at `$.cards[0]`"),
        ('"bound":1e-05', '"bound":"small"', ":3: Expected `float | null`, got `str` - at `$.cases[0].bound`"),
        ('"finished"}', '"finished"},', ":8: not a journal line"),
        ('"kind":"finished"', '"kind":"run"', ":8: a second run begins here"),
    ],
)
def test_a_wrong_journal_gets_its_line_and_cause(tmp_path, old, new, complaint):
    (tmp_path / "wrong").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(ReportError, match=re.escape("wrong" + complaint)):
        read_journal(tmp_path / "wrong")
