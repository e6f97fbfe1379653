"""A setting of `torch.npu` reads back as it was set, and a bad value is refused and changes nothing."""

from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn

from npu_suites.helpers.api import namespace
from npu_suites.helpers.api.namespace import require_torch_npu
from npu_suites.helpers.api.new_process import in_new_process
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.api, standard, pytest.mark.filterwarnings("ignore::UserWarning")]
fixture = namespace.fixture


@pytest.fixture(autouse=True)
def _only_torch_npu(npu: Any) -> None:
    require_torch_npu()


# The setter, the getter, and the values.
FUNCTIONS: dict[str, tuple[str, list[Any]]] = {
    "set_mm_bmm_format_nd": ("get_mm_bmm_format_nd", [False, True]),
    "use_compatible_impl": ("are_compatible_impl_enabled", [True, False]),
    "set_task_queue_enable": ("get_task_queue_enable", [0, 2, 1]),
    "set_deterministic_level": ("_get_deterministic_level", [1, 0]),
    **{f"enable_{kind}_sdp": (f"{kind}_sdp_enabled", [False, True]) for kind in ("flash", "math", "mem_efficient")},
}


@pytest.mark.parametrize("when", ["before_first_use", "after_first_use"])
@pytest.mark.parametrize("setter", FUNCTIONS)
@in_new_process()
def test_function(npu: Any, npu_device: torch.device, setter: str, when: str) -> None:
    getter, values = FUNCTIONS[setter]
    if when == "after_first_use":
        torch.ones(1, device=npu_device)
    for value in values:
        getattr(npu, setter)(value)
        assert (torch.ones(2, device=npu_device) + 1).tolist() == [2, 2]
        assert getattr(npu, getter)() == value


@pytest.mark.parametrize(("owner", "default"), [("matmul", False), ("conv", True)])
@in_new_process()
def test_hf32(npu: Any, npu_device: torch.device, owner: str, default: bool) -> None:
    """The defaults are those of TF32 in CUDA."""
    flags, other = getattr(npu, owner), npu.conv if owner == "matmul" else npu.matmul
    assert flags.allow_hf32 is default
    for value in (not default, default):
        flags.allow_hf32 = value
        torch.ones(1, device=npu_device)
        assert (flags.allow_hf32, other.allow_hf32) == (value, not default)
    with pytest.raises(TypeError, match="bool"):
        flags.allow_hf32 = "False"
    assert flags.allow_hf32 is default


@in_new_process()
def test_the_flags_of_aclnn_are_those_of_convolutions(npu: Any) -> None:
    with pytest.raises(KeyError), npu.aclnn.flags(allow_hf32=False):
        assert npu.conv.allow_hf32 is npu.aclnn.allow_hf32 is False
        raise KeyError
    assert npu.conv.allow_hf32 is npu.aclnn.allow_hf32 is True


@in_new_process()
def test_cube_math_type(npu: Any) -> None:
    for value in npu.CubeMathType:
        npu.matmul.cube_math_type = value
        assert npu.matmul.cube_math_type is value
    with pytest.raises(TypeError, match="CubeMathType"):
        npu.matmul.cube_math_type = "USE_HF32"


@in_new_process()
def test_compile_mode(npu: Any) -> None:
    for jit_compile in (True, False):
        npu.set_compile_mode(jit_compile=jit_compile)
        assert npu.is_jit_compile_false() != jit_compile


@in_new_process()
def test_options(npu: Any) -> None:
    for word, value in (("disable", False), ("enable", True)):
        npu.set_option({"MM_BMM_ND_ENABLE": word})
        assert npu.get_mm_bmm_format_nd() is value
    for wrong, error in (("MM_BMM_ND_ENABLE", TypeError), ({"ACL_PRECISION_MODE": "fast"}, ValueError)):
        with pytest.raises(error):
            npu.set_option(wrong)
    with pytest.raises(RuntimeError, match="mode"):
        npu.set_task_queue_enable(3)


@in_new_process()
def test_a_block_of_attention_flags_restores_them(npu: Any) -> None:
    def flags() -> list[bool]:
        return [npu.flash_sdp_enabled(), npu.math_sdp_enabled(), npu.mem_efficient_sdp_enabled()]

    npu.enable_math_sdp(False)
    with pytest.raises(KeyError), npu.sdp_kernel(False, True, False):
        assert flags() == [False, True, False]
        raise KeyError
    assert flags() == [True, False, True]


@in_new_process()
def test_a_deterministic_region_covers_both_passes(npu: Any, npu_device: torch.device) -> None:
    seen = []

    def noted(x: torch.Tensor) -> torch.Tensor:
        seen.append(torch.are_deterministic_algorithms_enabled())
        x = x * 2
        x.register_hook(lambda gradient: seen.append(torch.are_deterministic_algorithms_enabled()))
        return x + 0

    x = torch.ones(2, device=npu_device, requires_grad=True)
    inside = noted(npu.enable_deterministic_with_backward(noted(x)))
    noted(npu.disable_deterministic_with_backward(inside)).sum().backward()
    assert (seen, x.grad is not None and x.grad.tolist()) == ([False, True, False] * 2, [8, 8])


@in_new_process()
def test_limits_on_cores(npu: Any, npu_device: torch.device) -> None:
    """A stream's limit comes before the card's, and -1 leaves a limit as it is."""
    npu.set_device(npu_device)
    whole, side = npu.get_device_limit(npu_device.index), npu.Stream()
    npu.set_device_limit(npu_device.index, vector_num=8)
    of_card = {**whole, "vector_core_num": 8}
    npu.set_stream_limit(side, cube_num=2)
    assert npu.get_stream_limit(side) == {**of_card, "cube_core_num": 2}
    assert npu.get_device_limit(npu_device.index) == npu.get_stream_limit(npu.Stream()) == of_card
    npu.reset_stream_limit(side)
    assert npu.get_stream_limit(side) == of_card
    for function in (npu.set_stream_limit, npu.get_stream_limit, npu.reset_stream_limit):
        for wrong in (None, 0):
            with pytest.raises(AssertionError, match="stream"):
                function(wrong)
    with pytest.raises(AssertionError, match="Invalid device"):
        npu.get_device_limit(npu.device_count())


@in_new_process()
def test_the_cache_of_fft_plans(npu: Any) -> None:
    cache = npu.backends.fft_plan_cache
    cache.max_size = 7
    cache.clear()
    assert (cache.size, cache.max_size, hasattr(cache, "other")) == (0, 7, False)
    with pytest.raises(RuntimeError, match="read-only"):
        cache.size = 1


@in_new_process()
def test_files_of_the_dump_and_the_tuner(npu: Any) -> None:
    with pytest.raises(AssertionError, match=r"missing\.json"):
        npu.set_dump("missing.json")
    npu.set_aoe("graphs/of/aoe")
    assert Path("graphs/of/aoe").is_dir()


@pytest.mark.parametrize("setting", ["default", "nz_weights", "jit_compile"])
@pytest.mark.parametrize("method", ["to", "npu"])
@in_new_process()
def test_moving_a_module_keeps_its_weights(npu: Any, npu_device: torch.device, method: str, setting: str) -> None:
    """With these settings, torch_npu also casts weights to private formats."""
    npu.config.allow_internal_format = True
    npu.set_mm_bmm_format_nd(setting != "nz_weights")
    npu.set_compile_mode(jit_compile=setting == "jit_compile")
    layers = [nn.Linear(20, 3), nn.MultiheadAttention(4, 2, kdim=3, vdim=5), nn.BatchNorm2d(3), nn.BatchNorm3d(3)]
    module = nn.Sequential(*layers, nn.Conv2d(3, 2, 2), nn.Conv2d(2, 2, 1, groups=2))
    parameters, before = list(module.parameters()), {name: each.clone() for name, each in module.state_dict().items()}
    getattr(module, method)(npu_device if method == "to" else npu_device.index)
    assert all(first is second for first, second in zip(module.parameters(), parameters, strict=True))
    for name, tensor in module.state_dict().items():
        assert (tensor.device, tensor.cpu().tolist()) == (npu_device, before[name].tolist()), name
