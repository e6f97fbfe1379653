import json

import pytest
import torch
from common import failure_of, llama, scaled, tokens

from npu_conformance import OutsideLimits, memory_needed, read_calls, record_calls, replay_calls
from npu_sim.faults import planted


def recorded(path, function):
    with record_calls(path):
        function()
    return read_calls(path)


@pytest.mark.parametrize("device", ["cpu", "npu", "meta"])
def test_a_training_step_from_any_device(npu_checker, tmp_path, device):
    model, ids = llama(1).to(device), tokens().to(device)

    def step():
        model(ids, labels=ids).loss.backward()
        torch.optim.AdamW(model.parameters(), foreach=True).step()

    calls = recorded(tmp_path / "step.jsonl", step)
    replay_calls(npu_checker, calls)
    assert npu_checker.evidence.notes == [f"judged {len(calls)} of {len(calls)} calls"]
    with scaled("silu_backward"):
        failure = failure_of(replay_calls, npu_checker, [call for call in calls if "silu" in call.operator])
    assert failure.summary.startswith("step.jsonl:")


def test_strides_and_offsets_are_replayed(npu_checker, tmp_path):
    x = torch.rand(6, 8)
    calls = recorded(tmp_path / "views.jsonl", lambda: (x.t().log1p(), x[1:].exp()))
    for fault in ("ignore-strides", "ignore-offset"):
        with planted(fault):
            failure_of(replay_calls, npu_checker, calls)


def test_a_file_holds_ranges_and_counts_but_no_values(npu_device, tmp_path):
    first, second = torch.tensor([0.123456, 0.2]).to(npu_device), torch.tensor([0.5, 7.654321]).to(npu_device)
    recorded(tmp_path / "two.jsonl", lambda: (first.sqrt(), second.sqrt(), torch.ones(3).cos()))
    header, call = map(json.loads, (tmp_path / "two.jsonl").read_text().splitlines())
    assert (header["version"], header["device"]) == (1, "npu")
    assert (call["count"], call["args"][0]["range"]) == (2, [0.12, 7.7])


LOG = """Operator: aten.sum.SymInt
cnt: 2, ((T([6, 8], f16, stride=(0, 1)), [0], True), {})
Operator: aten.embedding.default
cnt: 1, ((T([3, 8], f16), T([2, 40], i64)), {})
Operator: aten.native_layer_norm_backward.default
cnt: 1, ((T([4, 8], f16), T([4, 8], f16), [8], T([4, 1], f32), T([4, 1], f32), T([8], f16), T([8], f16), [True, True, True]), {})
Operator: aten.max_pool2d_with_indices_backward.default
cnt: 1, ((T([1, 2, 3, 3], f16), T([1, 2, 6, 6], f16), [2, 2], [2, 2], [0, 0], [1, 1], False, T([1, 2, 3, 3], i64)), {})
Operator: aten._softmax.default
cnt: 1, ((T([4, 8], f16), -1, False), {})
Operator: aten.masked_fill_.Scalar
cnt: 1, ((T([4, 8], f16), T([4, 1], b8), -inf), {})
Operator: aten.scatter.src
cnt: 1, ((T([4, 9], f32), 1, T([4, 5], i64), T([4, 5], f32)), {})
"""  # noqa: E501


def test_a_log_of_pytorch(npu_checker, tmp_path):
    (tmp_path / "log.txt").write_text(LOG)
    calls = read_calls(tmp_path / "log.txt")
    replay_calls(npu_checker, calls)
    assert npu_checker.evidence.notes == ["judged 7 of 7 calls"]
    for call in calls:
        with scaled(call.operator.removeprefix("aten.")):
            failure_of(replay_calls, npu_checker, [call])
    assert memory_needed(calls[4:5]) == (3 * 64 * 2, 24 * 64)


@pytest.mark.parametrize(
    ("operator", "arguments", "reason"),
    [
        ("aten.removed.default", "(T([2], f32),), {}", "no such operator"),
        ("aten.mm.default", "(T([2, 3], f32), T([2, 3], f32)), {}", "and so does the CPU"),
        ("aten.from_file.default", "('made', True, 4), {}", "it opens a file"),
        ("aten.add.Tensor", "(ST([2], f32, torch.sparse_coo, False), 1), {}", "a sparse tensor"),
        ("aten.sin.default", "(T([2], f64),), {}", "float64"),
        ("aten.sin.default", "(T([2], f32),), {'dim': 1}", "other arguments"),
        ("aten.embedding.default", "(1, T([2], i64)), {}", "do not fit"),
    ],
)
def test_a_call_that_cannot_replay_has_a_reason(npu_checker, tmp_path, operator, arguments, reason):
    (tmp_path / "log.txt").write_text(f"Operator: {operator}\ncnt: 1, ({arguments})\n")
    npu_checker.target.dtype_limit = lambda dtype: "no float64" if dtype == torch.float64 else None
    try:
        with pytest.raises(OutsideLimits, match=reason):
            replay_calls(npu_checker, read_calls(tmp_path / "log.txt"))
    finally:
        del npu_checker.target.dtype_limit
