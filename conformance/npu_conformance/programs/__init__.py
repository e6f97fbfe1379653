"""Generated programs of several operators, on which a compiler must agree with eager mode."""

from npu_conformance.programs.fuzzer import Fuzzer
from npu_conformance.programs.generator import THEMES, fixed_programs, programs
from npu_conformance.programs.program import Program, function_from_source

Hunt = Fuzzer  # its name in the first release

__all__ = ["THEMES", "Fuzzer", "Program", "fixed_programs", "function_from_source", "programs"]
