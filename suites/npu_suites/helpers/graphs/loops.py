"""Runs the steps of a loop on the CPU without compiling, and on the device with compiled graphs, and compares them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from npu_conformance import CPU, CheckFailed, Outcome, OutsideLimits, Target, graph_capture, with_root_cause
from npu_suites.helpers.compiling import Compile, not_compiled
from npu_suites.helpers.graphs.exact import Numbers, on_host, require_equal

Step = Callable[[int], Any]  # takes the number of the step, and returns what a user would read after it

PERIOD = 3  # every loop repeats its shapes and branches after this many steps
_STEPS_UNTIL_STEADY = 4 * PERIOD  # each graph of a branch warms up and is captured in a step of its own


@dataclass(frozen=True)
class Loop:
    """`set_up(compile, numbers)` builds a model, and returns the function that does one step."""

    set_up: Callable[[Compile, Numbers], Step]
    replays: bool = True  # False where PyTorch documents that it may run the code without a graph
    marks_steps: bool = False  # needed where a step calls more than one compiled function
    trains: bool = False
    recaptures: bool = False


LOOPS: dict[str, Loop] = {}


def loop(**properties: bool) -> Callable[[Callable[[Compile, Numbers], Step]], None]:
    def register(set_up: Callable[[Compile, Numbers], Step]) -> None:
        LOOPS[set_up.__name__] = Loop(set_up, **properties)

    return register


def check_loop(target: Target, device: torch.device, compile: Compile, loop: Loop) -> None:
    """Each step is right, while the outputs of the step before are still alive. The last steps capture nothing."""
    __tracebackhide__ = True
    with torch.set_grad_enabled(loop.trains):
        plain = loop.set_up(not_compiled, Numbers(CPU))
        compiled = loop.set_up(compile, Numbers(device))
        for number in range(_STEPS_UNTIL_STEADY + PERIOD):
            expected = plain(number)
            if loop.marks_steps:
                graph_capture.begin_step(target)
            with graph_capture.graph_events(target) as events:
                outputs, values = _run(compiled, number)  # noqa: RUF059
            require_equal(values, expected, f"the result of step {number}", Outcome.WRONG_COMPILED)
            if number >= _STEPS_UNTIL_STEADY and not loop.recaptures:
                assert graph_capture.CAPTURE not in events, f"step {number} still captures: {events}"
                assert graph_capture.REPLAY in events or not loop.replays, f"step {number} replays no graph"


def _run(step: Step, number: int) -> tuple[Any, Any]:
    try:
        outputs = step(number)
        return outputs, on_host(outputs)
    except (CheckFailed, OutsideLimits):
        raise
    except Exception as error:
        raise CheckFailed(Outcome.ERROR_COMPILED, f"step {number} raised {with_root_cause(error)}") from error
