"""The inputs of the rewrite programs, by name. Their values are the same in every run."""

import math
import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

# Each letter is an axis. M and N, and H and L, are equal by default, so that a wrong axis gives no shape error.
_FLOATS = {
    **dict.fromkeys("xyz", "MN"),
    **dict.fromkeys("tu", "BMN"),
    **dict.fromkeys("qkv", "BHLE"),
    "r": "N",
    "c": "M1",
    "s": "",
    "w": "NE",
    "w2": "NE",
    "b": "E",
    "e": "ME",
    "tw": "BNE",
    "table": "VE",
    "bias": "B1LL",
    "image": "BHMN",
    "wide": "MW",
}
_MASKS = {"m": "MN", "m2": "MN", "rows": "M1", "keep": "BL"}
_INDICES = {"i": ("MN", "N"), "j": ("M", "M"), "ids": ("MT", "V")}  # the shape, and the axis that they index
NAMES = {*_FLOATS, *_MASKS, *_INDICES, "n"}
_LENGTHS = {"1": 1, "B": 2, "M": 6, "N": 6, "H": 4, "L": 4, "E": 16, "T": 12, "V": 20, "W": 2100}


@dataclass(frozen=True)
class Inputs:
    """How the inputs of one program are made."""

    dtype: torch.dtype = torch.float32
    lengths: tuple[tuple[str, int], ...] = ()
    nonfinite: bool = False
    transposed: bool = False

    def make(self, name: str, growth: int = 0) -> Tensor:
        """`growth` lengthens the axes that a program with dynamic shapes does not name in numbers."""
        lengths = _LENGTHS | dict(self.lengths)
        lengths |= {axis: lengths[axis] + growth for axis in "BML"}
        axes = _FLOATS[name] if name in _FLOATS else _MASKS.get(name) or _INDICES.get(name, ("MN",))[0]
        shape = [lengths[axis] for axis in axes]
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        if name in _INDICES:
            return torch.randint(lengths[_INDICES[name][1]], shape, generator=generator)
        pool = self._pool(name)
        tensor = pool[torch.randperm(max(math.prod(shape), len(pool)), generator=generator) % len(pool)]
        tensor = tensor[: math.prod(shape)].clone().view(shape)
        if name == "keep":
            tensor[:, 0] = True  # a row with no key has no defined softmax
        return tensor.mT.contiguous().mT if self.transposed and tensor.dim() > 1 else tensor

    def _pool(self, name: str) -> Tensor:
        """Small halves, on which most arithmetic is exact, and the limits of an integer dtype."""
        if name in _MASKS:
            return torch.tensor([True, False])
        dtype = torch.int32 if name == "n" else self.dtype
        if dtype.is_floating_point:
            extra = [math.nan, math.inf, -math.inf] if self.nonfinite else []
            return torch.tensor([*(step / 2 for step in range(-5, 6)), *extra], dtype=dtype)
        limits = torch.iinfo(dtype)
        return torch.tensor([*range(-3, 4), limits.min + 1, limits.max, limits.max // 2 + 3], dtype=dtype)
