"""Each input family catches the faults of its kind."""

from fault_per_test import Catch, fault_tests

ATTENTION = "nn.functional.scaled_dot_product_attention"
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
        ("zero-option", "eager_options[nn.functional.softplus-float32]", "wrong-eager", "=0"),
        ("high-rank", "eager_ranks[sigmoid-float32]", "wrong-eager", "leading axes"),
        ("empty-keepdim", "eager_degenerate[prod-float32]", "wrong-eager", "eager output"),
        ("host-operand", "eager_operands[maximum-float32]", "wrong-eager", "on the CPU"),
        ("cached-number", "eager_operands[mul-int32]", "wrong-eager", "then 1.0"),
        ("no-checks:mm", "eager_refusals[mm-float32]", "wrong-eager", "accepted a call"),
        ("error-type", "eager_error_types[cumsum-float32]", "error-eager", "not IndexError"),
        ("error-type", "eager_refusals[cumsum-float32]", "pass", ""),
        ("high-rank:tanh_backward", "eager_gradient_options[tanh-float32]", "wrong-eager", "gradient"),
        ("some-gradients", "eager_gradient_subsets[nn.functional.layer_norm-float32]", "wrong-eager", "] only"),
        ("contiguous-output", "eager_permuted_strides[exp-float32]", "wrong-eager", "strides"),
        ("unrepeatable", "eager_deterministic[cumsum-float32]", "wrong-eager", "differs between two runs"),
        ("tile-edge-compiled", "compiled[cos-float32-inductor]", "wrong-compiled", "compiled output"),
        ("saturate-compiled", "compiled_nonfinite[log-float32-inductor]", "wrong-compiled", "NaN or infinity"),
    ]
]
CATCHES += [
    Catch(fault, f"ops_{test}", outcome, says)
    for fault, test, outcome, says in [
        ("random-long-row", "random::test_eager[exponential-unit-float32]", "wrong-eager", "such as nan"),
        ("random-repeats", "random::test_eager[uniform-unit-bfloat16]", "wrong-eager", "are repeated"),
        ("random-tail", "random::test_eager[log_normal-in_place-float32]", "wrong-eager", "such as 77"),
        ("random-scale", "random::test_eager[randn-new-float32]", "wrong-eager", "second moment"),
        ("random-zero-tile", "random::test_eager[bernoulli-tensor-float32]", "wrong-eager", "Kolmogorov"),
        ("dense-write:cauchy", "random::test_eager[cauchy-in_place-float32]", "wrong-eager", "storage around"),
        ("seed-ignored", "random::test_eager[rand-new-float32]", "wrong-eager", "the same seed"),
        ("wrong-element:randperm", "random::test_eager_randperm", "wrong-eager", "not a permutation"),
        (
            "wrong-element:native_dropout_backward",
            "random::test_eager_dropout_gradient[float32]",
            "wrong-eager",
            "mask",
        ),
        (
            "tile-edge-compiled:geometric",
            "random::test_compiled[geometric-in_place-float32-inductor]",
            "wrong-compiled",
            "impossible",
        ),
        ("long-list", "foreach::test_eager[_foreach_add-float32]", "wrong-eager", "67 tensors"),
        (
            "wrong-element:tanh_backward",
            "foreach::test_eager_gradients[_foreach_tanh-float32]",
            "wrong-eager",
            "gradient",
        ),
        ("wrong-element:_fused_adamw", "optimizers::test_optimizer[AdamW-fused-float32]", "wrong-eager", "args[0]"),
        (
            "wrong-element:_foreach_addcdiv",
            "optimizers::test_optimizer[Adam-foreach-bfloat16]",
            "wrong-eager",
            "args[0]",
        ),
        ("wrong-eager:_foreach_norm", "optimizers::test_clip_grad_norm[foreach-float32]", "wrong-eager", "max_norm"),
        ("wrong-element:clamp", "optimizers::test_clip_grad_value[single-float32]", "wrong-eager", "clip_value"),
        ("missed-overflow", "optimizers::test_grad_scaler[torch.amp-foreach]", "wrong-eager", "7 steps"),
        ("repeated-index", "model_inputs::test_eager[index_add-repeated-float32]", "wrong-eager", "repeated rows"),
        ("masked-row", f"model_inputs::test_eager[{ATTENTION}-fully_masked_rows-float32]", "wrong-eager", "NaN"),
    ]
]

run, test_fault_is_caught = fault_tests(CATCHES)


MISREAD_FORMAT = """
import contextlib, pytest
from npu_conformance import formats

@pytest.fixture(autouse=True)
def a_device_that_misreads_nz(monkeypatch):
    monkeypatch.setattr(formats, "limit", lambda: None)
    monkeypatch.setattr(formats, "allowed", contextlib.nullcontext)
    monkeypatch.setattr(formats, "format_of", lambda x: "FRACTAL_NZ")
    monkeypatch.setattr(formats, "cast", lambda x, name: x.flip(-1) if name == "FRACTAL_NZ" else x)
"""


def test_a_misread_private_format_is_caught(lab):
    """The simulator has no such format, so the cast itself is made wrong."""
    lab.write(MISREAD_FORMAT, "misread.py")
    name = "test_eager_private_formats[mm-float32]"
    options = "-p", "misread", "-n0", "--npu-target=sim", "--npu-level=standard"
    result = lab.pytest(*options, "--pyargs", f"npu_suites.test_ops::{name}").results[name]
    assert (result.outcome, "in FRACTAL_NZ" in result.message) == ("wrong-eager", True)
