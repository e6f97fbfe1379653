"""The ascend target in a process that uses a card: memory, limits, errors and the choice of a backend."""

import ast
import os
import subprocess
from pathlib import Path

import pytest
import torch

from npu_conformance.errors import SetupError
from npu_conformance.targets.ascend import AscendTarget, limits

MIB = 2**20
TARGET = AscendTarget()


def raised(action):
    """What the target makes of the error that `action` raises, or None if it raises none."""
    try:
        action()
    except Exception as error:
        kinds = {"poisons": TARGET.poisons(error), "unsupported": TARGET.is_unsupported(error)}
        return {"type": type(error).__name__, "text": str(error), "is": [kind for kind in kinds if kinds[kind]]}
    return None


def four_ones():
    return torch.ones(4, device="npu").sum().item()


def card_sizes():
    TARGET.activate()
    return [TARGET.memory_info(device)[1] // MIB for device in TARGET.devices()]


def test_a_process_is_pinned_to_its_cards_in_any_order(on_wheel):
    pinning = TARGET.process_environment([3, 1], None)
    assert on_wheel(card_sizes, NPU_EMULATOR_CARDS="4", NPU_EMULATOR_MEMORY_MB="100,200,300,400", **pinning) == [
        200,
        400,
    ]


def memory_story():
    first, second = TARGET.devices()

    def now():
        return TARGET.memory_allocated(second), TARGET.memory_info(second)[0], TARGET.memory_info(first)[0]

    tensor = torch.empty(100 * MIB, dtype=torch.uint8, device=second)
    story = [now()]
    del tensor
    story.append(now())
    TARGET.empty_cache()
    story.append(now())
    fractions = [TARGET.memory_fraction(second)]
    torch.npu.set_per_process_memory_fraction(0.25, 1)
    return story, [*fractions, TARGET.memory_fraction(second), TARGET.memory_fraction(first)]


def test_memory_is_counted_per_card_and_the_cache_is_not_free(on_wheel):
    (held, cached, emptied), fractions = on_wheel(memory_story)
    assert held[0] == pytest.approx(100 * MIB, abs=1024)  # the allocator pads
    assert held[1] <= 924 * MIB
    assert held[2] == 1024 * MIB
    assert cached == (0, *held[1:])
    assert emptied == (0, 1024 * MIB, 1024 * MIB)
    assert fractions == [1.0, 0.25, 1.0]


def test_memory_can_be_asked_first_when_torch_is_installed_elsewhere(stand_in):
    script = "import test_device_contract as test; print(test.card_sizes())"
    torch_folder = str(Path(torch.__file__).parents[1])
    run = stand_in.run("-c", script, cwd=Path(__file__).parent, PYTHONPATH=torch_folder)
    assert run.stdout.strip() == "[1024, 1024]", run.stderr


def run_out_of_memory():
    return raised(lambda: torch.empty(2048 * MIB, dtype=torch.uint8, device="npu")), four_ones()


def test_running_out_of_memory_leaves_the_card_usable(on_wheel):
    error, total = on_wheel(run_out_of_memory, TASK_QUEUE_ENABLE="1")
    assert (error["type"], error["is"], total) == ("OutOfMemoryError", [], 4)


def fail_a_kernel(code):
    import stand_in_controls

    tensor = torch.ones(4, device="npu")
    stand_in_controls.fail_next_kernel(code)
    launch = raised(tensor.half)
    first, second = (raised(lambda: TARGET.synchronize(tensor.device)) for _ in range(2))
    return launch, first, second, four_ones()


@pytest.mark.parametrize("code", [507035, 161002], ids=["vector core exception", "bad argument"])
def test_any_failure_in_the_task_queue_poisons_it_and_is_reported_once(on_wheel, code):
    launch, first, second, total = on_wheel(fail_a_kernel, code, TASK_QUEUE_ENABLE="1")
    assert launch is None
    assert first["is"] == ["poisons"]
    assert second is None
    assert total != 4


@pytest.mark.parametrize(
    ("code", "kinds"), [(507015, ["poisons"]), (507035, ["poisons"]), (161002, []), (207000, ["unsupported"])]
)
def test_without_the_queue_the_code_decides(on_wheel, code, kinds):
    launch, *_ = on_wheel(fail_a_kernel, code, TASK_QUEUE_ENABLE="1", ASCEND_LAUNCH_BLOCKING="1")
    assert str(code) in launch["text"]
    assert launch["is"] == kinds


def choose_a_missing_card():
    return raised(lambda: torch.npu.set_device(7)), four_ones()


def test_a_card_that_does_not_exist_poisons_nothing(on_wheel):
    error, total = on_wheel(choose_a_missing_card)
    assert "107001" in error["text"]
    assert (error["is"], total) == ([], 4)


def refusals():
    x = torch.ones(2, 2, 2, 2).to("npu")
    return {
        "no kernel": raised(lambda: torch.ops.npu.npu_swiglu(x)),
        "memory format": raised(lambda: x.to(memory_format=torch.channels_last)),
        "fallback disabled": raised(lambda: torch.special.bessel_j0(x)),
        "bad shape": raised(lambda: x.view(5)),
    }


def test_the_wheels_refusals_are_unsupported(stand_in, tmp_path):
    no_kernels = tmp_path / "libopapi.so"
    subprocess.run(["gcc", "-shared", "-Wl,-soname,libopapi.so", "-xc", os.devnull, "-o", no_kernels], check=True)
    script = "import test_device_contract as test; print(repr(test.refusals()))"
    variables = {"LD_PRELOAD": str(no_kernels), "NPU_EMULATOR_HOST_KERNELS": "0", "TORCH_NPU_FALLBACK_CPU_DISABLE": "1"}
    run = stand_in.run("-c", script, cwd=Path(__file__).parent, **variables)
    assert run.returncode == 0, run.stderr
    errors = ast.literal_eval(run.stdout.splitlines()[-1])
    assert errors.pop("bad shape")["is"] == []
    assert [error for error in errors.values() if error["is"] != ["unsupported"]] == []


def fall_back():
    x = torch.ones(2, device="npu")
    x.double()  # prints another kind of notice
    torch.special.bessel_j0(x.sin())
    return Path("output").read_text()


def test_a_cpu_fallback_is_read_from_the_wheels_notice(on_wheel):
    assert TARGET.cpu_fallbacks(on_wheel(fall_back)) == ["aten::special_bessel_j0.out"]


def declared_limits():
    torch.set_default_dtype(torch.float64)  # a user's default must not mislead the probes
    dtypes = (torch.float64, torch.complex128, torch.bfloat16, torch.float16, torch.float32, torch.int64)
    found = {dtype: TARGET.dtype_limit(dtype) for dtype in dtypes}
    for value in (torch.channels_last, torch.channels_last_3d, torch.contiguous_format, torch.preserve_format, 1.0):
        found[value] = TARGET.argument_limit(value)
    found["float64 tensor"] = TARGET.tensor_limit(torch.ones(1).double())
    found["NHWC strides"] = TARGET.tensor_limit(torch.ones(2, 3, 4, 5).half().permute(0, 3, 1, 2))
    found.update({f"{rank} dimensions": TARGET.tensor_limit(torch.ones([1] * rank).half()) for rank in (8, 9)})
    found["nonfinite"] = TARGET.nonfinite_limit()
    return {str(key): limit for key, limit in found.items() if limit}


EVERY_CHIP = {
    **dict.fromkeys(["torch.float64", "torch.complex128", "float64 tensor"], limits.FLOAT64),
    **dict.fromkeys(["torch.channels_last", "torch.channels_last_3d"], limits.CHANNELS_LAST),
    "9 dimensions": limits.DIMENSIONS,
}
OLDER_CHIP = {"torch.bfloat16": limits.BFLOAT16, "nonfinite": limits.SATURATION}


@pytest.mark.parametrize(
    ("chip", "its_own"),
    [
        ("Ascend910B", OLDER_CHIP),
        ("Ascend310P3", OLDER_CHIP),
        ("Ascend310B1", {"nonfinite": limits.SATURATION}),
        ("Ascend910B4", {}),
        ("Ascend910_9391", {}),
        ("Ascend950PR_9579", {}),
    ],
    ids=["first 910", "310P", "310B", "A2", "A3", "A5"],
)
def test_limits_of_each_chip(on_wheel, chip, its_own):
    assert on_wheel(declared_limits, NPU_EMULATOR_SOC=chip) == EVERY_CHIP | its_own


def test_saturation_that_the_user_chose_is_a_limit(on_wheel):
    assert on_wheel(declared_limits, INF_NAN_MODE_FORCE_DISABLE="1")["nonfinite"] == limits.SATURATION


def hf32_before_and_after_switching():
    before = TARGET.reduced_precision()
    torch.npu.matmul.allow_hf32, torch.npu.conv.allow_hf32 = True, False
    return before, TARGET.reduced_precision()


def test_reduced_precision_follows_the_switches(on_wheel):
    assert on_wheel(hf32_before_and_after_switching) == ({"conv"}, {"matmul"})


def draws():
    def draw(seed):
        TARGET.seed(seed)
        return [torch.rand(2, device=device).tolist() for device in TARGET.devices()]

    return draw(1), draw(1), draw(2)


def test_seeding_reaches_every_card(on_wheel):
    first, again, other = on_wheel(draws)
    assert first == again
    assert all(ours != theirs for ours, theirs in zip(first, other, strict=True))


def backend_choices():
    """For each environment and request: the backend that the wheel would load, and whose kernels we would expect."""
    from torch_npu.utils._dynamo import _resolve_npu_backend_from_wrapper as resolve

    choices = {}
    for variable in ("default", "ascendc"):
        os.environ["TORCHINDUCTOR_NPU_BACKEND"] = variable
        for backend in ("inductor", "triton", "ascendc", "triton_experimental"):
            try:
                arguments = TARGET.compile_arguments(backend, {"mode": "reduce-overhead"})
            except SetupError:
                choices[variable, backend] = "refused"
                continue
            wrapper = torch._TorchCompileInductorWrapper(arguments.get("mode"), arguments.get("options"), None)
            assert wrapper.config["triton.cudagraphs"]
            loaded = choices[variable, backend] = resolve(wrapper)
            assert TARGET.kernel_pattern(backend) is TARGET.kernel_pattern(loaded.replace("default", "triton"))
    return choices


def test_the_wheel_resolves_our_arguments_to_the_backend_that_was_asked_for(on_wheel):
    assert on_wheel(backend_choices) == {
        ("default", "inductor"): "default",
        ("default", "triton"): "default",
        ("default", "ascendc"): "ascendc",
        ("default", "triton_experimental"): "triton_experimental",
        ("ascendc", "inductor"): "ascendc",
        ("ascendc", "triton"): "refused",
        ("ascendc", "ascendc"): "ascendc",
        ("ascendc", "triton_experimental"): "triton_experimental",
    }
