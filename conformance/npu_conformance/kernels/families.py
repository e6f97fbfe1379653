"""The input families of the `ops` suite, made from one example call in place of op_db's samples."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.operators.families import layouts, sizes, values
from npu_conformance.operators.families.common import cpu_outputs, is_ordinary, subjects
from npu_conformance.operators.families.sizes import Axis

_BEYOND_16_BITS = 70_001  # elements
_LONG = (4099, 1025)


@dataclass
class Families:
    """The example's function must run on the CPU, where it decides which variants are valid calls."""

    example: Case

    def layouts(self) -> list[Case]:
        return self._valid(case for base in self._bases for case in layouts.in_each_layout(base, may_expand=True))

    def sizes(self) -> list[Case]:
        if not self._axes:
            return []
        axis, first = self._axes[0], subjects(self.example)[0]
        length = _BEYOND_16_BITS * first.shape[axis.index] // max(first.numel(), 1) + 1
        large = [axis.stretched(length)] if axis.fits(length, 8 * _BEYOND_16_BITS) else []
        return self._valid([*self._bases[1:], *sizes.at_each_size(self._axes), *large])

    def values(self) -> list[Case]:
        return self._valid(values.with_each_kind_of_value(self._bases[-1], integer_limits=False))

    def nonfinite(self) -> list[Case]:
        """Only NaN: what an infinity gives depends on the algorithm, but loss scaling needs a NaN to come through."""
        cases = values.with_nonfinite_values(self._bases[-1], infinities=False)
        # An integer cannot hold it, so such a result is not defined.
        return [case for case in cases if (found := cpu_outputs(case)) and all(map(Tensor.is_floating_point, found))]

    def to_compile(self) -> list[Case]:
        """Each needs a graph of its own, so there are few: past the edges of tiles, in two layouts, and long."""
        long = [axis.stretched(length) for axis in self._axes for length in axis.longest(_LONG)]
        laid_out = [layouts.laid_out(self._bases[-1], name) for name in ("transposed", "sliced")]
        return self._valid([*self._bases[1:], *laid_out, *long[:1]])

    @cached_property
    def _bases(self) -> list[Case]:
        tiled = sizes.tiled(self.example, unique_indices=False) if subjects(self.example) else self.example
        return [self.example, *(self._valid([tiled]) if tiled is not self.example else [])]

    @cached_property
    def _axes(self) -> list[Axis]:
        return list(sizes.axes_of(self.example, unique_indices=False)) if subjects(self.example) else []

    def _valid(self, cases: Iterable[Case]) -> list[Case]:
        is_finite = is_ordinary(self.example)
        return [case for case in cases if (is_ordinary(case) if is_finite else cpu_outputs(case) is not None)]
