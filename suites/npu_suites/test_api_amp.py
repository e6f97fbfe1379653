"""`torch.npu.amp` does what `torch.amp` does. The scaler's reference is the CPU's, which shares CUDA's code."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import CPU, CheckFailed, Outcome, Target, features, map_leaves
from npu_suites.helpers.api import namespace
from npu_suites.helpers.api.namespace import require_parameter, require_torch_npu
from npu_suites.helpers.compiling import by_name
from npu_suites.helpers.graphs.exact import Numbers, on_host
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.api, standard, pytest.mark.filterwarnings("ignore::FutureWarning")]
fixture = namespace.fixture

MakeScaler = Callable[..., Any]


def product_dtype(device: torch.device) -> torch.dtype:
    x = torch.ones(2, 2, device=device)
    return (x @ x).dtype


# Autocast


def test_autocast_nests_and_decorates(npu: Any, npu_device: torch.device) -> None:
    seen = []
    with npu.amp.autocast():
        for keywords in ({}, {"enabled": False}, {"dtype": torch.bfloat16}):
            with npu.amp.autocast(**keywords):
                seen.append(product_dtype(npu_device))
        seen += [product_dtype(npu_device), product_dtype(CPU)]
    seen += [npu.amp.autocast()(product_dtype)(npu_device), product_dtype(npu_device)]
    half, single = torch.float16, torch.float32
    assert seen == [half, single, torch.bfloat16, half, single, half, single]


def test_the_switches_of_autocast_are_pytorchs(npu: Any, npu_device: torch.device) -> None:
    require_torch_npu()
    assert (torch.bfloat16 in npu.get_amp_supported_dtype()) == npu.is_bf16_supported()
    assert not npu.amp.common.amp_definitely_not_available()
    with torch.autocast(npu_device.type, torch.float16, enabled=False):  # it restores both when it ends
        assert (npu.is_autocast_enabled(), npu.get_autocast_dtype()) == (False, torch.float16)
        npu.set_autocast_enabled(True)
        npu.set_autocast_dtype(torch.bfloat16)
        assert product_dtype(npu_device) == torch.get_autocast_dtype(npu_device.type) == torch.bfloat16


@pytest.mark.parametrize("cast", [None, torch.float32], ids=["inherited", "cast"])
def test_a_function_has_the_same_autocast_in_both_passes(npu: Any, npu_device: torch.device, cast: Any) -> None:
    seen = []

    def forward(ctx: Any, x: Tensor, others: list[Tensor]) -> Tensor:
        seen.extend([x.dtype, others[0].dtype, others[1].dtype, product_dtype(npu_device)])
        return x * 2

    def backward(ctx: Any, gradient: Tensor) -> Any:
        seen.append(product_dtype(npu_device))
        return gradient, None

    decorated = npu.amp.custom_fwd(cast_inputs=cast)(forward) if cast else npu.amp.custom_fwd(forward)
    members = {"forward": staticmethod(decorated), "backward": staticmethod(npu.amp.custom_bwd(backward))}
    function: Any = type("Doubled", (torch.autograd.Function,), members)
    x = torch.ones(2, dtype=torch.float16, device=npu_device, requires_grad=True)
    with npu.amp.autocast():
        y = function.apply(x, [x.detach(), x.detach().int()])
    y.sum().backward()
    inner = cast or torch.float16
    assert seen == [inner, inner, torch.int32, inner, inner]


# The scaler. Each use gets a function that makes a scaler, and a device.


def trained(device: torch.device) -> tuple[Tensor, torch.optim.Optimizer]:
    weight = torch.ones(2, device=device, requires_grad=True)
    return weight, torch.optim.SGD([weight], lr=0.5)


def step(scaler: Any, device: torch.device, factor: float = 1.0, new_scale: Any = None) -> tuple[Tensor, float]:
    weight, optimizer = trained(device)
    scaler.scale((weight * factor).sum()).backward()
    scaler.step(optimizer)
    scaler.update(new_scale)
    return weight, scaler.get_scale()


def error_of(function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    try:
        function(*args, **kwargs)
    except (AssertionError, RuntimeError, TypeError, ValueError):
        return True
    return False


def nested_outputs(make: MakeScaler, device: torch.device) -> Any:
    x = torch.ones(2, device=device)
    return make(init_scale=4.0).scale([x, (x.half(), [x * 3])]), list(make(init_scale=2.0).scale(iter([x])))


def own_factors(make: MakeScaler, device: torch.device) -> Any:
    scaler = make(init_scale=8.0, growth_factor=4.0, backoff_factor=0.25, growth_interval=1)
    steps = [step(scaler, device, factor) for factor in (1.0, math.inf, 2.0)]
    scaler.set_growth_interval(2)
    return steps, [step(scaler, device) for _ in range(2)], scaler.get_growth_factor()


def growth_stops_before_infinity(make: MakeScaler, device: torch.device) -> Any:
    scaler = make(init_scale=2.0**126, growth_interval=1)
    return [step(scaler, device, 2.0**-100)[1] for _ in range(3)]


def clipping_after_unscaling(make: MakeScaler, device: torch.device) -> Any:
    scaler, (weight, optimizer) = make(), trained(device)
    scaler.scale((weight * 3).sum()).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_value_(weight, 2)
    scaler.step(optimizer)
    return weight


def overflow_in_one_of_two_optimizers(make: MakeScaler, device: torch.device) -> Any:
    """Each optimizer decides by its own gradients."""
    scaler, (first, second) = make(), (trained(device), trained(device))
    scaler.scale((first[0] * math.inf + second[0]).sum()).backward()
    scaler.step(first[1])
    scaler.step(second[1])
    scaler.update()
    return first[0], second[0], scaler.get_scale()


def scale_set_to_a_number(make: MakeScaler, device: torch.device) -> Any:
    scaler = make()
    return step(scaler, device, new_scale=4.0), step(scaler, device)


def scale_set_to_a_tensor(make: MakeScaler, device: torch.device) -> Any:
    """The tensor is copied, so neither side sees the other's later changes."""
    scaler, given = make(), torch.tensor(4.0, device=device)
    return step(scaler, device, new_scale=given), step(scaler, device, math.inf), given


def resumed_from_its_state(make: MakeScaler, device: torch.device) -> Any:
    scaler, resumed = make(init_scale=4.0, growth_interval=2), make()
    step(scaler, device)
    resumed.load_state_dict(scaler.state_dict())
    return step(resumed, device), step(copy.deepcopy(scaler), device)


def resumed_from_pytorchs_state(make: MakeScaler, device: torch.device) -> Any:
    (scaler := make()).load_state_dict(torch.amp.GradScaler("cpu", init_scale=4.0).state_dict())
    return step(scaler, device)


def disabled(make: MakeScaler, device: torch.device) -> Any:
    scaler = make(enabled=False)
    scaler.unscale_(trained(device)[1])
    scaler.load_state_dict({})
    return step(scaler, device, 2.0), scaler.state_dict(), scaler.is_enabled()


def mistakes(make: MakeScaler, device: torch.device) -> Any:
    scaler, (weight, optimizer) = make(), trained(device)
    refused = [error_of(make, growth_factor=1.0), error_of(make, backoff_factor=1.0), error_of(scaler.update)]
    refused += [error_of(scaler.load_state_dict, {}), error_of(scaler.scale, 1.0)]
    scaler.scale(weight.sum()).backward()
    refused += [error_of(scaler.unscale_, optimizer) for _ in range(2)]
    refused += [error_of(scaler.step, optimizer, closure=weight.sum)]
    refused += [error_of(call, optimizer) for call in (scaler.step, scaler.step, scaler.unscale_)]
    narrow = torch.ones(2, dtype=torch.float16, device=device, requires_grad=True)
    narrow.sum().backward()
    refused += [error_of(scaler.unscale_, torch.optim.SGD([narrow]))]
    return [*refused, error_of(scaler.update, torch.ones(2, device=device))]


USES = by_name(
    *(nested_outputs, own_factors, growth_stops_before_infinity, clipping_after_unscaling, disabled, mistakes),
    *(overflow_in_one_of_two_optimizers, scale_set_to_a_number, scale_set_to_a_tensor, resumed_from_its_state),
    resumed_from_pytorchs_state,
)


@pytest.mark.parametrize("use", USES)
def test_scaler(npu: Any, npu_device: torch.device, use: str) -> None:
    def plain(tree: Any) -> Any:
        return map_leaves(lambda leaf: (leaf.dtype, leaf.tolist()) if isinstance(leaf, Tensor) else leaf, tree)

    expected = plain(USES[use](partial(torch.amp.GradScaler, "cpu"), CPU))
    if (actual := plain(USES[use](npu.amp.GradScaler, npu_device))) != expected:
        raise CheckFailed(Outcome.WRONG_EAGER, f"the results are {actual}, but should be {expected}")


def test_a_static_scale_stays(npu: Any, npu_device: torch.device) -> None:
    require_torch_npu()
    require_parameter(npu.amp.GradScaler, "dynamic")
    scaler, resumed = npu.amp.GradScaler(4.0, growth_interval=1, dynamic=False), npu.amp.GradScaler()
    resumed.load_state_dict(scaler.state_dict())
    for each in (scaler, resumed):
        weight, scale = step(each, npu_device, 3.0)
        assert (weight.tolist(), scale) == ([-0.5, -0.5], 4.0)


def test_the_check_for_overflow_reads_the_values(npu: Any, npu_device: torch.device) -> None:
    """On a chip that computes infinities, the status flag of the earlier chips is refused and never read as clear."""
    require_torch_npu()
    if not npu.utils.is_support_inf_nan() or npu.utils.is_force_overflow_check():
        pytest.skip("this chip or mode saturates, and reports an overflow in a status flag")
    for value in (60000.0, math.inf, -math.inf, math.nan):
        tensor = torch.tensor([60000.0, value], dtype=torch.float16).to(npu_device)
        assert npu.utils.npu_check_overflow(tensor) == npu.utils.npu_check_overflow(value) != math.isfinite(value)
    with pytest.raises(RuntimeError, match="npu_check_overflow"):
        npu.get_npu_overflow_flag()
    with pytest.warns(UserWarning):
        npu.clear_npu_overflow_flag()


@pytest.mark.npu_dtypes("float16", "bfloat16")
@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_flex_attention_is_cast(npu_target: Target, npu_device: torch.device, npu_dtype: torch.dtype) -> None:
    """As `scaled_dot_product_attention` does."""
    features.require(npu_target, features.FLEX_AUTOCAST)
    from torch.nn.attention.flex_attention import flex_attention  # it loads Dynamo

    attend = partial(flex_attention, score_mod=lambda score, batch, head, row, column: score + (row - column))
    operands = Numbers(npu_device)(3, 1, 2, 8, 16) - 3
    with torch.autocast(npu_device.type, npu_dtype):
        automatic = attend(*operands)
    torch.testing.assert_close(on_host(automatic), on_host(attend(*operands.to(npu_dtype))))
