"""Generated programs of several operators, on which a compiler must agree with eager mode."""

from npu_conformance.programs.fuzzer import Hunt
from npu_conformance.programs.generator import THEMES, fixed_programs, programs
from npu_conformance.programs.program import Program

__all__ = ["THEMES", "Hunt", "Program", "fixed_programs", "programs"]
