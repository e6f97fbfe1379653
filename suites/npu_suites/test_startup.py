"""What importing and the first compile load, initialise and leave behind. Each test starts a process of its own."""

import importlib.util
from typing import Any

import pytest
import torch
from torch import Tensor

from npu_conformance import Target, call_fresh, features, loading, recording, require_inductor, run_fresh
from npu_suites.helpers.levels import names, standard

pytestmark = pytest.mark.startup

# Not `npu_backend`: loading a backend needs no toolchain, so these tests do not wait for a preflight.
LOADED_LATE = ("triton", "ascendc", "triton_experimental")
PLAIN = {
    loading.BACKEND_VARIABLE: None,
    loading.AUTOLOAD_VARIABLE: None,
    "TORCH_WARM_POOL": None,
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


def first_compile(target: Target, backend: str, *arguments: Any, **variables: str | None) -> dict[str, Any]:
    features.require(target, features.LAZY_SET_UP, features.backend(backend))
    return dict(call_fresh(target, loading.compile_once, backend, *arguments, environment={**PLAIN, **variables}))


# Importing


def test_import_does_not_initialise_the_device(npu_target: Target) -> None:
    """Nor does counting the cards. Otherwise no process could fork, or choose its cards, after importing torch."""
    if npu_target.name in ("cpu", "sim"):
        pytest.skip(f"the {npu_target.name} target has no lazy initialisation")
    source = """
        device = getattr(torch, given)
        imported = device.is_initialized()
        device.device_count()
        counted = device.is_initialized()
        torch.ones(1).to(given)
        answer({"imported": imported, "counted": counted, "used": device.is_initialized()})
    """
    assert run_fresh(npu_target, source, npu_target.device_type) == {"imported": False, "counted": False, "used": True}


def test_import_does_not_load_the_compiler(npu_target: Target) -> None:
    if npu_target.name in ("ascend", "emulator"):
        features.require(npu_target, features.LAZY_SET_UP)
    source = "import sys; answer([name for name in given if name in sys.modules])"
    assert run_fresh(npu_target, source, loading.COMPILER_MODULES) == []


@standard
@pytest.mark.parametrize(
    "first",
    ["torch_npu", "torch._dynamo", "torch._inductor.compile_fx", "triton"],
)
def test_import_order_does_not_matter(npu_target: Target, npu_device: torch.device, first: str) -> None:
    """Whichever is imported first, the device computes and Dynamo knows it."""
    if first == "torch_npu":
        features.require(npu_target, features.AUTOLOAD)
    elif first == "triton" and importlib.util.find_spec(first) is None:
        pytest.skip("triton is not installed")
    check_device_works(npu_target, npu_device, f"import {first}\n{npu_target.import_source}")


@standard
def test_importing_torch_is_enough(npu_target: Target, npu_device: torch.device) -> None:
    features.require(npu_target, features.AUTOLOAD)
    check_device_works(npu_target, npu_device, "import torch", **{loading.AUTOLOAD_VARIABLE: None})


@standard
def test_import_after_the_compiler_with_autoload_off(npu_target: Target, npu_device: torch.device) -> None:
    """torch_npu then finds Dynamo and Inductor loaded already, which it otherwise waits for."""
    features.require(npu_target, features.AUTOLOAD)
    imports = f"import torch._inductor.compile_fx\n{npu_target.import_source}"
    check_device_works(npu_target, npu_device, imports, **{loading.AUTOLOAD_VARIABLE: "0"})


def check_device_works(target: Target, device: torch.device, imports: str, **variables: str | None) -> None:
    __tracebackhide__ = True
    source = f"""{imports}
x = torch.arange(3.0).to(given)
y = torch.compile(lambda x: x * x - x, backend="aot_eager", fullgraph=True)(x)
answer([str(y.device), y.tolist()])"""
    assert run_fresh(target, source, str(device), environment=variables, imports=False) == [str(device), [0, 0, 2]]


@standard
@pytest.mark.parametrize("first", ["torch", "torch_npu"])
def test_import_leaves_autoload_on(npu_target: Target, first: str) -> None:
    """torch_npu turns it off while it loads. If it stayed off, child processes would have no NPU."""
    features.require(npu_target, features.LAZY_SET_UP)
    source = f"import os, {first}, torch_npu; answer(os.environ.get(given, '1'))"
    assert run_fresh(npu_target, source, loading.AUTOLOAD_VARIABLE, environment=PLAIN, imports=False) == "1"


# The first compile


@pytest.mark.parametrize("backend", names(LOADED_LATE, smoke={"triton", "ascendc"}))
def test_backend_is_loaded_by_the_first_call(npu_target: Target, backend: str) -> None:
    """And not by torch.compile, which libraries call on import, also on machines that lack the toolchain."""
    seen = first_compile(npu_target, backend)
    assert not seen["wrapped"]["loaded"], "creating the wrapper loaded the backend"
    assert seen["compiling"]["loaded"]
    assert ("ascendc" in seen["compiling"]["backends"]) == (backend == "ascendc")


@standard
@pytest.mark.parametrize("backend", ["dvm", pytest.param("mlir", marks=pytest.mark.unverified)])
def test_backend_is_loaded_with_the_wrapper(npu_target: Target, backend: str) -> None:
    if backend == "mlir":  # it alone refuses to load without its toolchain
        features.require(npu_target, features.toolchain(backend))
    assert backend in first_compile(npu_target, backend)["wrapped"]["backends"]


@standard
def test_backend_is_selected_before_shape_handling(npu_target: Target) -> None:
    """Installing shape handling must not load the default backend in place of the one that was asked for."""
    features.require(npu_target, features.SHAPE_HANDLING)
    seen = first_compile(npu_target, "ascendc", {"enable_shape_handling": True})
    assert seen["loading"]["environment"][0] == "ascendc"
    assert seen["compiling"]["backends"] == ["ascendc"]


@standard
@pytest.mark.parametrize(
    ("before", "fails"),
    [
        pytest.param(None, "", id="unset"),
        pytest.param("default", "", id="set"),
        pytest.param("default", "loading", id="error_in_loading"),
        pytest.param(None, "compiling", id="error_in_compile"),
    ],
)
def test_environment_is_restored(npu_target: Target, before: str | None, fails: str) -> None:
    """The backend's name is in the environment during its compile only, or it would choose for the next one too."""
    seen = first_compile(npu_target, "ascendc", None, fails, **{loading.BACKEND_VARIABLE: before})
    assert seen["raised"] == bool(fails)
    assert seen[fails or "compiling"]["environment"][0] == "ascendc"
    assert seen["called"]["environment"] == [before, "1"]


# Compile workers


@pytest.mark.parametrize("backend", names(("triton", "ascendc"), smoke={"triton"}))
def test_compile_workers_leave_the_npu_alone(npu_target: Target, backend: str) -> None:
    """They are forked from one process. If that has initialised the NPU, each dies when it touches torch.npu."""
    features.require(npu_target, features.BACKEND_OPTION, features.backend(backend))
    environment = {**PLAIN, "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    state = call_fresh(npu_target, loading.worker_after_first_compile, backend, environment=environment)
    assert state == {"initialised": False, "forked after initialisation": False}


def two_kernels(x: Tensor) -> tuple[Tensor, Tensor]:
    return x * x - x, (x + x).sum(1)


def compile_after_using_the_device(device: str, arguments: dict[str, Any]) -> dict[str, Any]:
    x = torch.arange(6.0).view(2, 3).to(device)
    with recording() as record:
        outputs = torch.compile(two_kernels, **arguments)(x)
    return {"graphs": record.graphs, "outputs": [output.tolist() for output in outputs]}


@standard
def test_parallel_compile_after_initialisation(npu_target: Target, npu_device: torch.device, npu_backend: str) -> None:
    require_inductor(npu_target, npu_backend)
    given = str(npu_device), npu_target.compile_arguments(npu_backend, {"fullgraph": True})
    cold_and_parallel = {"TORCHINDUCTOR_COMPILE_THREADS": "2", "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
    seen = call_fresh(npu_target, compile_after_using_the_device, *given, environment=cold_and_parallel)
    assert seen == {"graphs": 1, "outputs": [[[0, 0, 2], [6, 12, 20]], [6, 24]]}
