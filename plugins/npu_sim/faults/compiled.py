"""Faults in generated kernels and in the compiler.

A kernel fault acts at launch and leaves the generated code alone, so faulty and clean runs share Inductor's caches and
cannot corrupt them. A compiler fault changes the code, so it enters the cache keys.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from npu_sim.faults.catalogue import Site
from npu_sim.faults.firing import Planted, run_through

if TYPE_CHECKING:
    import torch

PLANTED: list[Planted] = []


def _at(site: Site) -> list[Planted]:
    return [planted for planted in PLANTED if planted.fault.site is site]


def run_kernel(
    name: str, device: torch.device, tensors: list[torch.Tensor], written: list[torch.Tensor], run: Callable[[], Any]
) -> None:
    """Kernels have names like cpp_fused_add_tanh_0."""
    faults = [planted for planted in _at(Site.KERNEL) if f"_{planted.argument}_" in name.removeprefix("cpp_fused")]
    run_through(faults, name, device, tensors, written, run)


def compiler_faults() -> list[str]:
    return sorted(planted.text for planted in _at(Site.COMPILER))


def apply_compiler_faults(graph: torch.fx.GraphModule) -> None:
    for planted in _at(Site.COMPILER):
        planted.fault.effect(graph, planted.fire)


def note_faulty_run() -> None:
    """Called by code that was compiled under compiler faults, each time that it runs."""
    for planted in _at(Site.COMPILER):
        planted.fire()
