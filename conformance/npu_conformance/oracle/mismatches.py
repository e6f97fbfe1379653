"""The oracle's answers."""

from dataclasses import dataclass, field

from npu_conformance.execute.outputs import ValueKey
from npu_conformance.oracle.rule import Rule


@dataclass(frozen=True)
class WorstElement:
    """The element of one tensor whose error is the largest share of its bound."""

    key: ValueKey
    index: int
    bound: float
    share: float


@dataclass(frozen=True)
class Mismatch:
    """One way in which a run differs from the reference: in the values of a tensor, or in its metadata."""

    text: str
    element: WorstElement | None = None
    imprecise: bool = False  # outside our bound, but inside Ascend's mixed standard
    same_as_eager: bool = False
    metadata: tuple[str, str] | None = None  # the output, and the field of TensorMetadata that is wrong
    key: ValueKey | None = None  # the tensor that is wrong, missing or should not exist
    rule: Rule | None = None  # the one that rejected its values


@dataclass
class Comparison:
    """The oracle's answer for one run. The run is correct if there is no mismatch."""

    mismatches: list[Mismatch] = field(default_factory=list)
    worst: WorstElement | None = None
    conclusive: set[ValueKey] = field(default_factory=set)  # tensors that would fail if they were zeros
    inconclusive: dict[ValueKey, str] = field(default_factory=dict)  # tensors that would not, with the reason
