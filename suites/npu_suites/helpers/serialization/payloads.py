"""What is saved. Each payload has one trait, so that a defect which loses that trait hides no other."""

from collections.abc import Callable
from dataclasses import dataclass

from hypothesis.strategies import SearchStrategy

from npu_conformance import strategies as draw
from npu_conformance.strategies import Container, Dense, Layout, Recipe, Values
from npu_suites.helpers.properties import UsableValues


@dataclass(frozen=True)
class Payload:
    strategy: Callable[[SearchStrategy[Values], UsableValues], SearchStrategy[Recipe]]
    # Has the trait for certain, so that a verdict does not depend on the seed.
    telling: Callable[[Values], Recipe]
    floats_only: bool = False
    holds_objects: bool = False  # which `weights_only` refuses

    def examples(self, usable: UsableValues) -> tuple[SearchStrategy[Recipe], Recipe]:
        dtypes = usable.dtypes(draw.FLOATS if self.floats_only else draw.DTYPES)
        return self.strategy(usable.values(dtypes), usable), self.telling(Values(dtypes[0]))


def _matrix(values: Values) -> Dense:
    return Dense((2, 3), values, order=(1, 0))


def _remade(how: str) -> Payload:
    return Payload(
        lambda values, _: draw.remade_tensors(values, [how]), lambda values: draw.Remade(how, (2, 3), values)
    )


_COLUMN, _ROW = Layout((2,), (3,), 1), Layout((3,), (1,), 3)

PAYLOADS = {
    "tensor": Payload(lambda values, _: draw.tensors(values), _matrix),
    "view": Payload(lambda values, _: draw.views(values), lambda values: draw.View(_COLUMN, values)),
    "shared": Payload(
        lambda values, _: draw.shared_views(values), lambda values: draw.SharedViews((_COLUMN, _ROW), values)
    ),
    "repeated": Payload(
        lambda values, _: draw.tensors(values).map(draw.Repeated), lambda values: draw.Repeated(_matrix(values))
    ),
    "parameter": Payload(
        lambda values, _: draw.parameters(values), lambda values: draw.Trainable(_matrix(values)), floats_only=True
    ),
    "module": Payload(
        lambda values, _: draw.modules(values),
        lambda values: draw.Module(("linear", "batch-norm"), values=values, tied=True),
        floats_only=True,
        holds_objects=True,
    ),
    "state_dict": Payload(
        lambda values, _: draw.state_dicts(values, tied=False),
        lambda values: draw.StateDict(draw.Module(("batch-norm",), values=values)),
        floats_only=True,
    ),
    "optimizer": Payload(
        lambda _, usable: draw.optimizer_states(usable.dtypes(draw.FLOATS)),
        lambda values: draw.OptimizerState("adamw", draw.Module(values=values)),
        floats_only=True,
    ),
    "containers": Payload(
        lambda values, _: draw.containers(draw.tensors(values)),
        lambda values: Container("dict", (Container("tuple", (_matrix(values), draw.Plain(None))),)),
    ),
    "records": Payload(
        lambda values, _: draw.records(draw.tensors(values)),
        lambda values: Container("named-tuple", (Container("dataclass", (_matrix(values),)),)),
        holds_objects=True,
    ),
    "checkpoint": Payload(
        lambda values, usable: draw.checkpoints(usable.values(), values, objects=False),
        lambda values: Container("dict", (draw.StateDict(draw.Module(values=values, tied=True)),)),
        floats_only=True,
    ),
}
REMADE = {how.replace("-", "_"): _remade(how) for how in draw.REMAKES}
