"""A hit in Inductor's FX graph cache gives back working code. The cache pickles tensor constants, device and all."""

import dataclasses
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import USING_THE_CACHE, Checker, Target, caches_allowed, call_fresh, recording, require_inductor
from npu_suites.helpers.levels import names, standard

pytestmark = pytest.mark.compile

ORDER = [3, 14, 0, 9, 2, 6, 5, 13, 8, 1, 7, 12, 4, 11, 10]  # Inductor writes a shorter constant into its kernel
NO_DEBUGGING = {"TORCHINDUCTOR_ASCENDC_DEBUG": None}  # it can turn the caches off in the middle of a first compile


def created_on_device(x: Tensor) -> Tensor:
    return x.index_select(0, torch.tensor(ORDER, device=x.device))


def moved_to_device(x: Tensor) -> Tensor:
    return x.index_select(0, torch.tensor(ORDER).to(x.device))


FUNCTIONS = {function.__name__: function for function in (created_on_device, moved_to_device)}


def compile_anew(constant: str, device: str, arguments: dict[str, Any]) -> dict[str, Any]:
    torch.compiler.reset()
    with caches_allowed(), recording() as record:
        output = torch.compile(FUNCTIONS[constant], **arguments)(torch.arange(16.0).to(device))
    return {**dataclasses.asdict(record), "device": str(output.device), "values": output.tolist()}


@pytest.fixture
def arguments(npu_target: Target, npu_backend: str, npu_checker: Checker) -> dict[str, Any]:
    """`npu_checker` frees the compiled code, and so its constants, after the test."""
    require_inductor(npu_target, npu_backend)
    return npu_target.compile_arguments(npu_backend, {"fullgraph": True, "options": USING_THE_CACHE})


def check_hit(seen: dict[str, Any], constant: str, device: torch.device, arguments: dict[str, Any]) -> None:
    """Constants are where a compile without the cache puts them. Some releases of torch keep them all on the host."""
    assert seen["cache"] == {"hit": 1, "miss": 0, "bypass": 0}
    options = {**arguments["options"], "fx_graph_cache": False}
    uncached = compile_anew(constant, str(device), {**arguments, "options": options})
    assert uncached["constants"] and not uncached["cache"]["hit"]
    assert seen["constants"] == uncached["constants"]
    assert (seen["device"], seen["values"]) == (str(device), ORDER)


@pytest.mark.parametrize("constant", names(FUNCTIONS, smoke={"created_on_device"}))
def test_hit_in_the_same_process(npu_device: torch.device, arguments: dict[str, Any], constant: str) -> None:
    for _ in range(2):
        seen = compile_anew(constant, str(npu_device), arguments)
    check_hit(seen, constant, npu_device, arguments)


@standard
@pytest.mark.parametrize("constant", FUNCTIONS)
def test_hit_in_a_new_process(
    npu_target: Target, npu_device: torch.device, arguments: dict[str, Any], constant: str
) -> None:
    # The first is new too, since what earlier tests did to this process can enter the key.
    for _ in range(2):
        seen = call_fresh(npu_target, compile_anew, constant, str(npu_device), arguments, environment=NO_DEBUGGING)
    check_hit(seen, constant, npu_device, arguments)
