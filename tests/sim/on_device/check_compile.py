"""Inductor on the simulator, healthy and with faults. The Inductor cache is kept between runs."""

import contextlib
import copy
import re
import uuid

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import npu_sim
from npu_sim import SimulatorError
from npu_sim.faults import planted

npu_sim.install(npu_sim.Machine())

from torch._dynamo.utils import counters  # noqa: E402  (imported after installing, to go through the import hooks)
from torch._inductor.utils import run_and_get_code  # noqa: E402

KERNEL_CALL = re.compile(r"^ +cpp_fused\w*\(", re.MULTILINE)


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    counters.clear()
    torch.manual_seed(0)


@pytest.fixture
def x():
    return torch.randn(67, device="npu")


def tanh_plus_one(x):
    return x.tanh() + 1


@pytest.mark.parametrize("device", ["npu:0", "npu:1"])
def test_a_generated_kernel_runs_on_the_inputs_card(device):
    def fn(a, b):
        return (a * b - a).softmax(-1)

    a, b = torch.randn(2, 8, 33, device=device)
    out, (code,) = run_and_get_code(torch.compile(fn, fullgraph=True, options={"npu_backend": "ascendc"}), a, b)
    assert KERNEL_CALL.search(code)
    assert_close(out, fn(a, b))


def test_an_unknown_option_is_still_refused():
    with pytest.raises(RuntimeError, match="Unexpected optimization option"):
        torch.compile(torch.sin, options={"npu_backnd": "x"})


def test_one_compile_thread(x):
    with torch._inductor.config.patch(compile_threads=1):
        assert_close(torch.compile(lambda t: t * 3)(x), x * 3)


def test_dynamic_shapes():
    compiled = torch.compile(lambda t: (t.sin() * 2).sum(1), dynamic=True)
    for shape in ((3, 5), (7, 9), (20, 70)):
        x = torch.randn(shape, device="npu")
        assert_close(compiled(x), (x.sin() * 2).sum(1))
    assert counters["stats"]["unique_graphs"] == 1


def test_backward():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2)).to("npu:1")
    twin, x = copy.deepcopy(model), torch.randn(2, 3, 8, 8, device="npu:1")
    model(x).sum().backward()
    torch.compile(twin, fullgraph=True)(x).sum().backward()
    assert_close([p.grad for p in twin.parameters()], [p.grad for p in model.parameters()])


def test_equal_kernels_on_three_devices_in_one_graph(x):
    def fn(t):
        return tanh_plus_one(tanh_plus_one(tanh_plus_one(t).cpu()).to("npu:1"))

    assert_close(torch.compile(fn, fullgraph=True)(x), fn(x))


def test_subgraphs(x):
    compiled = torch.compile(lambda t: torch.cond(t.sum() > 0, tanh_plus_one, torch.cos, (t,)), fullgraph=True)
    assert_close([compiled(x.abs()), compiled(-x.abs())], [tanh_plus_one(x.abs()), x.cos()])


def test_random_kernels_follow_the_card_s_seed(x):
    dropout = torch.compile(lambda t: F.dropout(t, 0.5))
    torch.npu.manual_seed(0)
    first = dropout(x)
    torch.npu.manual_seed(0)
    assert torch.equal(first, dropout(x)) and not torch.equal(first, dropout(x))


def test_a_kernel_refuses_a_constant_that_the_cache_loaded_onto_the_cpu(x, monkeypatch):
    def fn(t):
        return t.index_select(0, torch.tensor(list(range(15))).to(t.device))

    assert_close(torch.compile(fn)(x), x[:15])
    torch._dynamo.reset()
    load = torch.load  # some torch_npu releases ignore map_location for the format that pickle uses
    monkeypatch.setattr(torch, "load", lambda file, **options: load(file, **options | {"map_location": "cpu"}))
    with pytest.raises(RuntimeError, match="was given a tensor on device cpu"):
        torch.compile(fn)(x)


def test_a_fault_spoils_one_side_only(x):
    good = tanh_plus_one(x)
    with planted("wrong-eager"):
        assert (tanh_plus_one(x) != good).all()
        assert_close(torch.compile(tanh_plus_one)(x), good)
    with planted("wrong-compiled"):
        assert ((torch.compile(tanh_plus_one)(x) - good).abs() > 0.5).all()
        assert_close(tanh_plus_one(x), good)
        assert_close(torch.compile(tanh_plus_one)(x.cpu()), good.cpu())
    torch._dynamo.reset()
    assert_close(torch.compile(tanh_plus_one)(x), good)


def test_wrong_compiled_spoils_every_dtype_and_size():
    def fn(tensors):
        return [t * t for t in tensors]

    dtypes = (torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.int64, torch.bool)
    tensors = [torch.full((size,), 3, device="npu").to(dtype) for dtype in dtypes for size in (1, 67)]
    with planted("wrong-compiled:mul"):
        assert all((bad != good).all() for bad, good in zip(torch.compile(fn)(tensors), fn(tensors), strict=True))


def test_a_kernel_fault_fires_from_a_warm_cache_and_only_when_its_kernel_runs(x):
    torch.compile(tanh_plus_one)(x)
    torch._dynamo.reset()
    counters.clear()
    with planted("wrong-compiled"):
        torch.compile(tanh_plus_one)(x)
    assert (counters["inductor"]["fxgraph_cache_hit"], counters["inductor"]["fxgraph_cache_miss"]) == (1, 0)
    with pytest.raises(SimulatorError, match="never fired"), planted("wrong-compiled:tan"):
        assert_close(torch.compile(tanh_plus_one)(x), tanh_plus_one(x))


def test_compile_error_is_not_hidden_by_a_warm_cache(x):
    torch.compile(tanh_plus_one)(x)
    with planted("compile-error"):
        with pytest.raises(RuntimeError, match="kernel compiler failed"):
            torch.compile(tanh_plus_one)(x)
        assert_close(torch.compile(torch.t)(x.cpu()), x.cpu())
    assert_close(torch.compile(tanh_plus_one)(x), tanh_plus_one(x))


def test_no_kernels_cold_and_warm_and_then_clean(x):
    for _ in range(2):
        counters.clear()
        with planted("no-kernels"):
            out, (code,) = run_and_get_code(torch.compile(tanh_plus_one), x)
        assert torch.equal(out, tanh_plus_one(x)) and not KERNEL_CALL.search(code)
    assert counters["inductor"]["fxgraph_cache_hit"] == 1
    assert KERNEL_CALL.search(run_and_get_code(torch.compile(tanh_plus_one), x)[1][0])


def test_no_kernels_with_reductions_casts_mutation_and_gradients():
    def fn(t, counter):
        counter.add_(1)
        return F.gelu(t.t() * 2).half().softmax(0).sum(1) + torch.ones(5, device=t.device)

    def step(fn):
        counter = torch.zeros(2, device="npu")
        out = fn(t, counter)
        return out, torch.autograd.grad(out[0], t), counter

    t = torch.randn(3, 5, device="npu", requires_grad=True)
    with planted("no-kernels"):
        results, sources = run_and_get_code(step, torch.compile(fn))
    assert len(sources) == 2 and not KERNEL_CALL.search("".join(sources))
    assert_close(results, step(fn), atol=2e-3, rtol=2e-3)


def test_a_poisoned_card_drops_generated_kernels(x):
    compiled, good = torch.compile(tanh_plus_one), tanh_plus_one(x).cpu()
    compiled(x)
    with planted("dead-card:0"):
        with pytest.raises(RuntimeError, match="The process exits for this inner error"):
            compiled(x)
        assert (compiled(x).cpu() != good).all()


@pytest.mark.parametrize("fault", ["wrong-eager", "dead-card:0"])
def test_constants_folded_under_a_fault_do_not_reach_a_clean_run(fault, x):
    def fn(t):
        return torch.full((4,), 0.5, device=t.device).tanh().view(2, 2) @ t

    t = x[:4].view(2, 2)
    with torch.compiler.config.patch(cache_key_tag=str(uuid.uuid4())):  # the graph caches miss; kernels stay built
        with planted(fault):
            with contextlib.suppress(RuntimeError):  # the dead card's one error
                t.tanh()
            torch.compile(fn)(t)
        torch._dynamo.reset()
        assert_close(torch.compile(fn)(t), fn(t))
