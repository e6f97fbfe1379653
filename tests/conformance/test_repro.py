"""A repro script fails while its defect is there, passes once it is mended, and needs nothing of ours."""

import dataclasses
import runpy

import pytest
import torch

from npu_conformance.cases import Case
from npu_conformance.check.compare import Compare
from npu_conformance.errors import CheckFailed
from npu_conformance.operators import all_operators
from npu_conformance.programs import Fuzzer, fixed_programs
from npu_conformance.repro import CannotReproduce, write_repro
from pytest_npu.settings import PRECISIONS

SPOILERS = {
    "value": lambda inputs, outputs: [outputs[0] + 1, *outputs[1:]],
    "dtype": lambda inputs, outputs: [outputs[0].double(), *outputs[1:]],
    "alias": lambda inputs, outputs: [inputs[0], *outputs[1:]],
    "strides": lambda inputs, outputs: [outputs[0].contiguous(), *outputs[1:]],
    "input": lambda inputs, outputs: (inputs[0].add_(1), outputs)[1],
    "gradient": lambda inputs, outputs: [2 * outputs[0] - outputs[0].detach(), *outputs[1:]],
    "error": lambda inputs, outputs: 1 / 0,
}


@pytest.fixture
def statuses(backend_that, tmp_path):
    """Plants a defect in a backend, and gives the script's exit status with the defect and without."""

    def both(defect, check):
        planted = [defect]
        checker = backend_that(
            lambda graph, inputs: SPOILERS[defect](inputs, graph(*inputs)) if planted else graph(*inputs)
        )
        with pytest.raises(CheckFailed) as caught:
            check(checker)
        script, data = write_repro('test["""\n\\]', caught.value.finding, checker.target, checker.device)
        assert "npu_" not in script
        (tmp_path / "repro.py").write_text(script)
        (tmp_path / "repro.pt").write_bytes(data)

        def status():
            torch._dynamo.reset()
            with pytest.raises((SystemExit, ZeroDivisionError)) as ended:
                runpy.run_path(str(tmp_path / "repro.py"))
            return getattr(ended.value, "code", 1)

        with_defect = status()
        planted.clear()
        return with_defect, status()

    return both


@pytest.mark.parametrize("defect", SPOILERS)
def test_each_kind_of_defect(statuses, defect):
    x = torch.randn(5, 4).T[1:3].requires_grad_(defect == "gradient")
    assert statuses(defect, lambda checker: Compare(checker)(lambda x: torch.clone(x), x)) == (1, 0)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_script_accepts_and_rejects_what_the_policy_does(backend_that, tmp_path, precision):
    x, errors = torch.randn(64, 64) + 5, [0.5]
    checker = backend_that(lambda graph, inputs: [graph(*inputs)[0] * (1 + errors[-1])])
    checker.precision = precision

    def failure():
        torch._dynamo.reset()
        try:
            Compare(checker)(lambda x: x @ x, x)
        except CheckFailed as failed:
            return failed.finding
        return None

    script, data = write_repro("id", failure(), checker.target, checker.device)
    (tmp_path / "repro.py").write_text(script)
    (tmp_path / "repro.pt").write_bytes(data)
    verdicts = []
    for error in (0, 1e-7, 3e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2):
        errors.append(error)
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(tmp_path / "repro.py"))
        verdicts.append(ended.value.code)
        assert ended.value.code == bool(failure()), error
    assert (verdicts[0], verdicts[-1]) == (0, 1)


@pytest.mark.parametrize("defect", ["value", "gradient", "error"])
def test_a_failure_that_only_its_pack_shows(statuses, monkeypatch, defect):
    spoil = SPOILERS[defect]
    monkeypatch.setitem(SPOILERS, defect, lambda inputs, outputs: spoil(inputs, outputs) if inputs[1:] else outputs)
    cases = [Case(str(size), torch.sin, (torch.randn(size, requires_grad=defect == "gradient"),)) for size in (2, 3)]
    assert statuses(defect, lambda checker: checker.check(cases)) == (1, 0)


def test_a_generated_program_that_is_wrong_only_in_its_pack(statuses, monkeypatch):
    pack = fixed_programs("mutation", 1, 2)
    most_inputs = max(len(program.cases("")[0].args) for program in pack)
    spoil = SPOILERS["value"]
    monkeypatch.setitem(SPOILERS, "value", lambda ins, outs: spoil(ins, outs) if len(ins) > most_inputs else outs)

    def fuzzer(checker):
        (fuzzer := Fuzzer(checker)).check(pack)
        assert "wrong in its pack" in fuzzer.defects[0].remark
        fuzzer.conclude()

    assert statuses("value", fuzzer) == (1, 0)


def test_an_error_in_the_backward_pass(statuses, monkeypatch):
    def raises_backward(inputs, outputs):
        outputs[0].register_hook(lambda gradient: 1 / 0)
        return outputs

    monkeypatch.setitem(SPOILERS, "backward", raises_backward)
    x = torch.randn(4, requires_grad=True)
    assert statuses("backward", lambda checker: Compare(checker)(lambda x: torch.sin(x), x)) == (1, 0)


def test_no_eager_script_stands_in_for_code_that_the_test_compiled_itself(backend_that):
    checker = backend_that(lambda graph, inputs: [graph(*inputs)[0] + 1])
    compiled = torch.compile(lambda x: x.sin(), backend=checker.backend)
    with pytest.raises(CheckFailed) as caught:
        checker.check_call(Case("sin", torch.sin, (torch.ones(2),)), compiled, None)
    with pytest.raises(CannotReproduce):
        write_repro("id", caught.value.finding, checker.target, checker.device)


def test_a_module_with_captured_tensors_is_written_out_as_torch_calls(statuses):
    bias = torch.randn(2, 1)

    class Block(torch.nn.Sequential):
        def forward(self, x, *, scale):
            y = super().forward(x).T
            y[0, ::2] = float("-inf")
            return {"out": (1 - y[..., None].exp().sum((2,))) * scale + bias}

    block = Block(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2), torch.nn.GELU("tanh"))
    assert statuses("gradient", lambda checker: Compare(checker)(block, torch.randn(4, 3), scale=0.5)) == (1, 0)


@pytest.mark.parametrize(("name", "defect"), [("topk", "value"), ("linalg.svd", "gradient"), ("cat", "value")])
def test_operators_of_the_database(statuses, name, defect):
    operator = next(each for each in all_operators() if each.name == name)
    case = max(operator.cases(torch.float32, 3, defect == "gradient"), key=lambda case: len(str(case.args)))
    assert statuses(defect, lambda checker: checker.check([case])) == (1, 0)


def test_large_inputs_are_refused_with_their_size(checker):
    case = Case("large", torch.neg, (torch.ones(1),), reference=torch.abs)
    with pytest.raises(CheckFailed) as caught:
        checker.check([case])
    finding = caught.value.finding
    finding.case = dataclasses.replace(case, args=(torch.empty(64 << 20, dtype=torch.uint8),))
    with pytest.raises(CannotReproduce, match=r"64\.0 MiB"):
        write_repro("id", finding, checker.target, checker.device)


def test_a_defect_that_needs_inference_mode(statuses, monkeypatch):
    def only_in_that_mode(inputs, outputs):
        return [outputs[0] + torch.is_inference_mode_enabled()]

    def check(checker, weight=torch.randn(4, requires_grad=True)):  # noqa: B008 - made outside the mode
        with torch.inference_mode():
            Compare(checker)(lambda x: torch.sin(x), weight)

    monkeypatch.setitem(SPOILERS, "mode", only_in_that_mode)
    assert statuses("mode", check) == (1, 0)


def test_a_storage_that_grows_is_compared_as_far_as_it_reached_before(statuses, monkeypatch):
    def overruns(inputs, outputs):
        inputs[0].as_strided((1,), (1,), 5).zero_()
        return outputs

    def reserves(view):
        view.untyped_storage().resize_(400)
        return view + 1

    monkeypatch.setitem(SPOILERS, "overrun", overruns)
    assert statuses("overrun", lambda checker: Compare(checker)(reserves, torch.ones(8)[:4])) == (1, 0)
