"""Compiled code may use the device's own API: streams, events, autocast blocks, questions and other cards."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from npu_conformance import CheckFailed, Outcome, Target
from npu_suites.helpers.api import namespace
from npu_suites.helpers.api.namespace import module_of
from npu_suites.helpers.compiling import Compile, by_name
from npu_suites.helpers.graphs.exact import Numbers, require_equal
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.compile, standard]
fixture = namespace.fixture


# Each of these computes `(x * 2 + 1) * x`, and orders its streams correctly.


def waits_for_streams(npu: Any, side: Any, x: Tensor) -> Tensor:
    doubled, main = x * 2, npu.current_stream()
    side.wait_stream(main)
    with npu.stream(side):
        shifted = doubled + 1
    main.wait_stream(side)
    return shifted * x


def waits_for_events(npu: Any, side: Any, x: Tensor) -> Tensor:
    doubled, ready, done = x * 2, npu.Event(), npu.Event()
    ready.record()
    with npu.stream(side):
        ready.wait()
        shifted = doubled + 1
        done.record()
    done.wait()
    return shifted * x


def waits_for_the_card(npu: Any, side: Any, x: Tensor) -> Tensor:
    doubled = x * 2
    npu.synchronize()
    with npu.stream(side):
        shifted = doubled + 1
    side.synchronize()
    return shifted * x


STREAM_USES = by_name(waits_for_streams, waits_for_events, waits_for_the_card)


@pytest.mark.parametrize("use", STREAM_USES)
def test_block_on_another_stream(
    npu: Any, npu_target: Target, npu_compile: Compile, npu_device: torch.device, use: str
) -> None:
    """The values are right, and afterwards the caller's stream is the current one, whichever that was."""
    if npu_target.name == "sim":
        pytest.skip("the simulator compiles with Inductor's code for the CPU, which has no streams")
    compiled, side, numbers = npu_compile(STREAM_USES[use]), npu.Stream(), Numbers()
    for callers in (npu.current_stream(), npu.Stream()):
        x = numbers()
        with npu.stream(callers):
            output = compiled(module_of(npu), side, x.to(npu_device))
            assert npu.current_stream() == callers
            require_equal(output, (x * 2 + 1) * x, "the result", Outcome.WRONG_COMPILED)


QUESTIONS: dict[str, Callable[[Any], Any]] = {
    "is_available": lambda npu: npu.is_available(),
    "device_count": lambda npu: npu.device_count(),
    "current_device": lambda npu: npu.current_device(),
    "is_bf16_supported": lambda npu: npu.is_bf16_supported(),
    "total_memory": lambda npu: npu.get_device_properties(0).total_memory >> 30,
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_question_about_the_device(npu: Any, npu_compile: Compile, npu_device: torch.device, question: str) -> None:
    """It may break the graph."""

    def add_the_answer(module: Any, x: Tensor) -> Tensor:
        return x * 2 + int(QUESTIONS[question](module))

    expected = 2 + int(QUESTIONS[question](npu))
    assert npu_compile(add_the_answer)(module_of(npu), torch.ones(3).to(npu_device)).tolist() == [expected] * 3


@pytest.mark.npu_cards(2)
def test_tensors_of_a_card_that_is_not_current(npu: Any, npu_compile: Compile, npu_devices: list[torch.device]) -> None:
    """The result is on the card of the inputs, and neither compiling nor running changes the current card."""
    compiled, x = npu_compile(lambda x: (x * x + 1).sum(1), fullgraph=True), Numbers()()
    for current, other in (npu_devices, npu_devices[::-1], npu_devices):
        with npu.device(current):
            output = compiled(x.to(other))
            assert npu.current_device() == current.index
        if output.device != other:
            raise CheckFailed(Outcome.WRONG_COMPILED, f"the input is on {other}, and the result on {output.device}")
        require_equal(output, (x * x + 1).sum(1), "the result", Outcome.WRONG_COMPILED)


@pytest.mark.parametrize(
    "arguments", [{}, {"dtype": torch.bfloat16}, {"enabled": False}], ids=["default", "bfloat16", "off"]
)
@pytest.mark.filterwarnings("ignore:.*amp.autocast.* is deprecated")
def test_the_autocast_block_of_the_device(
    npu: Any, npu_compile: Compile, npu_device: torch.device, arguments: dict[str, Any]
) -> None:
    def layers(module: Any, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        with module.amp.autocast(**arguments):
            inside = F.linear(x, weight)
        return inside * 2, F.linear(x, weight) * 2

    if not hasattr(module_of(npu), "amp"):
        namespace.lacks("amp")
    numbers = Numbers(npu_device)
    given = module_of(npu), numbers(), numbers()
    require_equal(npu_compile(layers, fullgraph=True)(*given), layers(*given), "the result", Outcome.WRONG_COMPILED)
