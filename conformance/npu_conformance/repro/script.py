"""Assembles the script and its data: the inputs, and what the CPU expects of the part that went wrong."""

import ast
import inspect
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from npu_conformance.cases import Case, argument_state, named_tensors
from npu_conformance.check.results import Finding
from npu_conformance.execute.cpu_modes import on_cpu
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.execute.outputs import TensorMetadata, ValueKey, ValueKind, gradient_weights, named_outputs
from npu_conformance.oracle import ascend_standards, rule
from npu_conformance.oracle.mismatches import Mismatch
from npu_conformance.oracle.probes import as_array
from npu_conformance.repro import replay
from npu_conformance.repro.sources import CannotReproduce, literal, operators_in, own_source, traced_source
from npu_conformance.targets import Target
from npu_conformance.torch_internals.custom_operators import defining_file
from npu_conformance.utils.byte_sizes import format_size

LARGEST_DATA = 32 << 20

_TEMPLATE = '''\
"""Reproduces one failure found by pytest-npu. Exits with a status other than 0 while the defect is there."""

TEST = {test!r}
FAILURE = {summary!r}

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

{preamble}
import numpy as np

DEVICE = {device!r}
DATA = torch.load(os.path.splitext(os.path.abspath(__file__))[0] + ".pt", weights_only=True)
CONSTANTS = [constant.to(DEVICE) for constant in DATA["constants"]]


{functions}


# From here on, every such script is the same.


{replay}

import_operators({operators!r})
problems = replay({subject}, DATA, DEVICE, globals())
print("\\n".join(problems) or "The result is right.")
sys.exit(1 if problems else 0)
'''


def write_repro(
    test: str, finding: Finding, target: Target, device: torch.device, test_file: Path | None = None
) -> tuple[str, bytes]:
    """The script, and the .pt file that belongs beside it under the same name. Raises CannotReproduce."""
    finding = finding.in_pack or finding
    case = finding.case
    if finding.cpu_ref is None:
        raise CannotReproduce("the failure belongs to no single call")
    size = sum(tensor.untyped_storage().nbytes() for tensor in named_tensors(case.args, case.kwargs).values())
    if size > LARGEST_DATA:
        raise CannotReproduce(f"its inputs take {format_size(size)}")
    data: dict[str, Any] = {"constants": [], "facts": {}, "checks": [], "weights": {}}
    functions = _functions(finding, case, device, data)
    _expectations(finding, data, device)
    data["raised"] = not finding.mismatches
    data["autocast"], data["grad_enabled"] = finding.cpu_ref.autocast, finding.cpu_ref.grad_enabled
    data["inference_mode"] = finding.cpu_ref.inference_mode
    operators = {name: _importers(name, test_file) for name in operators_in("\n".join(functions))}
    how, subject = finding.compiled_with, "function"
    if how:
        subject = f"torch.compile(function, **{literal(target.compile_arguments(how.backend, how.arguments))})"
    script = _TEMPLATE.format(
        test=test,
        summary=f"{finding.outcome}: {finding.summary}",
        preamble=target.script_preamble(how.backend if how else None),
        device=str(device),
        functions="\n\n\n".join(functions),
        replay="\n\n".join(map(_after_the_imports, (ascend_standards, rule, replay))),
        operators=operators,
        subject=subject,
    )
    buffer = io.BytesIO()
    torch.save(data, buffer)
    return script, buffer.getvalue()


def _after_the_imports(module: ModuleType) -> str:
    source = inspect.getsource(module)
    last_import = [node for node in ast.parse(source).body if isinstance(node, (ast.Import, ast.ImportFrom))][-1]
    return "\n".join(source.splitlines()[last_import.end_lineno :]).strip() + "\n"


def _importers(operator: str, test_file: Path | None) -> list[list[str]]:
    """The folder and the name of each module that may register the operator. The test's own module is the last."""
    importers = []
    for file in dict.fromkeys(Path(each).resolve() for each in (defining_file(operator), test_file) if each):
        folder = next(parent for parent in file.parents if not (parent / "__init__.py").exists())
        parts = file.relative_to(folder).with_suffix("").parts
        importers.append([str(folder), ".".join(parts).removesuffix(".__init__")])
    return importers


def _functions(finding: Finding, case: Case, device: torch.device, data: dict[str, Any]) -> list[str]:
    """Also fills in the calls, whose form depends on that of the function."""
    is_flat = not case.kwargs and all(isinstance(each, (torch.Tensor, int, float, str)) for each in case.args)
    traced_on = device if case.reference else CPU
    state = data["state"] = _assigned_state(finding)
    has_gradients = len(named_tensors(case.args, {})) > sum(map(torch.is_tensor, case.args))
    source = own_source(case.function) if is_flat and not (state or has_gradients) else None

    def parameters(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {f"args[{at}]": value for at, value in enumerate(args)} if source else dict(named_tensors(args, kwargs))

    def trace(each: Case, constants: list[torch.Tensor]) -> str:
        args, kwargs = place_arguments(each, Placement(traced_on))

        def call() -> list[Any]:
            output = each.function(*args, **kwargs)
            after = argument_state(args, kwargs) if state else {}
            return [*(leaf for _, leaf in named_outputs(output)), *map(after.get, state)]

        return traced_source("function", list(parameters(args, kwargs).values()), call, constants)

    function = source or trace(case, data["constants"])
    earlier = finding.compiled_with.earlier_calls if finding.compiled_with else []
    replayed = [each for each in earlier if source or trace(each, []) == function]
    data["calls"] = [list(parameters(*place_arguments(each, Placement(CPU))).values()) for each in (*replayed, case)]
    named = parameters(case.args, case.kwargs)
    names = data["inputs"] = list(named)
    data["gradients"] = {at: names.index(f"{name}.grad") for at, name in enumerate(names) if f"{name}.grad" in names}
    data["on_host"] = [
        at for at, value in enumerate(named.values()) if any(value is each for each in case.host_tensors)
    ]

    args, kwargs = place_arguments(case, Placement(CPU))
    with on_cpu(wide=False, device_type=device.type):
        output = (case.reference or case.function)(*args, **kwargs)
    outputs = [leaf for _, leaf in named_outputs(output)]
    functions, differentiated, comparable = [function], output, output
    if case.differentiate and any(key.kind is ValueKind.GRADIENT for key in _wrong_values(finding)):
        differentiated = case.differentiate(output)
        functions.append(
            traced_source("differentiated", outputs, partial(case.differentiate, output), data["constants"])
        )
    for at, (_, root) in enumerate(named_outputs(differentiated)):
        if isinstance(root, torch.Tensor) and root.requires_grad:
            data["weights"][at] = gradient_weights(root, at)
    if case.compare_instead and any(key.kind is ValueKind.OUTPUT for key in _wrong_values(finding)):
        call: Callable[[], Any] = partial(case.compare_instead, output, *args, **kwargs)
        comparable = call()
        functions.append(
            traced_source("comparable", [*outputs, *parameters(args, kwargs).values()], call, data["constants"])
        )
    data["outputs"] = len(outputs)
    data["compared"] = [name for name, _ in named_outputs(comparable)]
    return functions


def _wrong_values(finding: Finding) -> dict[ValueKey, Mismatch]:
    return {mismatch.key: mismatch for mismatch in finding.mismatches if mismatch.key}


def _assigned_state(finding: Finding) -> list[str]:
    """The wrong parts of the arguments that the call may have replaced. The script's function returns them."""
    case = finding.case
    direct = {*(f"args[{at}]" for at in range(len(case.args))), *(f"kwargs[{name!r}]" for name in case.kwargs)}
    return [key.name for key in _wrong_values(finding) if key.kind is ValueKind.INPUT and key.name not in direct]


def _expectations(finding: Finding, data: dict[str, Any], device: torch.device) -> None:
    cpu_ref = finding.cpu_ref
    assert cpu_ref is not None
    for mismatch in finding.mismatches:
        if mismatch.metadata:
            name, fact = mismatch.metadata
            own = cpu_ref.result.metadata[name]
            assert isinstance(own, TensorMetadata)
            expected = {
                "shape": list(own.shape),
                "dtype": own.dtype,
                "device": device.type,
                "strides": list(own.strides or ()),
                "shares_with": len(own.shares_with),
            }
            data["facts"].setdefault(list(cpu_ref.result.metadata).index(name), {})[fact] = expected[fact]

    outputs, inputs, state = data.pop("compared"), data.pop("inputs"), data["state"]
    data["state"] = len(state)
    for key, mismatch in _wrong_values(finding).items():
        kind, names = key.kind.name.lower(), outputs if key.kind is ValueKind.OUTPUT else inputs
        if key.kind is ValueKind.INPUT and key.name in state:
            kind, names = "state", state
        if key.is_gradient and any(check["of"] == kind for check in data["checks"]):
            continue  # a compiled graph allows only one backward pass
        if (
            key not in cpu_ref.result.values
            or key.name not in names
            or (key.is_input and key in cpu_ref.result.numbers)
        ):
            raise CannotReproduce(f"a script cannot check {key}")
        own = cpu_ref.result.values[key]
        # After a wrong shape, no rule has judged the values. This one accepts any.
        values = as_array(own)
        used = mismatch.rule or rule.Rule(values, values, values, None, np.zeros(1), np.full(1, np.inf))
        fields = {name: _storable(value) for name, value in vars(used).items()}
        check = {"label": str(key), "of": kind, "at": names.index(key.name), "rule": fields}
        data["checks"].append({**check, "shape": list(own.shape), "dtype": own.dtype})


def _storable(value: Any) -> Any:
    """`weights_only` loads tensors and Python's numbers, but not numpy's."""
    return (
        torch.from_numpy(value.copy())
        if isinstance(value, np.ndarray)
        else value.item()
        if isinstance(value, np.generic)
        else value
    )
