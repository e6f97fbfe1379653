"""Checks that a backend can compile one simple function, before other tests use it."""

import torch

from npu_conformance.check.checker import Checker
from npu_conformance.check.compare import Compare
from npu_conformance.errors import CheckFailed
from npu_conformance.torch_internals import dynamo
from npu_reports.outcomes import Outcome


def pointwise(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    # Pointwise, because ascendc compiles a graph with nothing to fuse even when its toolchain is missing.
    return x * y - x


def check_backend(checker: Checker) -> None:
    assert checker.backend is not None
    x, y = torch.randn(2, 64, 64)
    with dynamo.CompileMonitor() as monitor:
        Compare(checker).using(fullgraph=True)(pointwise, x, y)
    pattern = checker.target.kernel_pattern(checker.backend)
    if checker.evidence.fallback_kernels and not checker.evidence.kernels:
        summary = (
            f"the values are right, but {checker.backend}'s code generator failed, and torch_npu used Inductor's in "
            "its place. Check the version of triton-ascend: TORCH_LOGS=+inductor shows the hidden error"
        )
        raise CheckFailed(Outcome.FAIL, summary)
    if pattern and not checker.evidence.kernels:
        summary = (
            f"the values are right, but no generated kernel of {checker.backend} was recognised. Either the backend "
            f"sent x * y - x to eager kernels, or its kernels do not match {pattern.pattern!r}"
        )
        raise CheckFailed(Outcome.FAIL, summary, ["Generated source:", *(monitor.sources or ["(none)"])])
