"""Makes cases from PyTorch's databases of operators, modules and optimizers."""

from npu_conformance.operators.arguments import Arguments
from npu_conformance.operators.database import Operator, all_operators
from npu_conformance.operators.foreach import ForeachFunction, all_foreach_functions
from npu_conformance.operators.inputs import Column, Inputs
from npu_conformance.operators.module_database import ModuleKind, all_modules
from npu_conformance.operators.optimizer_database import OptimizerForm, all_optimizers

__all__ = [
    "Arguments",
    "Column",
    "ForeachFunction",
    "Inputs",
    "ModuleKind",
    "Operator",
    "OptimizerForm",
    "all_foreach_functions",
    "all_modules",
    "all_operators",
    "all_optimizers",
]
