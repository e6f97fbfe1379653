"""The suites that aim at torch_npu's own code find defects that are put into a scratch copy of the wheel."""

import pytest
from stand_in import PINNED_VERSION, Mutation
from stand_in.mutations import mutated

from npu_emulator.setup.wheels import Torch, find_package

_PASSES = "_inductor/ascendc/passes/inductor_custom_passes.py"
_DYNAMO = "utils/_dynamo.py"
# A defect, the test that it fails, and that test's outcome and words.
CAUGHT = [
    (
        Mutation(_PASSES, "and slice_end <= input_shape[pad_dim]", "and slice_end <= input_shape[pad_dim] + 1"),
        "rewrites::test_programs[slice_of_pad-written-ascendc]",
        ("wrong-compiled", "[:, :7]"),
    ),
    (
        Mutation("npu/amp/grad_scaler.py", "if not torch.isinf(new_scale):", "if True:"),
        "api_amp::test_scaler[growth_stops_before_infinity]",
        ("wrong-eager", "inf"),
    ),
    (
        Mutation("npu/utils.py", "def synchronize(device=None):", "def synchronize(device=0):"),
        "api::test_signatures_agree_with_cuda",
        ("fail", "synchronize(device) has the default 0"),
    ),
    (
        Mutation("utils/_module.py", "    return self._apply(convert)", "    self._apply(convert)"),
        "patches::test_same_answer_as_stock_pytorch[eager.module_to]",
        ("fail", "after `import torch_npu`"),
    ),
    (
        Mutation("npu/graphs.py", "g.copy_(grad)", "pass"),
        "graphs_callables::test_form[module]",
        ("wrong-eager", "step 1"),
    ),
    (
        Mutation("npu/_graph_tree.py", "fn_cache[int_key] = fn", "pass"),
        "graphs_serving::test_reduce_overhead[one_layer-ascendc]",
        ("fail", "step 12"),
    ),
    (
        Mutation(_DYNAMO, "(self.current_stream.as_proxy(),)", "(self.get_stream().as_proxy(),)"),
        "compile_device::test_block_on_another_stream[waits_for_streams-ascendc]",
        ("fail", "== callers"),
    ),
    (
        Mutation(_DYNAMO, 'arg = "npu" if func is', 'arg = "cpu" if func is'),
        "compile_device::test_the_autocast_block_of_the_device[bfloat16-ascendc]",
        ("wrong-compiled", "dtype"),
    ),
    # Last, because shape handling patches Dynamo permanently.
    (
        Mutation(_DYNAMO, 'value = config.get("value", 0.0)', "value = 0.0"),
        "compile_shape_handling::test_each_form_of_rule[ascendc]",
        ("wrong-compiled", "compiled output"),
    ),
    (
        Mutation(_DYNAMO, "else src_fn(*arg, **kwargs)", "else unified_copy(src_fn(*arg, **kwargs))"),
        "compile_shape_handling::test_gradients[padded-ascendc]",
        ("wrong-compiled", "the gradient is wrong"),
    ),
]


@pytest.fixture(scope="module")
def defective(module_lab):
    wheel = mutated(find_package(PINNED_VERSION, Torch.installed()), [defect for defect, _, _ in CAUGHT])
    options = ("--npu-target=emulator", "--npu-backend=ascendc", "--npu-level=standard", f"--npu-wheel={wheel.parent}")
    return module_lab.pytest(*options, "-n0", "--pyargs", *(f"npu_suites.test_{test}" for _, test, _ in CAUGHT))


@pytest.mark.parametrize(("test", "expected"), [each[1:] for each in CAUGHT], ids=[each[1] for each in CAUGHT])
def test_a_defect_that_is_put_in_fails_its_test(defective, test, expected):
    result, (outcome, says) = defective.results[test.partition("::")[2]], expected
    assert result.outcome.value == outcome, result.message
    assert says in f"{result.message}\n{result.details}"
