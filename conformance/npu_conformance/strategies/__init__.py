"""Hypothesis strategies for tensors, modules and checkpoints.

They draw recipes: plain data that shrinks, prints as Python, and builds the same bits on any device.

    @given(strategies.views())
    def test_round_trip(npu_device, recipe):
        on_card, on_host = recipe.build(npu_device), recipe.build("cpu")
"""

from npu_conformance.strategies.drawing import (
    DTYPES,
    FLOATS,
    KINDS,
    checkpoints,
    containers,
    layouts,
    modules,
    optimizer_states,
    parameters,
    records,
    remade_tensors,
    shapes,
    shared_views,
    state_dicts,
    tensors,
    values,
    views,
)
from npu_conformance.strategies.recipes import (
    REMAKES,
    Container,
    Dense,
    Holder,
    Layout,
    Module,
    OptimizerState,
    Plain,
    Recipe,
    Remade,
    Repeated,
    SharedViews,
    StateDict,
    Trainable,
    Values,
    View,
)

__all__ = [
    "DTYPES",
    "FLOATS",
    "KINDS",
    "REMAKES",
    "Container",
    "Dense",
    "Holder",
    "Layout",
    "Module",
    "OptimizerState",
    "Plain",
    "Recipe",
    "Remade",
    "Repeated",
    "SharedViews",
    "StateDict",
    "Trainable",
    "Values",
    "View",
    "checkpoints",
    "containers",
    "layouts",
    "modules",
    "optimizer_states",
    "parameters",
    "records",
    "remade_tensors",
    "shapes",
    "shared_views",
    "state_dicts",
    "tensors",
    "values",
    "views",
]
