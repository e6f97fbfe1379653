"""The compile, graphs, startup, modules and fused suites on the real wheel: as released, and with defects put in.

With `allfallback`, ascendc needs no toolchain. Its set-up, wrapper code, cache and graph trees then run as they do on
a card, around eager kernels. A process takes seconds to start, so each run holds a selection from several suites.
"""

import pytest
from stand_in import Mutation, StandIn

from lab import Finished
from npu_reports.outcomes import Outcome

STARTUP = {
    "deferred load": "test_backend_is_loaded_by_the_first_call[triton]",
    "pool guard": "test_compile_workers_leave_the_npu_alone[ascendc]",
    "shape handling": "test_backend_is_selected_before_shape_handling",
    "environment": "test_environment_is_restored[error_in_loading]",
}
CACHE_HIT = "test_hit_in_the_same_process[created_on_device-ascendc]"
MODULES = ("Linear", "Conv2d", "BatchNorm2d.train", "LayerNorm", "Embedding")
RELEASED = [
    *("compile", "compile_cache", "compile_switches", "graphs", "graphs_attention", "fused", "modules_training"),
    *(f"modules::test_eager_gradients[{module}-float16]" for module in MODULES),
    *(f"startup::{test}" for test in STARTUP.values()),
    "startup::test_import_does_not_initialise_the_device",
    "startup::test_import_does_not_load_the_compiler",
]
LEFT_OUT = (
    "in_a_new_process or (test_gelu_keeps and not as_set) or test_pattern_gradients",  # for their cost
    "GRU or LSTM",  # torch_npu's fused layers, which the stand-in does not serve
    "after_an_asynchronous_replay",  # which this wheel does not promise
    "test_compiled and npu_fusion_attention-",  # documented not to support graph mode, so these skip
    "mx_quant",  # for A5 alone: test_fused_contract.py has it
)

_SHAPE_HANDLING = "_patch_shape_handling._is_patched = True"
_SWIGLU_META = "def npu_swiglu_meta(x, dim=-1):"
DEFECTS = [
    Mutation("utils/_dynamo.py", 'if backend == "dvm":', 'if backend == "dvm" or backend == "default":'),
    Mutation("utils/_dynamo.py", _SHAPE_HANDLING, f"import torch_npu._inductor; {_SHAPE_HANDLING}"),
    Mutation("utils/_dynamo.py", "self._restore_backend_env()\n            raise", "raise"),
    Mutation("_inductor/__init__.py", 'os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"', ""),
    Mutation(
        "utils/serialization.py", "opened_file, map_location, pickle_module, ", 'opened_file, "cpu", pickle_module, '
    ),
    Mutation("npu/_graph_tree.py", "self._copy_inputs_and_remove_from_src(self.reconstructed_inputs, new_inputs)", ""),
    Mutation("op_plugin/meta/_meta_registrations.py", _SWIGLU_META, f"{_SWIGLU_META}\n    return x.clone()"),
]
# The wheel's kernels are not Python, so these go into what stands in for them.
FAULTY_KERNELS = """
import pytest

@pytest.fixture(autouse=True)
def faulty_kernels(npu_device, monkeypatch):
    from npu_emulator.eager import fused

    rms_norm = fused.KERNELS["npu_rms_norm"]
    monkeypatch.setitem(fused.KERNELS, "npu_rms_norm", lambda input, gamma, epsilon: rms_norm(input, gamma, 1e-6))
    monkeypatch.setitem(fused.KERNELS, "npu_fast_gelu_backward", lambda grad, input: grad * (1.702 * input).sigmoid())
"""
CAUGHT = {
    f"startup::{STARTUP['deferred load']}": ("fail", "creating the wrapper loaded the backend"),
    f"startup::{STARTUP['pool guard']}": ("fail", "{'forked after initialisation': True}"),
    f"startup::{STARTUP['shape handling']}": ("fail", "assert None == 'ascendc'"),
    f"startup::{STARTUP['environment']}": ("fail", "['ascendc', '1'] == ['default', '1']"),
    f"compile_cache::{CACHE_HIT}": ("fail", "index is on cpu"),
    "graphs::test_new_inputs_give_new_results[ascendc]": ("wrong-compiled", "call 3"),
    "graphs_attention::test_changing_lengths[ascendc]": ("wrong-compiled", "call 9"),
    "fused::test_meta_kernel[npu_swiglu-last_axis-float16]": ("fail", "[3, 5, 134]"),
    "fused::test_eager[npu_rms_norm-epsilon-float16]": ("wrong-eager", "output[0]"),
    "fused::test_eager_gradients[npu_fast_gelu-matrix-float16]": ("wrong-eager", "gradient"),
    # Their neighbours are not blamed.
    "fused::test_eager[npu_rms_norm-last_axis-float16]": ("pass", ""),
    "fused::test_eager[npu_fast_gelu-matrix-float16]": ("pass", ""),
    "graphs::test_replay": ("pass", ""),
}


def run_suites(stand_in, folder, tests, *options, backend="ascendc"):
    (folder / "pytest.ini").touch()
    run = stand_in.run(
        *("-m", "pytest", "-n0", "--npu-target=ascend", f"--npu-backend={backend}"),
        *("--npu-level=standard", "--npu-dtype=float16", *options),
        *("--pyargs", *(f"npu_suites.test_{test}" for test in tests)),
        cwd=folder,
        timeout=1800,
        PYTEST_ADDOPTS=None,
        TORCHINDUCTOR_ASCENDC_DEBUG="allfallback",
        TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"),
    )
    print(run.stdout, run.stderr)
    return Finished(run.returncode, run.stdout + run.stderr, folder / "npu-report")


def with_outcome(run, outcome):
    return {name for name, result in run.results.items() if result.outcome is outcome}


@pytest.fixture(scope="module")
def released(stand_in, tmp_path_factory):
    selection = " and ".join(f"not ({tests})" for tests in LEFT_OUT)
    return run_suites(stand_in, tmp_path_factory.mktemp("released"), RELEASED, "-k", selection)


@pytest.mark.parametrize("suite", ["compile", "graphs", "startup", "modules", "fused"])
def test_the_released_wheel_passes_and_skips_nothing(released, suite):
    results = [result for result in released.run.results.values() if result.suite == suite]
    assert results
    accepted = (Outcome.PASS, Outcome.EXPECTED, Outcome.UNEXPECTED_PASS)
    assert [(each.id, each.message) for each in results if each.outcome not in accepted] == []


def test_the_known_defects_of_ascendcs_lowerings_go_away_with_those_lowerings(released):
    assert with_outcome(released, Outcome.UNEXPECTED_PASS) == {
        "test_inputs_that_share_storage[same-ascendc]",
        "test_inputs_that_share_storage[overlapping-ascendc]",
        "test_sizes_as_values[ascendc]",
        "test_a_dynamic_integer_compiles_once[ascendc]",
        "test_changing_scalar[int-ascendc]",
        "test_a_changing_scalar_is_not_captured[ascendc]",
    }


def test_its_known_defects_are_still_there(released):
    assert with_outcome(released, Outcome.EXPECTED) == {
        "test_graph_key_is_reused[ascendc]",
        "test_compiled_gradients[npu_geglu-tanh-float16-ascendc]",
    }


def test_a_run_with_no_generated_kernel_is_not_green(released):
    assert "no generated kernel of ascendc was recognised" in released.results["test_preflight[ascendc]"].message
    assert released.status == 1


def test_npugraphs_replays_but_for_its_known_defects(stand_in, tmp_path):
    run = run_suites(stand_in, tmp_path, ["graphs"], backend="npugraphs")
    assert run.status == 0
    assert run.results.keys() - with_outcome(run, Outcome.PASS) == {
        "test_a_changing_scalar_is_not_captured[npugraphs]",
        "test_each_shape_keeps_its_graph[npugraphs]",
    }


@pytest.fixture(scope="module")
def defective(stand_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("defective")
    (folder / "faulty_kernels.py").write_text(FAULTY_KERNELS)
    return run_suites(StandIn.create(mutations=DEFECTS), folder, CAUGHT, "-p", "faulty_kernels")


@pytest.mark.parametrize("test", CAUGHT)
def test_a_defect_that_is_put_in_fails_its_test(defective, test):
    result, (outcome, says) = defective.results[test.partition("::")[2]], CAUGHT[test]
    assert result.outcome.value == outcome, result.message
    assert says in f"{result.message}\n{result.details}"
