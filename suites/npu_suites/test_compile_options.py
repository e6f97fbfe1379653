"""An option that checks, logs or tunes compiled code does not change its results."""

import contextlib
import io
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
from torch import Tensor

from npu_conformance import CheckFailed, Target, call_fresh, features, map_leaves, require_inductor
from npu_suites.helpers.compiled_training.workload import (
    STATIC,
    THEN_DYNAMIC,
    compiled_results,
    require_right,
    results,
    workload,
)
from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.levels import full, standard

pytestmark = [pytest.mark.compile, standard]

DEBUG, TOP_N = "TORCHINDUCTOR_ASCENDC_DEBUG", "TORCHINDUCTOR_ASCENDC_AUTOTUNE_TOPN"
only_ascendc = pytest.mark.npu_backends("ascendc")

OPTIONS: dict[str, dict[str, Any]] = {
    "asserts": {"nan_asserts": True, "size_asserts": True},
    "no_fusion": {"max_fusion_size": 1, "epilogue_fusion": False, "pattern_matcher": False},
    "no_reuse": {"allow_buffer_reuse": False, "inplace_buffers": False},
    "memory_planning": {"memory_planning": True},
    "precision_casts": {"emulate_precision_casts": True},
    "profiler_marks": {"profiler_mark_wrapper_call": True},
}


@pytest.mark.parametrize("options", OPTIONS)
def test_inductor_option(
    npu_target: Target, npu_backend: str, npu_compile: Compile, npu_device: torch.device, options: str
) -> None:
    require_inductor(npu_target, npu_backend)
    compiled = npu_compile(workload, fullgraph=True, options=OPTIONS[options])
    with torch.no_grad():
        require_right(results(compiled, str(npu_device), STATIC), STATIC)


@pytest.fixture
def fresh(npu_target: Target, npu_backend: str, npu_device: torch.device) -> Callable[..., Any]:
    """Calls `function(device, arguments, *more)` in a new process, because switches are read once."""
    require_inductor(npu_target, npu_backend)

    def call(function: Callable[..., Any], *more: Any, options: Any = None, **variables: str) -> Any:
        __tracebackhide__ = True
        switches = [*filter(None, variables.get(DEBUG, "").replace("+", "").split(",")), *variables.keys() & {TOP_N}]
        features.require(npu_target, features.PACKAGE, *map(features.ascendc_switch, switches))
        arguments = npu_target.compile_arguments(npu_backend, {"fullgraph": True, "options": options or {}})
        environment = {DEBUG: None, **variables}
        return call_fresh(npu_target, function, str(npu_device), arguments, *more, environment=environment)

    return call


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({"ASCEND_LAUNCH_BLOCKING": "1"}, id="blocking_launches"),
        pytest.param({"TASK_QUEUE_ENABLE": "2"}, id="second_task_queue", marks=full),
    ],
)
def test_way_of_launching(fresh: Callable[..., Any], variables: dict[str, str]) -> None:
    require_right(fresh(compiled_results, THEN_DYNAMIC, **variables), THEN_DYNAMIC)


@only_ascendc
@pytest.mark.parametrize(
    "switches",
    ["allfallback", "decompose,lowering", "+nomatmul,+nocat,+nocanfuse,+noloadtrans", "layoutcheck"],
    ids=["all_eager", "all_lowered", "least_fusion", "layout_check"],
)
def test_debugging_switch(fresh: Callable[..., Any], switches: str) -> None:
    require_right(fresh(compiled_results, THEN_DYNAMIC, **{DEBUG: switches}), THEN_DYNAMIC)


@only_ascendc
def test_dry_run_predicts_dtypes_and_shapes(fresh: Callable[..., Any]) -> None:
    """With `nothrow`, code is generated and built without CANN's compiler. Its kernels compute nothing."""
    found = fresh(compiled_results, THEN_DYNAMIC, **{DEBUG: "nothrow"})
    expected = results(workload, "cpu", THEN_DYNAMIC)
    assert {name: each[:2] for name, each in found.items()} == {name: each[:2] for name, each in expected.items()}


def with_fewer_cores(device: str, arguments: dict[str, Any]) -> Any:
    module = torch.get_device_module(device)
    module.set_device(device)
    module.set_device_limit(module.current_device(), cube_num=2, vector_num=4)
    return compiled_results(device, arguments, THEN_DYNAMIC)


@only_ascendc
def test_kernels_built_by_workers_for_fewer_cores(fresh: Callable[..., Any], tmp_path: Path) -> None:
    """The second process finds every kernel in the cache that the first one filled."""
    variables = {"TORCHINDUCTOR_COMPILE_THREADS": "2", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path), TOP_N: "2"}
    for _ in range(2):
        require_right(fresh(with_fewer_cores, **variables), THEN_DYNAMIC)


@only_ascendc
@pytest.mark.parametrize(
    "variables",
    [{}, {DEBUG: "layoutcheck", "TORCH_COMPILE_DEBUG": "1", "ASCEND_LAUNCH_BLOCKING": "1", TOP_N: "2"}],
    ids=["plain", "checked_and_tuned"],
)
def test_cpp_wrapper(npu_target: Target, fresh: Callable[..., Any], variables: dict[str, str]) -> None:
    """Tuning runs the graph once more, which must not repeat its write to an input."""
    if npu_target.name == "emulator":  # it cannot run a kernel that C++ puts into the task queue
        variables = {**variables, "TASK_QUEUE_ENABLE": "0"}
    require_right(fresh(compiled_results, THEN_DYNAMIC, options={"cpp_wrapper": True}, **variables), THEN_DYNAMIC)


@only_ascendc
@pytest.mark.parametrize(
    ("variable", "value"), [(TOP_N, "0"), pytest.param(DEBUG, "allfallback,lowering", marks=full)], ids=["zero", "both"]
)
def test_impossible_setting_is_refused_by_name(fresh: Callable[..., Any], variable: str, value: str) -> None:
    with pytest.raises(CheckFailed, match=variable):
        fresh(compiled_results, STATIC, **{variable: value})


def errors_for_false_layouts(device: str, arguments: dict[str, Any]) -> dict[str, str]:
    """Each kernel reads the result of an operator that does not keep the promise of its fake kernel."""
    changes: dict[str, Callable[[Tensor], Tensor]] = {
        "nothing": lambda x: x.clone(),
        "stride": lambda x: x.t().contiguous().t(),
        "size": lambda x: x.repeat(2, 1),
        "dtype": lambda x: x.int(),
        "dim": lambda x: x[None].clone(),
    }
    planned = ["nothing"]

    @torch.library.custom_op("npu_suites::changed", mutates_args=())
    def changed(x: Tensor) -> Tensor:
        return changes[planned[0]](x)

    changed.register_fake(torch.empty_like)
    compiled, errors = torch.compile(lambda x: changed(x) * x + 1, **arguments), {}
    for planned[0] in changes:
        try:
            compiled(torch.ones(6, 16).to(device))
        except (RuntimeError, AssertionError) as error:
            errors[planned[0]] = str(error)
    return errors


@only_ascendc
def test_layout_check_names_what_differs(fresh: Callable[..., Any]) -> None:
    errors = fresh(errors_for_false_layouts, **{DEBUG: "layoutcheck", "TORCH_COMPILE_DEBUG": "1"})
    assert (
        {fact for fact, error in errors.items() if fact in error} == errors.keys() == {"stride", "size", "dtype", "dim"}
    )


# With TORCH_COMPILE_DEBUG=1, ascendc writes a script for each kernel. With --check, it compares that with eager mode.


def run_check(script: Path) -> list[Any]:
    """The script's exit status, and the end of what it printed."""
    printed, status = io.StringIO(), None
    torch.compiler.reset()
    with mock.patch.object(sys, "argv", [str(script), "--check"]), contextlib.redirect_stdout(printed):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as end:
            status = end.code
    return [status, printed.getvalue()[-600:]]


def spoiled(function: Callable[..., Any], **arguments: Any) -> Callable[..., Any]:
    return lambda *args: map_leaves(lambda each: each * 1.25, function(*args))


def debugged(device: str, arguments: dict[str, Any], folder: str) -> dict[str, Any]:
    found = compiled_results(device, arguments, THEN_DYNAMIC)
    scripts = {str(path.relative_to(folder)): path for path in sorted(Path(folder).rglob("benchmark.py"))}
    checkable = {name: path for name, path in scripts.items() if "'--check'" in path.read_text("utf-8")}
    right = {name: run_check(path) for name, path in checkable.items()}
    with mock.patch.object(torch, "compile", spoiled):
        wrong = {name: run_check(path) for name, path in checkable.items()}
    return {"results": found, "right": right, "wrong": wrong}


@only_ascendc
def test_accuracy_check_of_each_kernel(fresh: Callable[..., Any], tmp_path: Path) -> None:
    """Debugging changes no result. The check accepts every right kernel, and rejects results that are 25% too large."""
    seen = fresh(debugged, str(tmp_path), TORCH_COMPILE_DEBUG="1", TORCH_COMPILE_DEBUG_DIR=str(tmp_path))
    require_right(seen["results"], THEN_DYNAMIC)
    assert seen["right"], "no script offers --check"
    assert {name: printed for name, (status, printed) in seen["right"].items() if status != 0} == {}
    assert {name: printed for name, (status, printed) in seen["wrong"].items() if status != 1} == {}
