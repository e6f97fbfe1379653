"""The cases of one operator in which the arguments vary: options, ranks and kinds of operands."""

import itertools
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from npu_conformance.cases import Case
from npu_conformance.check.error_inputs import BadCall
from npu_conformance.operators.families import forms, layouts, operands, options, ranks, refusals
from npu_conformance.operators.families.common import (
    bases,
    cpu_outputs,
    elements,
    evenly,
    is_ordinary,
    outline,
    subjects,
)
from npu_conformance.operators.families.options import Setting
from npu_conformance.operators.inputs import Inputs

_SMALL = 4000  # elements. Sizes have a family of their own
_CASES_PER_BREADTH = 12


@dataclass
class Arguments:
    """Each public method returns one family of cases. The seed changes their numbers, not the calls.

    A family proposes calls, and the CPU says which are valid. The others are the material of `refused`.
    """

    inputs: Inputs

    def options(self) -> list[Case]:
        """Each value of each option, then values in pairs."""
        alone: dict[str, Case] = {}
        together: list[Case] = []
        for base in self._bases:
            valid = {}
            for setting in self._settings(base):
                if case := self._accepted(options.with_settings(base, [setting])):
                    valid[str(setting)] = setting
                    alone.setdefault(str(setting), case)
            rows, chance = self._limit // len(self._bases), random.Random(base.name)
            together += options.in_pairs(base, list(valid.values()), rows, self._accepted, chance)
        return [*evenly(list(alone.values()), 2 * self._limit), *together]

    def ranks(self) -> list[Case]:
        """Every valid rank, and operands that broadcast."""
        return evenly(self._valid(self._other_ranks()), 2 * self._limit)

    def degenerate(self) -> list[Case]:
        """Empty and 0-d operands and axes of length 1: alone, in place, into out=, and at each option's limits."""
        alone = self._valid(case for base in self._tensor_bases for case in ranks.degenerate(base))
        small = [case for case in alone if subjects(case)[0].numel() <= 1]
        with_limits = []
        for number, base in enumerate(chosen := evenly(small, 6)):
            # Each setting meets a third of the shapes.
            settings = self._settings(base)[number % min(len(chosen), 3) :: min(len(chosen), 3)]
            with_limits += self._valid(options.with_settings(base, [setting]) for setting in settings)
        # One value may be lost in rounding, as ndtr(-8) is. A sample beside it shows that zeros would not pass.
        sample = self._valid(self._tensor_bases[-1:]) if alone else []
        written = self._valid(case for base in (*evenly(small, 4), *sample) for case in self._writing(base))
        return [*evenly(alone, self._limit), *evenly(with_limits, self._limit), *written, *sample]

    def operands(self) -> list[Case]:
        """Each operand in another dtype, 0-d, on the CPU and as a number. Then numbers that differ only in type."""
        cases = self._valid(self._other_operands())
        written = self._valid(case for base in evenly(cases, 6) for case in self._writing(base))
        in_sequence = [
            accepted
            for base in self._tensor_bases[-1:]
            if self._op.takes_a_number_second and self._op.traits.free_values and len(base.args) > 1
            for case in operands.with_alike_numbers(base)
            if (accepted := self._accepted(case))
        ]
        return [*evenly(cases, 2 * self._limit), *written, *in_sequence]

    def for_gradients(self) -> list[Case]:
        """A few of the options, ranks and empty operands. With ties or repeated writes a gradient has no one value."""
        if self._op.rule.breaks_ties or self._op.traits.unique_indices:
            return []
        families = (self.options(), self.ranks(), [case for case in self.degenerate() if "out" not in case.kwargs])
        return [case for family in families for case in evenly(family, self._limit // 2)]

    def with_some_gradients(self) -> list[Case]:
        return [case for base in self._tensor_bases for case in operands.with_some_gradients(base)]

    def permuted(self) -> list[Case]:
        """Dense operands with their axes in another order, where the CPU and the meta kernel agree on the strides."""
        proposed = (case for base in self.inputs.varied_samples for case in layouts.permuted(base))
        return evenly([case for case in self._valid(proposed) if layouts.has_promised_strides(case)], self._limit // 4)

    def refused(self) -> list[BadCall]:
        """One call for each outline. Its tensors are on the CPU."""
        families = (self._single_settings(), self._other_ranks(), self._other_operands(), self._bad_writes())
        calls = []
        for family in families:
            distinct = {outline(case): case for case in family if self._op.rule.adapt(case, False)}.values()
            found = [BadCall(case, error) for case in distinct if (error := refusals.refusal_of(case))]
            calls += evenly(found, 2 * self._limit)
        return calls

    def __post_init__(self) -> None:
        self._op, self._limit = self.inputs.op, _CASES_PER_BREADTH * self.inputs.breadth

    @cached_property
    def _bases(self) -> list[Case]:
        """Samples that differ in their outline. The one with the most arguments is the last."""
        samples = self.inputs.samples
        samples = bases(samples, len(samples)) or [case for case in samples if not subjects(case)]
        samples = [case for case in samples if elements(case) <= _SMALL] or sorted(samples, key=elements)[:1]
        kinds = list({outline(case, exact=False): case for case in samples}.values())
        kinds.sort(key=lambda case: len(outline(case, exact=False)))
        return evenly(kinds[::-1], self.inputs.breadth + 1)[::-1]

    @cached_property
    def _tensor_bases(self) -> list[Case]:
        return [case for case in self._bases if subjects(case)]

    def _settings(self, base: Case) -> list[Setting]:
        limits = self._op.traits.takes_any_option
        return options.settings_of(base, self._op.overloads, self._some_samples, limits)

    @cached_property
    def _some_samples(self) -> list[Case]:
        return evenly(self.inputs.samples, 64)

    def _single_settings(self) -> Iterator[Case]:
        return (options.with_settings(base, [each]) for base in self._bases for each in self._settings(base))

    def _other_ranks(self) -> Iterator[Case]:
        for base in self._tensor_bases:
            yield from ranks.in_each_rank(base, self._op.traits.free_values)
        for base in self._tensor_bases[-2:] if self._op.traits.free_values else ():
            yield from ranks.broadcasting(base)

    def _other_operands(self) -> Iterator[Case]:
        for base in self._tensor_bases[-2:]:
            yield from operands.with_other_dtypes(base, self._op.traits.free_values)
            yield from operands.with_scalar_operands(base, self._op.host_scalar_positions)

    def _writing(self, base: Case) -> Iterator[Case]:
        if forms.has_tensor_first(base) and not self._op.rule.compare_instead:
            # In place, a few of the CPU's kernels resize a destination that other devices refuse.
            fits = self._op.traits.is_view or all(each.shape == base.args[0].shape for each in cpu_outputs(base) or ())
            yield from [forms.written_in_place(base, self._op.in_place)] if self._op.in_place and fits else ()
            yield from itertools.islice(forms.into_out(base), 1) if self._op.has_out else ()

    def _bad_writes(self) -> Iterator[Case]:
        for base in filter(forms.has_tensor_first, self._tensor_bases[-2:]):
            yield from refusals.with_bad_out(base) if self._op.has_out else ()
            if in_place := self._op.in_place:
                yield from refusals.with_bad_destination(base, in_place)
                others = (*operands.with_other_dtypes(base, self._op.traits.free_values), *ranks.broadcasting(base))
                yield from (forms.written_in_place(case, in_place) for case in evenly(list(others), 12))

    def _valid(self, proposed: Iterable[Case]) -> list[Case]:
        distinct = {outline(case): case for case in proposed}
        return list(filter(None, map(self._accepted, distinct.values())))

    def _accepted(self, proposed: Case) -> Case | None:
        """The case as it can be compared, if the CPU takes it and gives a finite result."""
        if self._op.traits.unique_indices:
            proposed = ranks.with_one_written_value(proposed)
        if not (case := self._op.rule.adapt(proposed, self.inputs.gradients)):
            return None
        reduces_nothing = self._op.is_reduction and not subjects(case)[0].numel()  # a mean of nothing is NaN
        return case if (cpu_outputs(case) is not None if reduces_nothing else is_ordinary(case)) else None
