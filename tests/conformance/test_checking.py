"""Which side is blamed, what counts as compiled, and how cases are packed."""

import dataclasses

import pytest
import torch

from npu_conformance.cases import Case
from npu_conformance.check.compare import Compare, compile_monitored
from npu_conformance.errors import CheckFailed, NotEmulated, OutsideLimits


def faithful(graph, inputs):
    return graph(*inputs)


def off_by_one(graph, inputs):
    return [output + 1 for output in graph(*inputs)]


def failure_of(call, *args):
    with pytest.raises(CheckFailed) as caught:
        call(*args)
    return caught.value


def cases_of(function, *sizes):
    return [Case(f"size {size}", function, (torch.randn(size),)) for size in sizes]


def test_compiled_side_is_named_with_all_three_values(backend_that):
    checker = backend_that(off_by_one)
    failure = failure_of(Compare(checker), lambda x: x * 2, torch.tensor([3.0]))
    assert failure.outcome == "wrong-compiled"
    assert "reference 6.0, CPU 6.0, eager 6.0, compiled 7.0" in str(failure)
    [figures] = checker.evidence.cases
    assert (figures.eager_error, figures.compiled_error, figures.difference, figures.kernels) == (0, 1, 1, 0)


@pytest.mark.parametrize(("spoil", "outcome"), [(faithful, "wrong-eager"), (off_by_one, "wrong-compiled")])
def test_compiled_code_is_blamed_only_for_errors_of_its_own(backend_that, spoil, outcome):
    compare = Compare(backend_that(spoil)).using(reference=torch.sin)
    assert failure_of(compare, torch.cos, torch.randn(4)).outcome == outcome


def test_compiled_strides_must_be_eager_modes(backend_that):
    checker = backend_that(lambda graph, inputs: [output.contiguous() for output in graph(*inputs)])
    assert "has strides (3, 1), and in eager mode (1, 4)" in str(
        failure_of(Compare(checker), torch.neg, torch.ones(3, 4).T)
    )


def test_eager_strides_are_a_check_of_their_own(checker):
    case = Case("t", lambda x: x.neg().contiguous(), (torch.ones(3, 4).T,), reference=torch.neg)
    checker.check([case])
    assert "and on the CPU (1, 4)" in str(failure_of(checker.check_strides, [case]))


@pytest.mark.parametrize(
    ("error", "outcome"), [(RuntimeError("boom"), "error-eager"), (NotImplementedError("no"), "unsupported")]
)
def test_an_exception_is_a_failure(checker, error, outcome):
    def raises(x):
        raise error

    failure = failure_of(Compare(checker).using(reference=torch.neg), raises, torch.ones(1))
    assert (failure.outcome, failure.__cause__) == (outcome, error)


def test_an_exception_in_compiled_code_is_not_suppressed(checker):
    def broken(graph, inputs):
        raise RuntimeError("no toolchain")

    torch._dynamo.register_backend(broken, name="broken_for_test")
    checker.backend = "broken_for_test"
    with torch._dynamo.config.patch(suppress_errors=True):
        failure = failure_of(Compare(checker), torch.neg, torch.ones(1))
    assert failure.outcome == "error-compiled"
    assert "no toolchain" in failure.summary


def test_nothing_compiled_is_no_pass(backend_that):
    checker = backend_that(faithful)
    assert (
        failure_of(Compare(checker), torch.compiler.disable(lambda x: x + 1), torch.ones(1)).outcome == "not-compiled"
    )
    with torch.compiler.set_stance("force_eager"):
        assert failure_of(Compare(checker), torch.neg, torch.ones(1)).outcome == "not-compiled"
        assert failure_of(compile_monitored(checker, lambda x: -x), torch.ones(1)).outcome == "not-compiled"
        assert failure_of(compile_monitored(checker, torch.nn.Tanh()), torch.ones(1)).outcome == "not-compiled"
    assert compile_monitored(checker, torch.nn.Tanh())(torch.zeros(1)) == 0


def test_the_recompile_limit_is_no_pass(backend_that):
    compare = Compare(backend_that(faithful))
    with torch._dynamo.config.patch(recompile_limit=1):
        compare(torch.neg, torch.ones(2))
        compare(torch.abs, torch.ones(2))  # another function has its own count
        assert failure_of(compare, torch.neg, torch.ones(2).half()).outcome == "not-compiled"


def test_the_same_function_or_module_is_compiled_once(backend_that):
    compare, module = Compare(backend_that(faithful)), torch.nn.Linear(3, 3)
    for subject in (torch.neg, module, module.forward) * 2:
        compare(subject, torch.randn(2, 3))
    assert backend_that.compiles == 3


def test_a_module_is_left_as_it_was_and_its_state_is_compared(checker):
    module = torch.nn.BatchNorm1d(3)
    Compare(checker)(module, torch.randn(8, 3))
    assert module.running_mean.tolist() == [0, 0, 0]
    assert module.weight.grad is None

    def forgets_statistics(module, x):
        return torch.nn.functional.batch_norm(x, None, None, module.weight, module.bias, True)

    compare = Compare(checker).using(reference=lambda module, x: module(x))
    assert "BatchNorm1d.running_mean after the call" in str(
        failure_of(compare, forgets_statistics, module, torch.randn(8, 3))
    )


def test_every_run_gets_the_strides_offsets_and_sharing_of_the_inputs(checker):
    base = torch.arange(24.0)
    seen = []

    def look(a, b, again):
        shared = a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
        seen.append((a.stride(), a.storage_offset(), b.stride(), shared, again is a))
        return a.add_(1).sum() + b.sum()

    a = base[2:14].view(3, 4).T
    Compare(checker)(look, a, base[:4].expand(2, 4), again=a)
    assert seen == [((1, 4), 2, (0, 1), True, True)] * 3
    assert base.tolist() == list(range(24))


def test_captured_tensors_and_casts_are_widened_too(checker):
    weight = torch.randn(4, 4)
    Compare(checker)(lambda x: x.float() @ weight + torch.ones(4, dtype=torch.float32), torch.randn(2, 4).half())
    assert checker.evidence.notes == []
    assert checker.evidence.cases[0].eager_error > 0


def test_an_input_with_a_history_may_be_written_in_place(checker):
    x = torch.randn(4, requires_grad=True) * 1
    compare = Compare(checker).using(reference=lambda x: x.mul_(2))
    compare(lambda x: x.add_(x), x)
    assert "gradient of args[0]" in str(failure_of(compare, lambda x: x.add_(x.detach()), x))


def test_dataclasses_are_looked_into_and_other_objects_refused(checker):
    @dataclasses.dataclass
    class Pair:
        first: torch.Tensor

    compare = Compare(checker).using(reference=lambda pair: Pair(pair.first + 1))
    assert "output.first" in str(failure_of(compare, lambda pair: Pair(pair.first + 2), Pair(torch.ones(1))))
    assert "cannot be compared" in str(failure_of(Compare(checker), lambda x: object(), torch.ones(1)))


def test_random_numbers_are_refused_rather_than_ignored(checker):
    assert "draws random numbers" in str(failure_of(Compare(checker), torch.nn.Dropout(), torch.ones(9)))


def test_cases_and_their_further_values_share_one_compile(backend_that):
    checker = backend_that(faithful)
    checker.check(cases_of(torch.sin, 1, 2, 3), cases_of(torch.sin, 1, 2, 3))
    assert (backend_that.compiles, len(checker.evidence.cases)) == (1, 6)


def test_a_suspect_is_named_by_running_it_alone(backend_that):
    checker = backend_that(lambda graph, inputs: [output + (len(output) == 2) for output in graph(*inputs)])
    failure = failure_of(checker.check, cases_of(torch.sin, 1, 2, 3))
    assert failure.summary.startswith("size 2: compiled")
    assert "also wrong when compiled alone" in str(failure)


def test_a_case_that_is_wrong_only_in_its_pack_is_still_wrong(backend_that):
    checker = backend_that(lambda graph, inputs: [output + (len(inputs) > 1) for output in graph(*inputs)])
    failure = failure_of(checker.check, cases_of(torch.sin, 1, 2))
    assert failure.outcome == "wrong-compiled"
    assert "only in its pack" in str(failure)


def test_a_case_that_raises_leaves_no_other_unchecked(backend_that):
    def raises_on_2_and_spoils_4(graph, inputs):
        assert all(len(each) != 2 for each in inputs)
        return [output + (len(output) == 4) for output in graph(*inputs)]

    failure = failure_of(backend_that(raises_on_2_and_spoils_4).check, cases_of(torch.sin, 1, 2, 3, 4))
    assert failure.summary.startswith("size 4: compiled")
    assert "also error-compiled: size 2" in str(failure)


def test_only_a_declared_limit_skips(checker, monkeypatch):
    monkeypatch.setattr(checker.target, "tensor_limit", lambda tensor: "too long" if tensor.numel() > 2 else None)
    checker.check(cases_of(torch.sin, 2, 3))
    assert checker.evidence.notes == ["1 cases left out: too long"]
    with pytest.raises(OutsideLimits, match="too long"):
        checker.check(cases_of(torch.sin, 3))
    assert "no case" in str(failure_of(checker.check, []))


def test_the_error_of_a_pack_is_not_given_as_the_cause_of_a_case(backend_that):
    def raises_its_sizes(graph, inputs):
        raise ValueError(f"sizes {[len(each) for each in inputs]}")

    failure = failure_of(backend_that(raises_its_sizes).check, cases_of(torch.sin, 1, 2))
    assert failure.summary == "size 1: compiled code raised ValueError: sizes [1]"


def test_an_error_in_compare_instead_is_not_the_devices(checker):
    def failure_with(function):
        pointed_at = lambda indices, x: x.gather(0, indices)  # noqa: E731
        case = Case("case", function, (torch.randn(3),), reference=torch.argsort, compare_instead=pointed_at)
        return failure_of(checker.check, [case])

    wrong_dtype = failure_with(lambda x: x.argsort().to(torch.int8))
    assert (wrong_dtype.outcome, wrong_dtype.summary) == (
        "wrong-eager",
        "case: eager output has dtype torch.int8, not torch.int64",
    )
    unexplained = failure_with(lambda x: x.argsort() + 7)
    assert unexplained.outcome == "fail"
    assert "compare_instead raised RuntimeError" in unexplained.summary


def test_the_error_of_a_pack_is_kept_when_a_half_is_not_emulated(backend_that):
    def raises_for_packs(graph, inputs):
        if len(inputs) > 1:
            raise ValueError("too many inputs")
        if len(inputs[0]) == 1:
            raise NotEmulated("a gap")
        return graph(*inputs)

    failure = failure_of(backend_that(raises_for_packs).check, cases_of(torch.sin, 1, 2))
    assert failure.outcome == "error-compiled"
    assert "too many inputs" in failure.summary


def branching(x):
    return torch.cond(x.sum() > 0, torch.tanh, lambda each: each * 3, (x,))


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_a_function_that_turns_dynamo_on_in_eager_mode_has_a_reference(backend_that):
    from torch.nn.attention.flex_attention import flex_attention

    def attention(x):
        return flex_attention(x, x, x, score_mod=lambda score, batch, head, row, column: score + (row - column))

    x = torch.randn(1, 2, 8, 16)
    Compare(backend_that(faithful)).using(reference=attention)(attention, x)
    assert failure_of(Compare(backend_that(off_by_one)), attention, x).outcome == "wrong-compiled"


def test_control_flow_has_a_reference(backend_that):
    for sign in (1, -1, 1):
        Compare(backend_that(faithful))(branching, sign * torch.rand(5))
    assert failure_of(Compare(backend_that(off_by_one)), branching, torch.rand(5)).outcome == "wrong-compiled"
