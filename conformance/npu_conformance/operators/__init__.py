"""PyTorch's operator database, as cases for the three-way check."""

from npu_conformance.operators.database import Operator, all_operators, with_other_values

__all__ = ["Operator", "all_operators", "with_other_values"]
