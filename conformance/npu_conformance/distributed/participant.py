"""One rank's part in one collective."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from npu_conformance.distributed.buffers import Buffer, filled
from npu_conformance.distributed.collective import PREMUL_FACTOR, Collective, Expected
from npu_conformance.torch_internals.distributed import coalescing, premul_sum


class Participant:
    """Makes the tensors of a call and remembers what each must hold. All ranks here are counted within the group.

    Every rank can compute the values of every other, so no result of a collective is needed to judge one.
    """

    def __init__(self, collective: Collective, device: torch.device, group: Any, seed: int) -> None:
        self._collective, self._device, self._seed, self.group = collective, device, seed, group
        self._members = dist.get_process_group_ranks(group or dist.group.WORLD)
        self.rank, self.size = self._members.index(dist.get_rank()), len(self._members)
        self.ranks, self.root = range(self.size), self.size - 1
        self._buffers: list[Buffer] = []

    def values(self, rank: int, part: int = 0, times: int = 1) -> Tensor:
        """What a rank holds. `times` multiplies the number of rows."""
        shape = self._collective.shape
        seed = self._seed + 1000 * self._members[rank] + part
        return self._collective.values(seed, self.size, (shape[0] * times, *shape[1:]) if shape else ())

    def reduced(self, part: int = 0, times: int = 1) -> Expected:
        return self._collective.reduced([self.values(rank, part, times) for rank in self.ranks])

    def input(self, values: Tensor) -> Tensor:
        expected = Expected(values) if self._collective.checks_inputs else None
        return self._add("an input was changed", values, expected, self._collective.inputs)

    def output(self, expected: Tensor | Expected) -> Tensor:
        expected = Expected(expected) if isinstance(expected, Tensor) else expected
        before = filled(expected.values, self._collective.dtype)
        return self._add("an output is wrong", before, expected, self._collective.outputs)

    def in_place(self, values: Tensor, expected: Expected | None) -> Tensor:
        """With None, PyTorch promises nothing about the values that it holds afterwards."""
        return self._add("the tensor is wrong", values, expected, self._collective.outputs)

    def _add(self, name: str, values: Tensor, expected: Expected | None, layout: str) -> Tensor:
        self._buffers.append(Buffer(name, values, expected, layout, self._device))
        return self._buffers[-1].tensor

    def op(self) -> Any:
        match self._collective.op:
            case "PREMUL_SUM":
                return premul_sum(PREMUL_FACTOR)
            case "PREMUL_SUM_tensor":
                return premul_sum(torch.tensor([PREMUL_FACTOR], dtype=self._collective.dtype).to(self._device))
            case name:
                return getattr(dist.ReduceOp, name)

    def peer(self, keyword: str, rank: int) -> dict[str, Any]:
        """The keyword argument that names a rank as `src`, `dst` or `peer`."""
        rank %= self.size
        return {f"group_{keyword}": rank} if self._collective.by_group_rank else {keyword: self._members[rank]}

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        work = function(*args, **kwargs, group=self.group, async_op=self._collective.async_op)
        if self._collective.async_op:
            work.wait()

    def coalescing(self) -> contextlib.AbstractContextManager[None]:
        return coalescing(self.group, self._collective.async_op)

    def problems(self) -> list[str]:
        return [problem for buffer in self._buffers for problem in buffer.problems()]
