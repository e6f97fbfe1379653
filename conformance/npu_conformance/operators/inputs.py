"""The cases of one operator in one dtype, family by family."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.operators.database import Operator
from npu_conformance.operators.families import forms, layouts, sizes, sweeps, values
from npu_conformance.operators.families.common import bases, cpu_outputs, is_ordinary, spread, subjects
from npu_conformance.operators.families.sizes import Axis

Column = list[Case]  # a case, then the same call with other numbers


@dataclass
class Inputs:
    """Each public method returns one family of cases. It caches op_db's samples, and those that the families vary."""

    op: Operator
    dtype: torch.dtype
    breadth: int = 3  # how many samples each family varies
    gradients: bool = False

    @cached_property
    def samples(self) -> list[Case]:
        return self.op.cases(self.dtype, gradients=self.gradients)

    def layouts(self) -> list[Case]:
        if self.op.traits.reads_storage:
            return []
        expands = self.op.traits.takes_expanded
        return self._valid(case for base in self.varied_samples for case in layouts.in_each_layout(base, expands))

    def sizes(self) -> list[Case]:
        if not self.op.traits.free_values:
            return []
        stretched = sizes.at_each_size(self._axes, self.op.traits.is_fourier_transform)
        return self._valid([*stretched, *map(forms.zero_dimensional, self._bases[:1])])

    def values(self) -> list[Case]:
        if self.op.is_swept:
            return [
                case for name, pair in sweeps.ordinary(self.dtype).items() if (case := self._finite_part(name, pair))
            ]
        return [case for base in self.varied_samples for case in self._other_values(base)]

    def forms(self) -> list[Case]:
        cases: list[Case] = []
        # With several right answers, what is written to an argument could not be compared.
        for base in [] if self.op.rule.compare_instead else self.varied_samples[-2:]:
            if self.op.in_place and forms.has_tensor_first(base) and not self.op.traits.reads_storage:
                cases += forms.in_place(base, self.op.in_place)
            if self.op.has_out:
                cases += forms.into_out(base)
        return self._valid([*cases, *self._operand_forms()])

    def nonfinite(self) -> list[Case]:
        """NaN and infinities going in, and coming out of an overflow or a value outside the domain."""
        if self.op.is_swept:
            pairs = {"NaN and infinities": sweeps.nonfinite(self.dtype), **sweeps.ordinary(self.dtype)}
            cases = self._valid((self._swept(name, pair) for name, pair in pairs.items()), finite=False)
            return cases[:1] + [case for case in cases[1:] if not is_ordinary(case)]
        return [case for base in self.varied_samples for case in self._nonfinite_values(base)]

    def tiny(self) -> list[Case]:
        """Zeros of both signs, and subnormal numbers."""
        if not self.op.is_swept:
            return self._valid(case for base in self._bases for case in values.with_subnormal_values(base))
        zeros = self._valid([self._swept("signed zeros", sweeps.zeros(self.dtype))], finite=False)
        if self.op.traits.signs_its_zeros:
            zeros = [dataclasses.replace(case, compare_instead=_with_sign) for case in zeros]
        return [*zeros, *filter(None, [self._finite_part("subnormal", sweeps.subnormal(self.dtype), True)])]

    def for_gradients(self, limit: int | None) -> list[Case]:
        return [*spread(self.samples, limit or len(self.samples)), *self._reshaped()]

    def pack(self, limit: int | None, families: bool) -> list[Column]:
        """The columns to compile. Each needs its own kernel, so there are few columns with many values in each."""
        cases = spread(self.samples, limit or len(self.samples))
        columns = values.with_other_values(cases, self.op.cases(self.dtype, gradients=self.gradients))
        if not families:
            return columns
        columns += [[case] for case in (*self._reshaped(), *([] if self.gradients else self._compiled_forms()))]
        if not self.gradients:
            for column in [] if self.op.is_swept else columns[: len(cases) + 1]:
                column += self._other_values(column[0])
            columns += filter(None, [self.values()] if self.op.is_swept else [])
        return columns

    def nonfinite_pack(self) -> list[Column]:
        columns = [self.nonfinite()] if self.op.is_swept else map(self._nonfinite_values, self.varied_samples[-2:])
        return list(filter(None, columns))

    @cached_property
    def _bases(self) -> list[Case]:
        if self.op.arity:
            alike = [case for case in self.samples if _are_alike(case.args[: self.op.arity])]
            return bases(alike, 1) or list(map(forms.folded, bases(self.samples, 1)))
        return bases(self.samples, self.breadth)

    @cached_property
    def varied_samples(self) -> list[Case]:
        """The samples that the families vary. The last is enlarged, as op_db's are often smaller than a vector."""
        if not (self._bases and self.op.traits.free_values):
            return self._bases
        base = min(self._bases, key=lambda case: abs(subjects(case)[0].dim() - 2))
        tiled = sizes.tiled(base, self.op.traits.unique_indices)
        return [*self._bases, *(self._valid([tiled]) if tiled is not base else [])]

    @cached_property
    def _axes(self) -> list[Axis]:
        vectors = [case for case in self.samples if subjects(case) and subjects(case)[0].dim() == 1]
        vectors = list(map(forms.flattened, self._bases)) if self.op.arity else vectors
        each = [sizes.axes_of(base, self.op.traits.unique_indices) for base in (*self._bases, *bases(vectors, 1))]
        in_turn = [axis for row in itertools.zip_longest(*each) for axis in row if axis]
        return in_turn[: 2 * self.breadth + 1]

    def _reshaped(self) -> list[Case]:
        """One case past the tiles' edges in each of two layouts, and one long."""
        if not self._bases or self.op.traits.reads_storage:
            return []
        cases = [layouts.laid_out(self.varied_samples[-1], "transposed"), layouts.laid_out(self._bases[0], "sliced")]
        # For such inputs PyTorch's own eager and meta kernels choose different strides, and neither is promised.
        cases = [dataclasses.replace(case, compares_strides=False) for case in cases]
        if self.op.traits.free_values and not self.op.is_swept:
            long = (axis.stretched(length, True) for axis in self._axes for length in axis.longest((4099, 1025)))
            cases += itertools.islice(long, 1)
        return self._valid(cases)

    def _compiled_forms(self) -> list[Case]:
        base = self._bases[0] if self._bases and not self.op.rule.compare_instead else None
        if base is None or not forms.has_tensor_first(base) or self.op.traits.reads_storage:
            return []
        cases = []
        if self.op.in_place and not self.op.traits.is_view:
            cases.append(layouts.laid_out(forms.written_in_place(base, self.op.in_place), "offset"))
        if self.op.is_swept and self.op.arity == 2 and _are_alike((base := self.varied_samples[-1]).args[:2]):
            cases += forms.with_mixed_dtypes(base, [torch.int32])
            cases += [forms.with_scalar(base, 3)] if self.op.scalar_sides[1] else []
        return self._valid(cases)

    def _operand_forms(self) -> Iterator[Case]:
        for base in self.varied_samples[-1:] if self.op.is_swept else ():
            yield from forms.onto_itself(base, self.op.arity or 1, self.op.has_out)
            if self.op.arity == 2 and _are_alike(base.args[:2]):
                yield from forms.with_mixed_dtypes(base)
                yield forms.with_wider_scalar_tensor(base)
                on_the_left, on_the_right = self.op.scalar_sides
                yield from forms.with_scalars(base, on_the_left) if on_the_right else ()

    def _other_values(self, base: Case) -> list[Case]:
        if not self.op.traits.free_values:
            return []
        return self._valid(values.with_each_kind_of_value(base, self.op.traits.takes_integer_limits), finite=True)

    def _nonfinite_values(self, base: Case) -> list[Case]:
        return self._valid(values.with_nonfinite_values(base, self.op.traits.takes_infinities), finite=False)

    def _swept(self, name: str, pair: sweeps.Operands) -> Case:
        return self.op.elementwise_case(name, pair[0].clone(), pair[1].clone())

    def _finite_part(self, name: str, pair: sweeps.Operands, subnormal: bool = False) -> Case | None:
        """The sweep, with the elements that give a finite, normal result repeated in place of the rest."""
        case = self.op.rule.adapt(self._swept(name, pair), self.gradients)
        outputs = cpu_outputs(case) if case else None
        if not outputs:
            return None
        checked = [output for output in outputs if output.shape == pair[0].shape and output.dtype != torch.complex32]
        finite = torch.stack([pair[0].isfinite(), *(output.isfinite() for output in checked)]).all(0)
        for output in [] if subnormal else filter(Tensor.is_floating_point, checked):
            finite &= (output == 0) | (output.abs() >= torch.finfo(output.dtype).smallest_normal)
        if not finite.any():
            return None
        kept = finite.nonzero().flatten()
        kept = kept[torch.arange(sweeps.LENGTH) % len(kept)]
        return self.op.rule.adapt(self._swept(name, (pair[0][kept], pair[1][kept])), self.gradients)

    @cached_property
    def _samples_are_finite(self) -> bool:
        return all(map(is_ordinary, self._bases))

    def _valid(self, proposed: Iterable[Case], finite: bool | None = None) -> list[Case]:
        """By default a result must be finite if those of op_db's samples are."""
        finite = self._samples_are_finite if finite is None else finite
        cases = filter(None, (self.op.rule.adapt(case, self.gradients) for case in proposed))
        return [case for case in cases if (is_ordinary(case) if finite else cpu_outputs(case) is not None)]


def _are_alike(operands: tuple[Any, ...]) -> bool:
    return all(isinstance(each, Tensor) and each.dim() >= 2 and each.shape == operands[0].shape for each in operands)


def _with_sign(output: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    return output, output.signbit() & ~output.isnan()
