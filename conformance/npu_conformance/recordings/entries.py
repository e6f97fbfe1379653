"""What a file of calls holds, as plain data. docs/models.md describes the format."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

FORMAT, VERSION = "pytest-npu calls", 1
NAME_PATTERN = r"^\w+\.\w+\.\w+$"
_Size = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


class Header(msgspec.Struct, omit_defaults=True):
    format: str
    version: int
    torch: str = ""
    device: str = ""  # the type of the device on which the calls ran


class TensorEntry(msgspec.Struct, tag="tensor", omit_defaults=True, forbid_unknown_fields=True):
    shape: list[_Size]
    dtype: str
    strides: list[_Size] | None = None  # None if it is contiguous
    offset: _Size = 0
    on_host: bool = False  # in a call whose other tensors are on the device
    range: tuple[int | float, int | float] | None = None  # of its finite values, in all the calls
    mean: float | None = None  # these two of its first call
    deviation: float | None = None
    ascending: bool = False  # integers such as the offsets of groups

    def __post_init__(self) -> None:
        if self.strides is not None and len(self.strides) != len(self.shape):
            raise ValueError(f"the shape {self.shape} and the strides {self.strides} differ in length")
        if self.range and self.range[0] > self.range[1]:
            raise ValueError(f"the range {list(self.range)} does not rise")

    @property
    def elements(self) -> int:
        """Those of its storage, if they are more than its own."""
        spanned = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides or (), strict=False))
        return max(math.prod(self.shape), self.offset + spanned + 1)


class Constant(msgspec.Struct, tag="constant", forbid_unknown_fields=True):
    """What JSON lacks: "torch.float16", "torch.strided", "torch.contiguous_format", "device", "cpu", "inf", "1+2j"."""

    name: str


class Other(msgspec.Struct, tag="other", forbid_unknown_fields=True):
    """An argument that cannot be replayed, such as a sparse tensor."""

    what: str


Leaf = None | bool | int | float | str | TensorEntry | Constant | Other
Argument = Leaf | list[Leaf]


class CallEntry(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    operator: Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]  # with its overload: aten.mm.default
    args: list[Argument]
    kwargs: dict[str, Argument] = {}
    count: Annotated[int, msgspec.Meta(ge=1)] = 1

    def leaves(self) -> Iterator[Any]:
        for argument in (*self.args, *self.kwargs.values()):
            yield from argument if isinstance(argument, list) else [argument]

    @property
    def tensors(self) -> list[TensorEntry]:
        return [leaf for leaf in self.leaves() if isinstance(leaf, TensorEntry)]
