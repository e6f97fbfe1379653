"""Replaces the timing of a kernel's tilings with a comparison of their results.

On a card any tiling may be the fastest, so it is an error if two of them disagree by more than rounding.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from npu_emulator import streams
from npu_emulator.host_memory import on_host, plain_cpu_operators
from npu_emulator.triton.builder import OverBudget, builder, memory_of
from npu_emulator.triton.compiler import refuse_cpp_wrapper

_TILINGS_COMPARED = 3
_ACCESSES_ALLOWED = 200  # loads and stores, for each tiling after the coarsest


class TilingsDisagree(RuntimeError):
    """The result of a generated kernel depends on which tiling is the fastest."""


@dataclass(frozen=True)
class _Candidate:
    key: object  # what the tuner knows it by
    tiling: dict[str, Any]
    launch: Callable[[], object]

    @property
    def blocks(self) -> dict[str, int]:
        return {name: size for name, size in self.tiling.items() if "BLOCK" in name}

    @property
    def tile(self) -> int:
        return math.prod(size for name, size in self.blocks.items() if f"{name}_SUB" not in self.blocks)


def install_default(module: ModuleType) -> None:
    def timings(tuner: Any, *arguments: Any, **keywords: Any) -> dict[object, float]:
        candidates = []
        for entry in tuner.compiled_candidate_entries:
            candidate = entry["candidate"]
            values = tuner._build_runtime_launch_args(arguments, [size for _, size in candidate["runtime_blocks"]])
            launch = functools.partial(entry["launcher"], *values, **keywords, stream=0)
            candidates.append(_Candidate(candidate["candidate_id"], candidate["full_config"], launch))
        return {_compare(tuner, arguments, candidates): 1.0}

    module.NPUCachingAutotuner._benchmark_candidate_entries = timings
    module.NPUCachingAutotuner.save_npu_kernel = refuse_cpp_wrapper


def install_experimental(module: ModuleType) -> None:
    def timings(tuner: Any, *arguments: Any, **keywords: Any) -> dict[object, float]:
        candidates = [
            _Candidate(launcher, launcher.config.kwargs, functools.partial(launcher, *arguments, **keywords, stream=0))
            for launcher in tuner.launchers
        ]
        return {_compare(tuner, arguments, candidates): 1.0}

    module.NPUCachingAutotuner._benchmark_all_configs_npu = timings


def install_for_templates(module: ModuleType) -> None:
    """Each choice of a template runs once. Timing it would repeat it hundreds of times."""
    from torch._inductor.runtime.benchmarking import benchmarker

    def once(launch: Callable[[], object], *arguments: Any, **keywords: Any) -> float:
        launch()
        return 1.0

    vars(benchmarker).update(benchmark_gpu=once)


def _compare(tuner: Any, arguments: Sequence[Any], candidates: list[_Candidate]) -> object:
    """The key of the coarsest tiling, which is the quickest to interpret. The arguments' memory ends as it began."""
    tuner.save_cache_hook = None  # a remembered winner would end the comparison in every later run
    streams.drain()
    tensors = [each for each in arguments if isinstance(each, Tensor) and each.numel()]
    coarsest, *others = sorted(candidates, key=lambda candidate: candidate.tile, reverse=True)
    expected = _results(coarsest, tensors, math.inf)
    smallest = coarsest.tile * builder.accesses / _ACCESSES_ALLOWED  # the cost grows with the number of tiles
    # The next coarsest is tried whatever it costs, so that a large kernel is compared too.
    affordable = [each for each in others if each.tile >= smallest] or others[:1]
    budget = max(2 * _ACCESSES_ALLOWED, 4 * builder.accesses)
    steps = _TILINGS_COMPARED - 1
    for position in sorted({(len(affordable) - 1) * step // steps for step in range(1, steps + 1)}) if others else ():
        try:
            found = _results(affordable[position], tensors, budget)
        except OverBudget:
            continue
        with plain_cpu_operators():
            agree = all(map(_agree, expected, found))
        if not agree:
            raise TilingsDisagree(
                f"the result of {tuner.fn.__name__} depends on the tiling: {coarsest.blocks} and "
                f"{affordable[position].blocks} disagree\n{tuner.fn.src}"
            )
    return coarsest.key


def _results(candidate: _Candidate, tensors: list[Tensor], budget: float) -> list[Tensor]:
    """Each argument's whole storage after a launch."""
    memories = list(map(memory_of, tensors))
    saved = [memory.copy() for memory in memories]
    builder.accesses, builder.budget = 0, budget
    try:
        try:
            candidate.launch()
        finally:
            streams.drain()  # a launcher may queue a copy after its kernel
        with plain_cpu_operators():
            return [each.new_empty(0).set_(each.untyped_storage().clone()) for each in map(on_host, tensors)]
    finally:
        builder.budget = math.inf
        for memory, content in zip(memories, saved, strict=True):
            memory[:] = content


def _agree(left: Tensor, right: Tensor) -> bool:
    if not left.is_floating_point():
        return torch.equal(left, right)
    tolerance = max(1e-3, 4 * torch.finfo(left.dtype).eps)
    scale = left.float().nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(left.float(), right.float(), tolerance, tolerance * scale, equal_nan=True)
