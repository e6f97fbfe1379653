"""Each family makes the inputs that it promises. tests/suites shows that they catch the faults of their kind."""

import pytest
import torch
from sympy import primefactors

from npu_conformance.cases import Case, named_tensors
from npu_conformance.operators import Inputs, all_operators, traits
from npu_conformance.operators.families import common, layouts, sweeps
from npu_conformance.operators.families.common import cpu_outputs


def inputs(name, dtype=torch.float32, **options):
    return Inputs(next(each for each in all_operators() if each.name == name), dtype, **options)


def geometry(case):
    return [(t.dtype, t.shape, t.stride(), t.storage_offset()) for t in named_tensors(case.args, case.kwargs).values()]


@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_a_layout_keeps_the_values_and_moves_them(layout):
    tensor = torch.randn(2, 3, 4)
    moved = layouts.LAYOUTS[layout](tensor)
    assert torch.equal(moved, tensor)
    assert (moved.stride(), moved.storage_offset()) != (tensor.stride(), 0)


def test_the_inner_axis_of_a_product_grows_in_both_operands():
    shapes = {(case.args[0].shape, case.args[1].shape) for case in inputs("mm").sizes()}
    assert any(left[1] == right[0] == 4099 for left, right in shapes)
    assert any(left[1] == 0 for left, _ in shapes)


def test_an_argument_that_repeats_a_length_follows_it():
    cases = inputs("nn.functional.layer_norm").sizes()
    assert any(case.args[1][-1] > 1000 for case in cases)


@pytest.mark.parametrize("name", ["fft.fft", "fft.irfft", "fft.hfftn"])
def test_a_long_fourier_transform_has_no_large_prime_factor(name):
    cases = inputs(name).sizes()
    lengths = {size for case in cases for each in (case.args[0], *cpu_outputs(case)) for size in each.shape}
    assert max(max(primefactors(size)) for size in lengths if size > 2**16) <= 23


def test_narrow_copy_is_written_to_a_dense_out_alone():
    outs = [case.kwargs["out"] for case in inputs("narrow_copy").forms() if "out" in case.kwargs]
    assert {out.is_contiguous() for out in outs} == {True}


def test_indices_reach_the_far_end_of_a_long_axis():
    assert max(int(case.args[2].max()) for case in inputs("index_select").sizes() if case.args[2].numel()) > 1024


def test_no_element_is_written_twice_where_either_write_may_win():
    for case in inputs("index_copy").sizes():
        assert case.args[2].unique().numel() == case.args[2].numel()


@pytest.mark.parametrize("name", ["outer", "diag_embed", "unbind", "addmm"])
def test_an_operator_whose_result_grows_quickly_stays_small(name):
    results = [cpu_outputs(case) for case in inputs(name).sizes()]
    assert max(sum(output.numel() for output in outputs) for outputs in results) < 400_000
    assert max(map(len, results)) < 200


def test_what_overflows_or_leaves_the_domain_is_kept_apart():
    for name in ("exp", "log"):
        assert all(cpu_outputs(case)[0].isfinite().all() for case in inputs(name).values())
        assert len(inputs(name).nonfinite()) > 1
    assert max(float(case.args[0].max()) for case in inputs("exp").values()) > 88


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_sweeps_cover_a_float_type_from_end_to_end(dtype):
    sizes = torch.cat([left for left, _ in sweeps.ordinary(dtype).values()]).abs().double()
    assert sizes[sizes > 0].min() == torch.finfo(dtype).smallest_normal
    assert torch.finfo(dtype).max * 0.99 < sizes.max() <= torch.finfo(dtype).max


def test_undefined_integer_arithmetic_is_left_out():
    for case in inputs("floor_divide", torch.int32).values():
        assert case.args[1].ne(0).all() and case.args[0].ne(-(2**31)).all()
    assert all(case.args[0].abs().max() < 129 for case in inputs("char").values())


@pytest.mark.parametrize("name", ["tanh", "add", "sum", "sort"])
def test_further_values_fit_the_kernels_of_their_pack(name):
    columns = inputs(name).pack(5, families=True)
    assert max(map(len, columns)) > 6
    for case, *others in columns:
        assert all(geometry(other) == geometry(case) for other in others)


def test_a_form_that_a_reflected_operator_declines_is_no_case():
    assert all(case.function(*case.args, **case.kwargs) is not NotImplemented for case in inputs("__rsub__").forms())


def test_an_elementwise_function_meets_more_elements_than_16_bits_count():
    assert max(case.args[0].numel() for case in inputs("abs").sizes()) > 2**16


@pytest.mark.parametrize("name", ["add", "remainder", "pow"])
def test_forms(name):
    names = " | ".join(case.name for case in inputs(name).forms())
    for form in ("in place, sliced", "out= to be resized", "scalar 0.1", "second operand int32", "one tensor twice"):
        assert form in names


def test_every_elementwise_function_and_reduction_meets_a_transposed_input():
    """A family that comes out empty is a skip, which would hide a family that has stopped working."""
    for op in all_operators():
        if (op.arity or op.is_reduction) and op.rule.checked and "float32" in op.dtypes():
            assert any("transposed" in case.name for case in Inputs(op, torch.float32, 1).layouts()), op.name


def test_each_trait_pattern_names_an_operator():
    names = [*(each.name for each in all_operators()), "qr"]  # which torch 2.14 has dropped
    tables = [value for value in vars(traits).values() if isinstance(value, traits.Names)]
    assert len(tables) > 5
    for pattern in (pattern for table in tables for pattern in table.patterns):
        assert any(name in traits.Names(pattern) for name in names), pattern


@pytest.mark.parametrize("broken", ["place_arguments", "tensors_in"])
def test_an_error_of_the_harness_is_not_an_invalid_call(monkeypatch, broken):
    assert cpu_outputs(Case("invalid", torch.mm, (torch.ones(2), torch.ones(3)))) is None
    monkeypatch.setattr(common, broken, lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cpu_outputs(Case("valid", torch.neg, (torch.ones(2),)))
