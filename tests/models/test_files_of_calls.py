from pathlib import Path

import pytest

from npu_conformance.errors import OptionError
from npu_conformance.recordings.files import read_calls

SAMPLE = Path(__file__).with_name("samples") / "calls_v1.jsonl"
HEADER, TANH, *_ = SAMPLE.read_text().splitlines()
LOG = "Operator: aten.sin.default\n"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", ": the file holds no call"),
        (HEADER, ": the file holds no call"),
        ('{"kind": "run"}', ":1: expected the header that record_calls writes"),
        (HEADER.replace('"version":1', '"version":2,"more":1'), ":1: the file has version 2"),
        (f"{HEADER}\n\n{TANH[:50]}", ":3: Input data was truncated"),
        (f"{HEADER}\n{TANH.replace('[33,65]', '[-33,65]')}", r":2: Expected `int` >= 0 - at `\$.args\[0\].shape\[0\]`"),
        (f"{HEADER}\n{TANH.replace('[1,33]', '[1]')}", ":2: the shape .* and the strides .* differ in length"),
        (f"{HEADER}\n{TANH.replace('strides', 'stride')}", ":2: Object contains unknown field `stride`"),
        (f"{LOG}cnt: 1, ((T([2], f16),", ":2: the arguments are incomplete"),
        (f"{LOG}cnt: 1, ((T([2], f17),), {{}})", r":2: T\(\[2\], f17\) is not among"),
        (f"{LOG}cnt: 1, ((open('made', 'w'),), {{}})", ":2: open.* is not among"),
        (f"{LOG}2 times", ":2: expected 'Operator: '"),
        ("Operator: open('made', 'w')\ncnt: 1, ((), {})", ":2: Expected `str` matching"),
    ],
)
def test_a_damaged_file_gets_its_line_and_cause(tmp_path, monkeypatch, text, says):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "calls.txt").write_text(text)
    with pytest.raises(OptionError, match=f"calls.txt{says}"):
        read_calls(tmp_path / "calls.txt")
    assert not (tmp_path / "made").exists()


def test_a_path_may_be_text_and_its_file_may_change(tmp_path):
    path = tmp_path / "calls.jsonl"
    with pytest.raises(OptionError, match=r"cannot read .*calls\.jsonl: No such file"):
        read_calls(str(path))
    for count in (1, 2):
        path.write_text("\n".join([HEADER, *[TANH] * count]))
        assert len(read_calls(path)) == len(read_calls(str(path))) == count


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "calls.jsonl").write_text(SAMPLE.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert [call.entry for call in read_calls(tmp_path / "calls.jsonl")] == [call.entry for call in read_calls(SAMPLE)]


def test_the_option_runs_one_test_for_each_operator_of_version_1(lab):
    lab.write("def test_not_selected(): assert False")
    options = (f"--npu-calls={SAMPLE}", "--npu-target=sim", "--npu-backend=none", "--npu-max-reruns=0")
    done = lab.pytest(*options, "--npu-sim-fault=tile-edge:tanh")
    assert done.outcomes == {
        "test_eager[calls_v1-aten.tanh]": "wrong-eager",
        **{f"test_eager[calls_v1-aten.{name}]": "pass" for name in ("index_select", "mul", "full")},
        "test_eager[calls_v1-aten.relu]": "skipped",
    }
    result = done.results["test_eager[calls_v1-aten.tanh]"]
    assert result.message.startswith("calls_v1.jsonl:2: aten.tanh(bfloat16[33, 65])")
    assert f"--npu-calls={SAMPLE}" in result.rerun


def test_a_large_call_waits_behind_the_memory_gate(lab):
    lab.write(f"{LOG}cnt: 1, ((T([65536, 65536], f16),), {{}})", "large.txt")
    lab.write("def test_beside(npu_device): assert npu_device.type == 'npu'")
    done = lab.pytest("test_it.py", "--npu-calls=large.txt", "--npu-target=sim", "--npu-backend=none")
    assert done.outcomes == {"test_beside": "pass", "test_eager[large-aten.sin]": "skipped"}
    assert "insufficient" in done.results["test_eager[large-aten.sin]"].message


def test_a_bad_file_is_a_usage_error(lab):
    done = lab.pytest("--npu-calls=absent.jsonl", "--npu-target=sim")
    assert (done.status, "absent.jsonl: No such file" in done.output) == (4, True)
