"""Device graphs, on the targets that have them."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from npu_conformance.errors import CheckFailed, OutsideLimits
from npu_conformance.execute.compiled import is_inductor
from npu_conformance.targets.ascend import AscendTarget, features
from npu_conformance.targets.base import Target
from npu_conformance.torch_internals import inductor
from npu_reports.outcomes import Outcome

CAPTURE, UPDATE, REPLAY = "capture", "update", "replay"
_METHODS = {"capture_end": CAPTURE, "update": UPDATE, "replay": REPLAY}
_WARM_UP_CALLS = 3

CALLS_UNTIL_STEADY = 2  # the first warms up, and the second captures


def graph_class(target: Target) -> Any:
    """`NPUGraph` or `CUDAGraph`. Skips the test on a target that has neither."""
    if isinstance(target, AscendTarget):
        features.require(target, features.GRAPH_CAPTURE)
    found = getattr(target.module, f"{target.device_type.upper()}Graph", None)
    if found is None:
        raise OutsideLimits(f"the {target.name} target has no graph capture")
    return found


def torch_npu_name(target: Target, name: str) -> Any:
    """A part of torch_npu's graph API, such as "npu:NPUGraph.update": a module of the package, then attributes.

    A release from before the ascendc backend may lack it, and the test then skips. A later one must have it.
    """
    features.require(target, features.GRAPH_CAPTURE)
    module, _, attributes = f"torch_npu.{name}".replace(".:", ":").partition(":")
    found = importlib.import_module(module) if importlib.util.find_spec(module) else None
    for attribute in filter(None, attributes.split(".")):
        found = getattr(found, attribute, None)
    if found is not None:
        return found
    missing = f"{module}.{attributes}".rstrip(".")
    if features.has(target, features.backend("ascendc")):
        raise CheckFailed(Outcome.FAIL, f"{missing} does not exist")
    raise OutsideLimits(f"this release has no {missing}")


def begin_step(target: Target) -> None:
    """Tell the compiled graphs that the outputs of the last step are no longer needed."""
    getattr(torch.compiler, f"{target.device_type}graph_mark_step_begin")()


def inductor_settings(settings: dict[str, Any]) -> contextlib.AbstractContextManager[Any]:
    """Graphs read some of Inductor's settings when they run, where the options of `torch.compile` do not apply."""
    return inductor.config().patch(settings)


def require_capturing_backend(target: Target, backend: str) -> None:
    graph_class(target)
    if not is_inductor(target, backend) and backend not in ("npugraphs", "cudagraphs"):
        raise OutsideLimits(f"the {backend} backend does not capture graphs")


def reduce_overhead(target: Target, backend: str) -> dict[str, Any]:
    """Keywords for `torch.compile`. Only Inductor takes a mode."""
    return {"fullgraph": True, "mode": "reduce-overhead"} if is_inductor(target, backend) else {"fullgraph": True}


@contextlib.contextmanager
def graph_events(target: Target) -> Iterator[list[str]]:
    """Lists each capture, update and replay, in order. A backend may stop capturing without an error."""
    graph, events = graph_class(target), []

    def noting(event: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            events.append(event)
            return method(*args, **kwargs)

        return call

    with contextlib.ExitStack() as patches:
        for name, event in _METHODS.items():
            if hasattr(graph, name):
                patches.enter_context(mock.patch.object(graph, name, noting(event, getattr(graph, name))))
        yield events


class Replayer:
    """Captures `function` on copies of `example`. A call copies arguments in, replays, and copies the result out."""

    def __init__(
        self, target: Target, function: Callable[..., torch.Tensor], *example: torch.Tensor, pool: Any = None
    ) -> None:
        device = target.module
        self.graph = graph_class(target)()
        self._inputs = [tensor.clone() for tensor in example]
        side = device.Stream()
        side.wait_stream(device.current_stream())
        with device.stream(side):
            for _ in range(_WARM_UP_CALLS):
                function(*self._inputs)
        device.current_stream().wait_stream(side)
        with device.graph(self.graph, pool=pool):
            self._output = function(*self._inputs)

    def __call__(self, *arguments: torch.Tensor) -> torch.Tensor:
        for captured, argument in zip(self._inputs, arguments, strict=True):
            captured.copy_(argument)
        self.graph.replay()
        return self._output.clone()
