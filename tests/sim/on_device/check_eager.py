"""Eager mode on a healthy machine."""

import copy
import gc
import io
import pickle
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import npu_sim

npu_sim.install(npu_sim.Machine())
NPU0, NPU1 = torch.device("npu:0"), torch.device("npu:1")


def test_tensors_know_their_card():
    x = torch.randn(4, device="npu")
    assert x.device == NPU0 and x.is_npu and "npu:0" in repr(x) and "torch_npu" not in sys.modules
    assert torch.ones(2).npu(1).device == NPU1 and torch.tensor([1, 2], device="npu:1").tolist() == [1, 2]
    assert torch.accelerator.current_accelerator().type == "npu" and torch.accelerator.device_count() == 2
    with torch.npu.device(1):
        assert torch.zeros(1, device="npu").device == NPU1 and (x + 1).device == NPU0
    with pytest.raises(TypeError):
        x.numpy()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device="npu:5")


def test_views_inplace_out_resize_set():
    x = torch.zeros(2, 3, device=NPU1)
    v = x.t()[1]
    v += 2
    assert x.tolist() == [[0, 2, 0]] * 2 and v._base is x and x._version == 1
    assert v.untyped_storage() is x.untyped_storage()
    out = torch.empty(0, device=NPU1)
    assert torch.add(x, 1, out=out) is out and out.shape == (2, 3) and out.untyped_storage().device == NPU1
    x.resize_(100)[1] = 7
    assert v.tolist() == [7, 2]  # the view followed the regrown storage
    y = torch.empty(0, device=NPU1).set_(x.untyped_storage(), 1, (2,), (3,))
    assert y.tolist() == [7, 2] and y.is_set_to(v) and y.set_().numel() == 0 and y.device == NPU1
    x.untyped_storage().resize_(8000)
    assert v.tolist() == [7, 2]
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])
    z = torch.tensor([1 + 2j], device="npu")
    assert z.conj().cpu().item() == 1 - 2j and z.conj().imag.item() == -2


@pytest.mark.parametrize("other", ["cpu", "npu:1"])
@pytest.mark.parametrize(
    "op",
    [
        torch.add,
        torch.mm,
        lambda a, b: torch.cat([a, b]),
        lambda a, b: b.add_(a),
        lambda a, b: torch.neg(a, out=b),
        lambda a, b: F.conv1d(a[None], b[..., None]),
    ],
)
def test_mixing_raises(op, other):
    with pytest.raises(RuntimeError, match=r"same device|should be the same"):
        op(torch.ones(2, 2, device=NPU0), torch.ones(2, 2, device=other))


def test_inference_mode():
    m, x = nn.LSTM(4, 2).npu(), torch.randn(3, 4, device="npu")
    with torch.inference_mode():
        assert m(x)[0].is_inference() and not x.view(-1).is_inference()


def test_zero_tensor_gradient():
    x = torch.randn(3, device="npu", requires_grad=True)
    assert torch.autograd.grad(x.sgn().sum(), x)[0].cpu().tolist() == [0, 0, 0]


def test_legal_mixing():
    x = torch.arange(3.0, device=NPU1)
    assert (x * torch.tensor(2.0))[torch.tensor([2])].item() == 4 and x.to(NPU0).device == NPU0
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3)[torch.tensor([0], device="npu")]


def test_memory():
    gc.collect()
    free, total = torch.npu.mem_get_info("npu:1")
    other = torch.npu.memory_allocated(0)
    x = torch.empty(1000, device=NPU1)
    y = x + 1
    assert y.device == NPU1
    assert torch.npu.mem_get_info("npu:1") == (free - 8000, total) and torch.npu.memory_allocated(0) == other
    for too_big in (lambda: torch.empty(1 << 40, device=NPU1), lambda: x.resize_(1 << 40), lambda: x.resize_(1 << 30)):
        with pytest.raises(torch.OutOfMemoryError):
            too_big()
    assert x.shape == (1000,)
    x = y = None
    gc.collect()
    assert torch.npu.mem_get_info(1)[0] == free


def test_streams_events_pinning_threads():
    s, a, b = torch.npu.Stream(), torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    with torch.npu.stream(s):
        a.record()
        b.record()
        assert torch.npu.current_stream() == s
    torch.npu.synchronize()
    assert a.elapsed_time(b) >= 0 and torch.npu.current_stream() != s
    p = torch.ones(3).pin_memory()
    assert p.is_pinned() and p.to("npu", non_blocking=True).to("cpu", non_blocking=True).sum() == 3
    x, got = torch.ones(64, 64, device="npu"), []
    threads = [threading.Thread(target=lambda: got.extend((x @ x).sum().item() for _ in range(200))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert got == [64**3] * 800


MODELS = {
    "conv": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 2)
        ),
        (2, 3, 8, 8),
    ),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True), (2, 5, 8)),
    "lstm": (lambda: nn.LSTM(4, 3), (5, 2, 4)),
    "gru": (lambda: nn.GRU(4, 3), (5, 2, 4)),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_step_matches_cpu(name):
    make, shape = MODELS[name]
    torch.manual_seed(0)
    model, x, results = make(), torch.randn(shape), []
    for device in ("cpu", NPU1):
        m = copy.deepcopy(model).to(device)
        out = m(x.to(device))
        (out[0] if isinstance(out, tuple) else out).sin().sum().backward()
        torch.optim.SGD(m.parameters(), lr=0.1).step()
        results.append([p.detach().cpu() for p in m.parameters()])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_sdpa():
    q = torch.randn(2, 2, 5, 8, requires_grad=True)
    n = q.detach().npu().requires_grad_()
    for t in (q, n):
        out = F.scaled_dot_product_attention(t, t, t, is_causal=True)
        out.sum().backward()
    assert "Overrideable" in out.grad_fn.name()
    assert_close(n.grad.cpu(), q.grad, atol=1e-4, rtol=1e-4)


def test_rng():
    def draw():
        normal, dropped = torch.randn(4, device="npu"), F.dropout(torch.ones(32, device="npu"))
        return torch.cat([normal, dropped, torch.randperm(5, device="npu")])

    torch.manual_seed(1)
    cpu, card1 = torch.get_rng_state(), torch.npu.get_rng_state(1)
    a = draw()
    assert torch.equal(cpu, torch.get_rng_state()) and torch.equal(card1, torch.npu.get_rng_state(1))
    torch.npu.manual_seed(1)
    with torch.random.fork_rng(devices=[0], device_type="npu"):
        assert torch.equal(a, draw())
    assert torch.equal(a, draw()) and not torch.equal(a, draw())
    assert torch.equal(a[:4], torch.randn(4, device="npu", generator=torch.Generator("npu").manual_seed(1)))
    with pytest.raises(RuntimeError, match="generator"):
        torch.randn(4, device="npu", generator=torch.Generator())


def test_autocast_and_scaler():
    m, x = nn.Linear(4, 4).npu(), torch.randn(2, 4, device="npu")
    optimizer, scaler, before = (
        torch.optim.AdamW(m.parameters()),
        torch.amp.GradScaler("npu", init_scale=4.0),
        m.weight.clone(),
    )
    with torch.autocast("npu", dtype=torch.float16):
        y = m(x)
        loss = F.mse_loss(y, x)
    assert (y.dtype, loss.dtype) == (torch.float16, torch.float32)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert m.weight.grad.dtype == torch.float32 and not torch.equal(before, m.weight)
    with torch.autocast("cpu"):
        assert m(x).dtype == torch.float32


MAPS = {
    "none": (None, "npu:0"),
    "cpu": ("cpu", "cpu"),
    "str": ("npu:1", "npu:1"),
    "bare": ("npu", "npu:0"),
    "device": (NPU1, "npu:1"),
    "dict": ({"npu:0": "npu:1", "cpu": "npu:1"}, "npu:1"),
    "callable": (lambda s, loc: s.to(device="npu:1"), "npu:1"),
    "callable_npu": (lambda s, loc: s.npu(1), "npu:1"),
    "identity": (lambda s, loc: s, "cpu"),
}


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("source", ["npu:0", "cpu"])
@pytest.mark.parametrize("kind", MAPS)
@pytest.mark.parametrize("form", ["zip", "legacy", "mmap"])
def test_save_load(tmp_path, form, kind, source, weights_only):
    x = torch.randn(3, 4, device=source)
    torch.save([x, x[1]], tmp_path / "t", _use_new_zipfile_serialization=form != "legacy")
    assert source.encode() in (tmp_path / "t").read_bytes()
    y, row = torch.load(tmp_path / "t", map_location=MAPS[kind][0], mmap=form == "mmap", weights_only=weights_only)
    assert str(y.device) == (source if kind == "none" else MAPS[kind][1]) and torch.equal(y.cpu(), x.cpu())
    assert row.data_ptr() == y.data_ptr() + 16


def test_pickle_and_deepcopy():
    x = torch.randn(5, device=NPU1)
    for y in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert y.device == NPU1 and torch.equal(x, y) and y.data_ptr() != x.data_ptr()


def test_jit_autodiff_subgraph():
    def fn(x, y):
        a, b = torch.chunk(x * y, 2)
        return (a * b).tanh() + torch.zeros([1], device=y.device)

    x, y = (torch.randn(4).npu().requires_grad_() for _ in range(2))
    torch._C._debug_set_autodiff_subgraph_inlining(False)
    scripted = torch.jit.script(fn)
    for _ in range(3):
        out = scripted(x, y)
    graph = str(torch.jit.last_executed_optimized_graph())
    assert "prim::DifferentiableGraph" in graph and "npu:0" in graph
    assert_close(torch.autograd.grad(out.sum(), (x, y)), torch.autograd.grad(fn(x, y).sum(), (x, y)))
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(nn.Linear(2, 2).npu()), buffer)
    assert torch.jit.load(io.BytesIO(buffer.getvalue())).weight.device == NPU0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.int64, torch.bool])
def test_a_whole_storage_moves_with_its_layout(dtype):
    x = (torch.arange(24) % 5).to(dtype).view(4, 6)[1:, ::2].t()
    storage = x.untyped_storage().to(device=NPU1)
    moved = torch.empty(0, dtype=dtype, device=NPU1).set_(storage, x.storage_offset(), x.shape, x.stride())
    assert (moved.device, moved.stride(), moved.storage_offset()) == (NPU1, x.stride(), 6)
    assert torch.equal((moved + moved).cpu(), x + x)


def test_the_memory_fraction_caps_this_process():
    total = torch.npu.mem_get_info(1)[1]
    assert torch.npu.get_per_process_memory_fraction(NPU1) == 1.0
    torch.npu.set_per_process_memory_fraction(0.25, 1)
    try:
        assert [torch.npu.get_per_process_memory_fraction(card) for card in (0, 1)] == [1.0, 0.25]
        room = total // 4 - torch.npu.memory_allocated(1)
        torch.empty(room, dtype=torch.uint8, device=NPU1)
        with pytest.raises(torch.OutOfMemoryError, match="NPU out of memory"):
            torch.empty(room + 1, dtype=torch.uint8, device=NPU1)
    finally:
        torch.npu.set_per_process_memory_fraction(1.0, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: torch.npu.get_per_process_memory_fraction("npu"), ValueError, "specified index"),
        (lambda: torch.npu.set_per_process_memory_fraction(1), TypeError, "float"),
        (lambda: torch.npu.set_per_process_memory_fraction(1.5), ValueError, "between 0 and 1"),
        (lambda: torch.npu.mem_get_info(2), AssertionError, "Invalid device id"),
        (lambda: torch.npu.mem_get_info("cpu"), ValueError, "Expected a npu device"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_installing_again():
    npu_sim.install(npu_sim.Machine())
    assert torch.npu.device_count() == 2
    with pytest.raises(npu_sim.SimulatorError, match="already simulates"):
        npu_sim.install(npu_sim.Machine(cards=3))
