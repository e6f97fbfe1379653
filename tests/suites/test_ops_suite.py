"""Each input family catches the faults of its kind."""

import pytest
from fault_per_test import Catch, assert_caught, each, run_under_faults

CATCHES = [
    Catch(fault, f"ops::test_{test}", outcome, says)
    for fault, test, outcome, says in [
        ("ignore-offset", "eager_layouts[exp-float32]", "wrong-eager", ", sliced"),
        ("ignore-transpose", "eager_layouts[mm-float32]", "wrong-eager", "transposed"),
        ("ignore-expand", "eager_layouts[cumsum-float32]", "wrong-eager", "expanded"),
        ("tile-edge", "eager_sizes[cos-float32]", "wrong-eager", "of length"),
        ("narrow-accumulator", "eager_sizes[sum-float16]", "wrong-eager", "of length"),
        ("narrow-index", "eager_sizes[index_select-float32]", "wrong-eager", "of length"),
        ("refuse-empty", "eager_sizes[softmax-float32]", "error-eager", "of length 0"),
        ("off-when-small", "eager_values[tanh-float32]", "imprecise", "small"),
        ("last-tie", "eager_values[argmax-float32]", "wrong-eager", "elements differ"),
        ("start-from-zero", "eager_values[amax-float32]", "wrong-eager", "all negative"),
        ("integers-as-floats", "eager_values[sub-int64]", "wrong-eager", "integer limits"),
        ("write-past-end", "eager_forms[clamp-float32]", "wrong-eager", "the storage around"),
        ("add-to-out", "eager_forms[bmm-float32]", "wrong-eager", "out="),
        ("no-promotion", "eager_forms[maximum-float16]", "wrong-eager", "second operand"),
        ("saturate", "eager_nonfinite[exp-float32]", "wrong-eager", "NaN or infinity"),
        ("ignore-nan", "eager_nonfinite[amax-float32]", "wrong-eager", "NaN"),
        ("lose-zero-sign", "eager_tiny[neg-float32]", "wrong-eager", "signed zeros"),
        ("flush-subnormals", "eager_tiny[mul-float32]", "imprecise", "subnormal"),
        ("no-checks", "eager_errors[gather-float32]", "wrong-eager", "accepted a call"),
        ("tile-edge-compiled", "compiled[cos-float32-inductor]", "wrong-compiled", "compiled output"),
        ("saturate-compiled", "compiled_nonfinite[log-float32-inductor]", "wrong-compiled", "NaN or infinity"),
    ]
]


@pytest.fixture(scope="module")
def run(module_lab):
    return run_under_faults(module_lab, CATCHES)


@each(CATCHES)
def test_fault_is_caught(run, catch):
    assert_caught(run, catch)
