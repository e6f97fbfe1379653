"""PyTorch's operator database, as cases for the three-way check."""

from npu_conformance.operators.database import Operator, all_operators
from npu_conformance.operators.inputs import Inputs

__all__ = ["Inputs", "Operator", "all_operators"]
