"""The number of cards that a test asks for through a decorator of torch_npu or PyTorch.

These count the cards only when the test runs, and a worker that has one would skip it on a machine that has many.
"""

from collections.abc import Iterator
from typing import Any

import pytest

_TORCH_NPU = "torch_npu/testing/common_distributed.py"
_PYTORCH = "torch/testing/_internal/common_distributed.py"
_DTENSOR = "torch/testing/_internal/distributed/_tensor/common_dtensor.py"
# The file of a decorator, and its parameter that holds the count: skipIfUnsupportMultiNPU, and skip_if_lt_x_gpu.
_COUNTS = ((_TORCH_NPU, "npu_number_needed"), (_PYTORCH, "x"))
# The file of a decorator that wants a card for each rank, and a name that its wrapper uses: with_comms, and
# skip_if_no_gpu.
_ONE_FOR_EACH_RANK = ((_TORCH_NPU, "init_pg"), (_DTENSOR, "init_pg"), (_PYTORCH, "no_cuda"))


def cards_asked_for(item: pytest.Item) -> int:
    test = getattr(item, "function", None)
    counts = [count for wrapper in _wrappers(test) for count in _counts(wrapper, item)]
    counts.append(getattr(test, "_required_world_size", None))
    return max([1, *(count for count in counts if isinstance(count, int))])


def _wrappers(function: Any) -> Iterator[Any]:
    while hasattr(function, "__wrapped__") and hasattr(function, "__code__"):
        yield function
        function = function.__wrapped__


def _counts(wrapper: Any, item: pytest.Item) -> Iterator[object]:
    code = wrapper.__code__
    for file, parameter in _COUNTS:
        if code.co_filename.endswith(file) and parameter in code.co_freevars:
            yield wrapper.__closure__[code.co_freevars.index(parameter)].cell_contents
    for file, name in _ONE_FOR_EACH_RANK:
        if code.co_filename.endswith(file) and name in (*code.co_names, *code.co_consts):
            yield getattr(getattr(item, "instance", None), "world_size", None)
