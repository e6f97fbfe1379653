"""Assembles the script and its data: the inputs, and what the CPU expects of the part that went wrong."""

import inspect
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.check.results import Finding
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.execute.outputs import TensorMetadata, ValueKey, ValueKind, gradient_weights
from npu_conformance.oracle.judge import Mismatch
from npu_conformance.oracle.reference import as_array
from npu_conformance.oracle.tolerance import mean_share_allowed
from npu_conformance.repro import replay
from npu_conformance.repro.sources import CannotReproduce, literal, own_source, traced_source
from npu_conformance.targets import Target
from npu_conformance.utils.byte_sizes import format_size
from npu_conformance.utils.trees import named_leaves

_LARGEST_DATA = 32 << 20

_TEMPLATE = '''\
"""Reproduces one failure found by pytest-npu. Exits with a status other than 0 while the defect is there."""

TEST = {test!r}
FAILURE = {summary!r}

import dataclasses
import os
import sys
from collections.abc import Callable
from typing import Any

{preamble}

DEVICE = {device!r}
DATA = torch.load(os.path.splitext(os.path.abspath(__file__))[0] + ".pt", weights_only=True)
CONSTANTS = [constant.to(DEVICE) for constant in DATA["constants"]]


{functions}


# From here on, every such script is the same.


{replay}

problems = replay({subject}, DATA, DEVICE, globals())
print("\\n".join(problems) or "The result is right.")
sys.exit(1 if problems else 0)
'''


def write_repro(test: str, finding: Finding, target: Target, device: torch.device) -> tuple[str, bytes]:
    """The script, and the .pt file that belongs beside it under the same name. Raises CannotReproduce."""
    finding = finding.in_pack or finding
    case = finding.case
    if finding.cpu_ref is None:
        raise CannotReproduce("the failure belongs to no single call")
    size = sum(tensor.untyped_storage().nbytes() for tensor in named_tensors(case.args, case.kwargs).values())
    if size > _LARGEST_DATA:
        raise CannotReproduce(f"its inputs take {format_size(size)}")
    data: dict[str, Any] = {"constants": [], "facts": {}, "checks": [], "weights": {}}
    functions = _functions(finding, case, device if case.reference else CPU, data)
    _expectations(finding, data, device)
    data["raised"] = not finding.mismatches
    how, subject = finding.compiled_with, "function"
    if how:
        subject = f"torch.compile(function, **{literal(target.compile_arguments(how.backend, how.arguments))})"
    script = _TEMPLATE.format(
        test=test,
        summary=f"{finding.outcome}: {finding.summary}",
        preamble=target.script_preamble(how.backend if how else None),
        device=str(device),
        functions="\n\n\n".join(functions),
        replay=inspect.getsource(replay).partition("import torch\n")[2].strip() + "\n",
        subject=subject,
    )
    buffer = io.BytesIO()
    torch.save(data, buffer)
    return script, buffer.getvalue()


def _functions(finding: Finding, case: Case, traced_on: torch.device, data: dict[str, Any]) -> list[str]:
    """Also fills in the calls, whose form depends on that of the function."""
    is_flat = not case.kwargs and all(isinstance(each, (torch.Tensor, int, float, str)) for each in case.args)
    source = own_source(case.function) if is_flat else None

    def parameters(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {f"args[{at}]": value for at, value in enumerate(args)} if source else dict(named_tensors(args, kwargs))

    def trace(each: Case, constants: list[torch.Tensor]) -> str:
        args, kwargs = place_arguments(each, Placement(traced_on))
        call = partial(each.function, *args, **kwargs)
        return traced_source("function", list(parameters(args, kwargs).values()), call, constants)

    function = source or trace(case, data["constants"])
    earlier = finding.compiled_with.earlier_calls if finding.compiled_with else []
    replayed = [each for each in earlier if source or trace(each, []) == function]
    data["calls"] = [list(parameters(*place_arguments(each, Placement(CPU))).values()) for each in (*replayed, case)]
    named = parameters(case.args, case.kwargs)
    data["inputs"] = list(named)
    data["on_host"] = [
        at for at, value in enumerate(named.values()) if any(value is each for each in case.host_tensors)
    ]

    args, kwargs = place_arguments(case, Placement(CPU))
    output = (case.reference or case.function)(*args, **kwargs)
    outputs = [leaf for _, leaf in named_leaves(output, "output")]
    functions, differentiated, comparable = [function], output, output
    if case.differentiate and any(key.kind is ValueKind.GRADIENT for key in _wrong_values(finding)):
        differentiated = case.differentiate(output)
        functions.append(
            traced_source("differentiated", outputs, partial(case.differentiate, output), data["constants"])
        )
    for at, (_, root) in enumerate(named_leaves(differentiated, "output")):
        if isinstance(root, torch.Tensor) and root.requires_grad:
            data["weights"][at] = gradient_weights(root, at)
    if case.compare_instead and any(key.kind is ValueKind.OUTPUT for key in _wrong_values(finding)):
        call: Callable[[], Any] = partial(case.compare_instead, output, *args, **kwargs)
        comparable = call()
        functions.append(
            traced_source("comparable", [*outputs, *parameters(args, kwargs).values()], call, data["constants"])
        )
    data["outputs"] = len(outputs)
    data["compared"] = [name for name, _ in named_leaves(comparable, "output")]
    return functions


def _wrong_values(finding: Finding) -> dict[ValueKey, Mismatch]:
    return {mismatch.element.key: mismatch for mismatch in finding.mismatches if mismatch.element}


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

    outputs, inputs = data.pop("compared"), data.pop("inputs")
    for key, mismatch in _wrong_values(finding).items():
        kind, at = key.kind.name.lower(), (outputs if key.kind is ValueKind.OUTPUT else inputs).index(key.name)
        if key.kind is ValueKind.GRADIENT and any(check["of"] == kind for check in data["checks"]):
            continue  # a compiled graph allows only one backward pass
        own, reference = cpu_ref.expected(key)
        wide = torch.from_numpy(as_array(reference)).reshape(reference.shape)
        bound, mean = torch.from_numpy(mismatch.bounds), mean_share_allowed(own.numel())
        data["checks"].append(
            {"label": str(key), "of": kind, "at": at, "cpu": own, "reference": wide, "bound": bound, "mean": mean}
        )
