"""For the graphs suite: exact comparisons, and loops that serve or train a compiled model."""

from npu_suites.helpers.graphs import serving, training  # noqa: F401 - they fill LOOPS
from npu_suites.helpers.graphs.loops import LOOPS, check_loop

__all__ = ["LOOPS", "check_loop"]
