"""The modes under which a function runs on the CPU. `meta` takes the place of the device."""

import pytest
import torch

from npu_conformance.calls.stream import CallStream
from npu_conformance.execute.cpu_modes import on_cpu

SPELLINGS = {
    "text": lambda: "meta:0",
    "name": lambda: torch.device("meta"),
    "name and index": lambda: torch.device("meta", 0),
    "keywords": lambda: torch.device(type="meta", index=0),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_device_that_the_function_names_becomes_the_cpu(spelling):
    with on_cpu(wide=False, device_type="meta"):
        assert torch.ones(2, device=SPELLINGS[spelling]()).is_cpu


def test_nothing_is_compiled_until_the_outermost_block_of_a_mode_ends():
    graphs = []
    compiled = torch.compile(lambda x: x + 1, backend=lambda graph, inputs: graphs.append(graph) or graph)
    with CallStream(lambda call, run: run()) as mode:
        with mode:
            pass
        assert torch.cond(torch.tensor(True), torch.neg, torch.exp, (torch.ones(1),)).item() == -1
        compiled(torch.ones(1))
    assert not graphs
    compiled(torch.ones(1))
    assert len(graphs) == 1
