"""Faults in the machinery around generated kernels: arguments, guards, the cache and replay.

None changes what Inductor makes of a graph, so faulty and clean runs share its caches and cannot corrupt them. The
catalogue is read by processes that must not import torch, so this file imports it inside functions only.
"""

import functools
from collections.abc import Callable
from typing import Any

from npu_sim.faults.effects import tensors_in
from npu_sim.faults.replacements import Fire, Real, Row, add_fault

FAULTS: list[Row] = []
fault = functools.partial(add_fault, FAULTS)

Launch = Callable[[list[Any]], Any]  # takes a graph's inputs, and empties the list

_COMPILE = "torch:_TorchCompileInductorWrapper.__call__"
_CACHE_HIT = "torch._inductor.output_code:CompiledFxGraph.after_deserialization"
_READY = "torch._inductor.output_code:CompiledFxGraph.post_compile"  # follows both a compile and a cache hit


def _launch_fault(name: str, description: str) -> Callable[[Callable[[Fire, Any, Launch], Launch]], None]:
    """For a function that is given each compiled graph with its launcher, and returns the launcher to use."""

    def register(wrap: Callable[[Fire, Any, Launch], Launch]) -> None:
        @fault(name, description, _READY)
        def ready(fire: Fire, real: Real, graph: Any, *args: Any, **kwargs: Any) -> None:
            if "npu" in graph.device_types:
                graph.current_callable = wrap(fire, graph, graph.current_callable)
            real(graph, *args, **kwargs)

    return register


@_launch_fault("stale-scalar", "compiled code keeps the scalar arguments of its first call")
def _stale_scalar(fire: Fire, graph: Any, launch: Launch) -> Launch:
    first: dict[int, Any] = {}

    def faulty(inputs: list[Any]) -> Any:
        sizes = {size for tensor in tensors_in(inputs) for size in tensor.shape}
        for position, value in enumerate(inputs):
            # Dynamo passes a float that changes as a tensor on the host.
            is_scalar = value not in sizes if isinstance(value, int) else value.is_cpu and value.dim() == 0
            if is_scalar and first.setdefault(position, value) != value:
                fire()
                inputs[position] = first[position]
        return launch(inputs)

    return faulty


@_launch_fault("dynamic-launch", "compiled code raises a TypeError when it is given a symbolic size")
def _dynamic_launch(fire: Fire, graph: Any, launch: Launch) -> Launch:
    def faulty(inputs: list[Any]) -> Any:
        if any(isinstance(value, int) for value in inputs):
            fire()
            raise TypeError("the kernel's launcher takes tensors, and was given an int")
        return launch(inputs)

    return faulty


@_launch_fault("dropped-mutation", "compiled code writes to copies of its inputs")
def _dropped_mutation(fire: Fire, graph: Any, launch: Launch) -> Launch:
    def faulty(inputs: list[Any]) -> Any:
        for position in graph.mutated_input_idxs:
            fire()
            given = inputs[position].detach()
            inputs[position] = given.new_empty_strided(given.shape, given.stride()).copy_(given)
        return launch(inputs)

    return faulty


@_launch_fault("stale-replay", "under `reduce-overhead`, replays read the inputs of the call that was captured")
def _stale_replay(fire: Fire, graph: Any, launch: Launch) -> Launch:
    from torch._inductor import config

    calls: list[list[Any]] = []

    def faulty(inputs: list[Any]) -> Any:
        if len(calls) < 2:  # the warm-up and the capture
            calls.append(list(inputs))
            return launch(inputs)
        fire()
        return launch(list(calls[-1]))

    return faulty if config.triton.cudagraphs else launch


@_launch_fault("fallback-strides", "compiled code misreads an eager operator's result that is not contiguous")
def _fallback_strides(fire: Fire, graph: Any, launch: Launch) -> Launch:
    names = launch.__globals__  # of the wrapper, which checks the strides of each such result before it goes on

    def scramble(check: Callable[..., None], tensor: Any, *expected: Any) -> None:
        check(tensor, *expected)
        if str(expected[-1]).startswith("torch.ops.") and tensor is not None and not tensor.is_contiguous():
            fire()
            tensor.as_strided((tensor.numel(),), (1,)).copy_(tensor.flatten().clone())

    def faulty(inputs: list[Any]) -> Any:
        checks: dict[str, Any] = {
            name: names[name] for name in ("assert_size_stride", "assert_tensor_metadata") if name in names
        }
        names.update({name: functools.partial(scramble, check) for name, check in checks.items()})
        try:
            return launch(inputs)
        finally:
            names.update(checks)

    return faulty


@fault("recompiles", "the backend fixes every symbolic size, so each new shape compiles again", _COMPILE)
def _recompiles(fire: Fire, real: Real, backend: Any, graph: Any, inputs: list[Any], **options: Any) -> Any:
    import torch

    compiled = real(backend, graph, inputs, **options)
    for size in (value for value in inputs if isinstance(value, torch.SymInt)):
        fire()
        int(size)  # adds a guard
    return compiled


@fault("gelu-formula", "compiled `gelu` uses the tanh formula, whichever is asked for", _COMPILE)
def _gelu_formula(fire: Fire, real: Real, backend: Any, graph: Any, inputs: list[Any], **options: Any) -> Any:
    import torch

    for node in graph.graph.nodes:
        if node.target is torch.nn.functional.gelu and node.kwargs.get("approximate") != "tanh":
            fire()
            node.update_kwarg("approximate", "tanh")
    graph.recompile()
    return real(backend, graph, inputs, **options)


@fault("cached-constants", "a hit in the FX graph cache leaves tensor constants on the host", _CACHE_HIT)
def _cached_constants(fire: Fire, real: Real, graph: Any, *args: Any) -> Any:
    if any(tensor.device.type == "npu" for tensor in graph.constants.values()):
        fire()
        graph.constants = {name: tensor.cpu() for name, tensor in graph.constants.items()}
    return real(graph, *args)
