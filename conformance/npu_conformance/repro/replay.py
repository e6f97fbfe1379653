"""The fixed part of every repro script. What follows the imports is copied into each, after the oracle's rule."""

import dataclasses
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from npu_conformance.oracle.rule import Rule


def place(values: list[Any], device: str) -> list[Any]:
    """Copy tensors to the device with their strides, offsets and shared storage."""
    storages: dict[int, Any] = {}

    def move(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        storage = value.untyped_storage()
        if storage.data_ptr() not in storages:
            storages[storage.data_ptr()] = value.new_empty(0).set_(storage).to(device, copy=True).untyped_storage()
        moved = torch.empty(0, dtype=value.dtype, device=device)
        moved.set_(storages[storage.data_ptr()], value.storage_offset(), value.shape, value.stride())
        moved = moved.conj() if value.is_conj() else moved
        return (torch._neg_view(moved) if value.is_neg() else moved).detach().requires_grad_(value.requires_grad)

    return [move(value) for value in values]


def leaves(value: Any) -> list[Any]:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, (dict, list, tuple)):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [value]


def facts(tensor: torch.Tensor, earlier: list[Any]) -> dict[str, Any]:
    others = [each.untyped_storage().data_ptr() if torch.is_tensor(each) and each.numel() else 0 for each in earlier]
    return {
        "shape": list(tensor.shape),
        "dtype": tensor.dtype,
        "device": tensor.device.type,
        "strides": [stride if size > 1 else None for size, stride in zip(tensor.shape, tensor.stride(), strict=True)],
        "shares_with": others.count(tensor.untyped_storage().data_ptr()) if tensor.numel() else 0,
    }


def wrong_values(got: Any, check: dict[str, Any]) -> str:
    if got is None:
        return "is missing"
    got = (
        got.detach().cpu().to_dense().resolve_conj().resolve_neg()
        if torch.is_tensor(got)
        else torch.tensor(got, dtype=check["dtype"])
    )
    if (list(got.shape), got.dtype) != (check["shape"], check["dtype"]):
        return f"has shape {list(got.shape)} and {got.dtype}, not {check['shape']} and {check['dtype']}"
    fields: Any = {name: each.numpy() if torch.is_tensor(each) else each for name, each in check["rule"].items()}
    rule = Rule(**fields)
    if got.is_floating_point() or got.is_complex():
        got = got.to(torch.complex128 if got.is_complex() else torch.float64)
    actual = got.numpy().reshape(-1)
    actual = actual if rule.positions is None else actual[rule.positions]
    if not (problem := rule.problem(actual)):
        return ""
    with np.errstate(all="ignore"):
        at = int(rule.shares(actual).argmax())
    index = at if rule.positions is None else rule.positions[at]
    return f"is wrong: {problem}. At flat index {index} it is {actual[at]}, and the reference {rule.reference[at]}"


def import_operators(files: dict[str, list[list[str]]]) -> None:
    """Import the modules that register the custom operators. Each comes with the folder that it was imported from."""
    for operator, modules in files.items():
        namespace, _, name = operator.partition("::")
        errors = []
        for folder, module in modules:
            if not hasattr(getattr(torch.ops, namespace), name):
                sys.path.insert(0, folder)  # an installed package may have the same name
                try:
                    importlib.import_module(module)
                except ImportError as error:
                    errors.append(f" Importing {module} raised: {error}.")
        if not hasattr(getattr(torch.ops, namespace), name):
            print(f"{operator} is not registered. Add the import that registers it to this script.{''.join(errors)}")
            sys.exit(2)


def replay(function: Callable[..., Any], data: dict[str, Any], device: str, helpers: dict[str, Any]) -> list[str]:
    for call in data["calls"]:  # the last one failed; any before it shaped the compiled code
        inputs = place(call, device)
        inputs = [call[at] if at in data["on_host"] else value for at, value in enumerate(inputs)]
        for at, gradient_at in data["gradients"].items():
            inputs[at].grad = inputs[gradient_at]
        autocast = torch.autocast(torch.device(device).type, data["autocast"], enabled=data["autocast"] is not None)
        with torch.inference_mode(data["inference_mode"]), torch.set_grad_enabled(data["grad_enabled"]), autocast:
            outputs = leaves(function(*inputs))
        count = len(outputs) - data["state"]  # the function also returns what it assigned to its arguments
        outputs, state = outputs[:count], outputs[count:]
    if data["raised"]:  # perhaps in the backward pass, or only once a result was read
        roots = [outputs[at] for at in data["weights"]]
        torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
        for each in (*outputs, *(getattr(each, "grad", None) for each in inputs)):
            if torch.is_tensor(each):
                each.cpu()
    problems = []
    if len(outputs) != data["outputs"]:
        return [f"there are {len(outputs)} outputs, not {data['outputs']}"]
    for at, expected in data["facts"].items():
        seen = facts(outputs[at], [*{id(each): each for each in inputs}.values(), *outputs[:at]])
        problems += [
            f"output {at} has {key} {seen[key]}, not {value}" for key, value in expected.items() if seen[key] != value
        ]
    for check in data["checks"]:
        if check["of"] == "gradient":
            roots = leaves(helpers["differentiated"](*outputs)) if "differentiated" in helpers else outputs
            pairs = [
                (roots[at], weight.to(roots[at].device, roots[at].dtype)) for at, weight in data["weights"].items()
            ]
            source = inputs[check["at"]]
            [got] = torch.autograd.grad(
                [root for root, _ in pairs], source, [weight for _, weight in pairs], materialize_grads=True
            )
        elif check["of"] == "output" and "comparable" in helpers:
            on_host = [each.detach().cpu() if torch.is_tensor(each) else each for each in (*outputs, *inputs)]
            got = leaves(helpers["comparable"](*on_host))[check["at"]]
        elif check["of"] == "state":
            got = state[check["at"]]
        elif check["of"] == "storage":
            got = inputs[check["at"]].new_empty(0).set_(inputs[check["at"]].untyped_storage())[: check["shape"][0]]
        else:
            got = (outputs if check["of"] == "output" else inputs)[check["at"]]
        if problem := wrong_values(got, check):
            problems.append(f"{check['label']} {problem}")
    return problems
