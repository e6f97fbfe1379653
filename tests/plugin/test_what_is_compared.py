"""On the simulator, a function is wrong in all that it changes or returns, or healthy, as its parameter says."""

import subprocess
import sys

import pytest

KERNELS = """
    import torch

    def plain(x):
        return x.sigmoid() * x

    def make(name, fake=torch.empty_like, slope=1, error=0):
        @torch.library.custom_op(f"team::{name}", mutates_args=())
        def op(x: torch.Tensor) -> torch.Tensor:
            return plain(x) + error

        def backward(ctx, gradient):
            [x] = ctx.saved_tensors
            return slope * gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid()))

        op.register_fake(fake)
        op.register_autograd(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
        return op

    good, bad_backward, bad_forward = make("good"), make("bad_backward", slope=1.2), make("bad_forward", error=0.1)
    bad_dtype = make("bad_dtype", lambda x: torch.empty_like(x, dtype=torch.float16))
    bad_strides = make("bad_strides", lambda x: torch.empty_like(x.T.contiguous()).T)
"""
SOURCE = """
    import dataclasses, random
    import numpy as np, pytest, torch
    from torch import nn
    import kernels

    @pytest.fixture(params=["healthy", "faulty"])
    def kernel(request):
        return lambda x: x * 2 if x.is_cpu or request.param == "healthy" else x * 3

    def with_backward(kernel):
        class Doubled(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            backward = staticmethod(lambda ctx, gradient: kernel(gradient))
        return Doubled.apply

    class Cache:
        def __init__(self):
            self.keys, self.length = [], 0

    @dataclasses.dataclass
    class Batch:
        x: torch.Tensor
    torch.utils._pytree.register_dataclass(Batch)

    @pytest.mark.parametrize("name", ["buffer", "attribute", "new"])
    def test_state_assigned(npu_compare, kernel, name):
        class Averaging(nn.Module):
            def forward(self, x):
                setattr(self, name, kernel(x))
                return x + 1
        module = Averaging()
        module.register_buffer("buffer", torch.zeros(8))
        module.attribute = torch.zeros(8)
        npu_compare(module, torch.randn(8))

    def test_state_in_a_dict(npu_compare, kernel):
        def step(x, cache):
            cache["k"] = torch.cat([cache["k"], kernel(x)])
        npu_compare(step, torch.randn(8), {"k": torch.randn(8)})

    def test_state_in_an_object(npu_compare, kernel):
        npu_compare(lambda x, cache: cache.keys.append(kernel(x)), torch.randn(8), Cache())

    def test_state_in_a_closure(npu_compare, kernel):
        cache = Cache()
        npu_compare(lambda x: cache.keys.append(kernel(x)), torch.randn(8))

    def test_state_in_a_pytree(npu_compare, kernel):
        npu_compare(lambda batch: Batch(kernel(batch.x)), Batch(torch.randn(8)))

    def test_state_in_grad(npu_compare, kernel):
        doubled = with_backward(kernel)
        npu_compare(lambda x: doubled(x).sum().backward(), torch.randn(8, requires_grad=True))

    def test_state_of_a_captured_model(npu_compare, npu_device, kernel):
        model, doubled = nn.Linear(8, 8).to(npu_device), with_backward(kernel)
        npu_compare(lambda x: x @ doubled(model.weight), torch.randn(8))

    generator = torch.Generator()
    SOURCES = {
        "generator": lambda: torch.rand(1, generator=generator).item(), "numpy": np.random.rand, "random": random.random
    }

    @pytest.mark.parametrize("source", SOURCES)
    def test_random(npu_compare, source):
        draw = SOURCES[source]
        npu_compare(lambda x: x * draw() if x.is_cpu else x * 0, torch.randn(1000))

    def test_refused_iterator(npu_compare):
        npu_compare(sum, iter([torch.ones(2)]))

    def test_refused_output(npu_compare):
        npu_compare(lambda x: object(), torch.ones(2))

    def test_backward_is_outside_autocast(npu_compare, npu_device):
        class Watching(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            @staticmethod
            def backward(ctx, gradient):
                assert not torch.is_autocast_enabled(gradient.device.type)
                return gradient * 2
        with torch.autocast(npu_device.type, torch.bfloat16):
            npu_compare(lambda x, w: Watching.apply(x @ w), torch.randn(4, 8, requires_grad=True), torch.randn(8, 8))

    @pytest.mark.parametrize("name", ["good", "bad_backward", "bad_dtype", "bad_strides"])
    def test_custom(npu_compare, name):
        npu_compare(getattr(kernels, name), torch.randn(4, 8, requires_grad=True))

    def test_custom_with_reference(npu_compare):
        npu_compare.using(reference=kernels.plain)(lambda x: torch.ops.team.bad_forward(x), torch.randn(4, 8))
"""


@pytest.fixture(scope="module")
def done(module_lab):
    module_lab.write(KERNELS, "kernels.py")
    module_lab.write(SOURCE)
    return module_lab.pytest("--npu-target=sim", "--npu-backend=none", "--npu-max-reruns=0")


def named(done, start):
    return {name: result for name, result in done.results.items() if name.startswith(start)}


def test_all_state_is_compared(done):
    outcomes = {name: result.outcome.value for name, result in named(done, "test_state").items()}
    assert outcomes == {name: "pass" if "healthy" in name else "wrong-eager" for name in outcomes}
    assert len(outcomes) == 18


def test_randomness_from_any_source_is_refused(done):
    found = [
        (each.outcome.value, "draws random numbers" in each.message) for each in named(done, "test_random").values()
    ]
    assert found == [("fail", True)] * 3


def test_what_cannot_be_compared_is_refused_with_advice(done):
    for name, advice in {"iterator": "Pass a list", "output": "return its tensors instead"}.items():
        result = done.results[f"test_refused_{name}[none]"]
        assert (result.outcome.value, advice in result.message) == ("fail", True)


def test_gradients_are_taken_outside_autocast(done):
    assert done.outcomes["test_backward_is_outside_autocast[none]"] == "pass"


def test_a_custom_operator_is_not_its_own_reference_in_silence(done):
    assert done.outcomes["test_custom[good-none]"] == "pass"
    assert "team::good was its own reference" in done.results["test_custom[good-none]"].notes[0]
    assert "team::good was its own reference" in done.output
    for name, cause in {"backward": "backward formula", "dtype": "the dtype", "strides": "the strides"}.items():
        result = done.results[f"test_custom[bad_{name}-none]"]
        assert (result.outcome.value, cause in result.message) == ("fail", True)


def test_a_repro_script_imports_the_custom_operator(done, module_lab):
    script = done.report / done.results["test_custom_with_reference[none]"].attachments[0]

    def run():
        return subprocess.run([sys.executable, "-B", script], capture_output=True, text=True, cwd=done.report)

    wrong = run()
    assert (wrong.returncode, "outside the bound" in wrong.stdout) == (1, True), wrong.stderr
    module_lab.write(KERNELS.replace("error=0.1", "error=0"), "kernels.py")
    assert run().returncode == 0
