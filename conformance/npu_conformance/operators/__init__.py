"""Makes cases from PyTorch's databases of operators and modules."""

from npu_conformance.operators.arguments import Arguments
from npu_conformance.operators.database import Operator, all_operators
from npu_conformance.operators.inputs import Column, Inputs
from npu_conformance.operators.module_database import ModuleKind, all_modules

__all__ = ["Arguments", "Column", "Inputs", "ModuleKind", "Operator", "all_modules", "all_operators"]
