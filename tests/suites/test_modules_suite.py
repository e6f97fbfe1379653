"""The modules suite fails under planted faults, in outputs, gradients, buffers and an optimizer's step."""

from fault_per_test import Catch, fault_tests

CATCHES = [
    Catch(fault, test, "wrong-eager", says)
    for fault, test, says in (
        ("wrong-element:convolution", "modules::test_eager[Conv2d-bfloat16]", "output"),
        ("clobber-input:addmm", "modules::test_eager[Linear-float32]", "Linear.bias after the call"),
        ("wrong-element:native_layer_norm_backward", "modules::test_eager_gradients[LayerNorm-float32]", "gradient"),
        ("wrong-element:addcdiv", "modules_training::test_training[convolutional-adamw]", "after the call"),
        ("wrong-gradient:silu_backward", "modules_training::test_training[transformer-sgd]", "gradients"),
        ("lent-weights", "modules_training::test_lent_weights_are_given_back[LSTM-float32]", "after"),
        ("lent-weights", "modules_training::test_lent_weights_are_given_back[RNN-float16]", "after"),
    )
]

run, test_fault_is_caught = fault_tests(CATCHES, "--npu-backend=none")
