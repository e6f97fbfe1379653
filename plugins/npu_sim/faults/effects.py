"""What faults do. Each effect calls `fire` before it acts, and only if there is something to change.

The catalogue is read by processes that must not import torch, so this file imports it inside functions only.
"""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from npu_sim import native

if TYPE_CHECKING:
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class Call:
    """One call of an eager operator or a generated kernel. An effect returns what the caller is to get."""

    name: str
    device: torch.device
    inputs: list[Tensor]  # the arguments on the card that it only reads
    written: list[Tensor]  # those that it writes to
    run: Callable[[], Any]  # does the real work, and returns its result
    fire: Callable[[], None]
    kept: list[Any] = field(default_factory=list)  # lives as long as the fault is planted
    arguments: dict[str, Any] = field(default_factory=dict)  # of an eager operator, by name, without its defaults


Effect = Callable[[Call], Any]


def tensors_in(tree: Any) -> list[Tensor]:
    import torch
    from torch.utils._pytree import tree_leaves

    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


# Wrong results


def in_place(change: Callable[[Tensor], object], when: Callable[[Tensor], bool] = lambda tensor: True) -> Effect:
    """An effect that applies `change` to each output for which `when` holds."""

    def effect(call: Call) -> Any:
        result = call.run()
        for output in tensors_in(result) or call.written:
            if output.numel() and when(output):
                call.fire()
                change(_writable(output))
        return result

    return effect


def replacing(change: Callable[[Tensor], Tensor], min_numel: int = 0) -> Effect:
    """An effect that returns `change(output)` for each output that the operator allocated itself."""

    def effect(call: Call) -> Any:
        import torch
        from torch.utils._pytree import tree_map_only

        def replace(output: Tensor) -> Tensor:
            if output.numel() < min_numel or any(output is given for given in call.written):
                return output
            call.fire()
            return change(output)

        return tree_map_only(torch.Tensor, replace, call.run())

    return effect


def _writable(tensor: Tensor) -> Tensor:
    """The same elements, once each, and hidden from autograd, as they are for a kernel."""
    sizes = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.data.as_strided(sizes, tensor.stride())


def make_wrong(tensor: Tensor) -> None:
    import torch

    if tensor.is_floating_point() or tensor.is_complex():
        tensor.add_(tensor.abs() + 1)  # no finite value, however large, stays as it was
    elif tensor.dtype == torch.bool:
        tensor.logical_not_()
    else:
        tensor.add_(1)


def make_last_element_wrong(tensor: Tensor) -> None:
    make_wrong(tensor[(-1,) * tensor.dim()])


def scaled_float32(factor: float) -> Effect:
    return in_place(lambda tensor: tensor.mul_(factor), when=lambda tensor: str(tensor.dtype) == "torch.float32")


def has_nan(tensor: Tensor) -> bool:
    return bool(tensor.isnan().any())


def zero_nans(tensor: Tensor) -> None:
    tensor.masked_fill_(tensor.isnan(), 0)


def in_other_dtype(tensor: Tensor) -> Tensor:
    import torch

    return tensor.double() if tensor.dtype == torch.float32 else tensor.float()


def with_gaps(tensor: Tensor) -> Tensor:
    return tensor.new_empty((*tensor.shape, 2))[..., 0].copy_(tensor).data


def clobber_input(call: Call) -> Any:
    result = call.run()
    if first := [tensor for tensor in call.inputs if tensor.numel()][:1]:
        call.fire()
        make_wrong(_writable(first[0]))
    return result


# Errors and warnings


def _aclnn_name(call: Call) -> str:
    return "aclnn" + call.name.title().replace("_", "")


def _error_suffix(call: Call, code: str) -> str:
    now = time.strftime("%Y-%m-%d-%H:%M:%S")
    return f"\n[ERROR] {now} (PID:{os.getpid()}, Device:{call.device.index}, RankID:-1) {code}"


def refuse_dtype(call: Call) -> NoReturn:
    call.fire()
    dtype = next((str(tensor.dtype).removeprefix("torch.") for tensor in call.inputs + call.written), "float32")
    cann_dtype = {"float32": "float", "float64": "double", "bfloat16": "bf16"}.get(dtype, dtype).upper()
    raise NotImplementedError(
        f"call {_aclnn_name(call)} failed: Tensor self not implemented for DT_{cann_dtype}."
        + _error_suffix(call, "ERR01007 OPS feature not supported")
    )


def raise_error(call: Call) -> NoReturn:
    call.fire()
    raise RuntimeError(
        f"NPU function error: call {_aclnn_name(call)} failed, error code is 561000"
        + _error_suffix(call, "ERR00100 PTA call acl api failed")
    )


def warn_of_fallback(call: Call) -> Any:
    call.fire()
    if call.name not in call.kept:
        call.kept.append(call.name)
        line = (
            f"CAUTION: The operator 'aten::{call.name}' is not currently supported on the NPU backend "
            "and will fall back to run on the CPU.\n"
        )
        os.write(2, line.encode())
    return call.run()


# Harm to the process


def crash(call: Call) -> None:
    call.fire()
    ctypes.string_at(0)


def hang(call: Call) -> NoReturn:
    call.fire()
    while True:
        time.sleep(3600)


def hang_with_gil(call: Call) -> NoReturn:
    call.fire()
    mutex = ctypes.create_string_buffer(128)  # all zeros is an unlocked mutex
    while True:  # PyDLL keeps the GIL, and no signal ends the wait for a mutex that this thread already holds
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)


def leak(call: Call) -> Any:
    import torch

    call.fire()
    call.kept.append(torch.empty(1 << 20, dtype=torch.uint8, device=call.device))
    return call.run()


def poisoning(*, silent: bool) -> Effect:
    """The call itself is dropped. As behind a task queue, its error surfaces later."""

    def effect(call: Call) -> Any:
        if native.extension().is_poisoned(call.device.index):
            return call.run()
        call.fire()
        native.poison(silent=True)
        try:
            return call.run()
        finally:
            native.poison(silent)

    return effect


def kill_card(index: int, fire: Callable[[], None]) -> None:
    native.extension().poison(index, on_use=fire)


# The compiler


def fail_to_compile(graph: torch.fx.GraphModule, fire: Callable[[], None]) -> NoReturn:
    fire()
    raise RuntimeError("the simulated npu's kernel compiler failed (the fault compile-error is planted)")


def fall_back(graph: torch.fx.GraphModule, fire: Callable[[], None]) -> None:
    """Fires when the compiled code runs, which may be in another process, from the cache."""
    import torch

    for node in graph.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and tensors_in(node.meta.get("val")):
            node.meta["should_fallback"] = True
