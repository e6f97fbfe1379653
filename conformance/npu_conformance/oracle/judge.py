"""Compares the outputs of a device with the CPU reference."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import torch

from npu_conformance.execute.outputs import Outputs, ValueKey
from npu_conformance.oracle.allowances import Allowances, Allowed
from npu_conformance.oracle.metadata import metadata_mismatches
from npu_conformance.oracle.mismatches import Comparison, Mismatch, WorstElement
from npu_conformance.oracle.probes import as_array, root_mean_square
from npu_conformance.oracle.reference import CpuReference, same_values
from npu_conformance.oracle.rule import Rule, equal, finite
from npu_conformance.oracle.sampling import sampled_positions, sampled_share
from npu_conformance.oracle.tolerance import Tolerance
from npu_conformance.utils.stopwatch import host_work

_LARGE_CPU_ERROR = 2.0**-4  # relative. From here on, the probes may find a tolerance that holds zero
_ZERO = 2.0**-20  # a reference this far below its tolerance is the rounding error of float64


class Oracle:
    """Judges the runs of one case on one device, under one precision policy. It holds the case's tolerance."""

    def __init__(
        self,
        cpu_ref: CpuReference,
        device: torch.device,
        precision: str,
        reduced_precision: frozenset[str],
        allowed: Allowed | None = None,
    ) -> None:
        self.cpu_ref, self._device, self._policy = cpu_ref, device, (precision, reduced_precision, allowed)
        self._tolerance = Tolerance(cpu_ref, precision, reduced_precision)
        self._allowances = allowed and Allowances(cpu_ref, allowed)
        self.was_lenient = False  # a 16-bit tensor needed the probes, whose bounds grow with the depth of a network

    @host_work
    def judge(self, actual: Outputs, eager: Outputs | None = None) -> Comparison:
        """Compare metadata, then values. `eager` is given when `actual` is the compiled result."""
        comparison = Comparison(list(metadata_mismatches(self._device, self.cpu_ref, actual, eager)))
        of_values = Comparison(list(self._state_mismatches(actual, eager)))
        if not self.cpu_ref.random:
            self.cpu_ref.share_unchanged_inputs(actual)
            oracle = self._for_a_sample(actual)
            oracle._judge_values(oracle.cpu_ref.in_sample(actual), eager and oracle.cpu_ref.in_sample(eager), of_values)
            self.cpu_ref.random = oracle.cpu_ref.random
            self.was_lenient |= oracle.was_lenient
        if self.cpu_ref.random:
            return comparison
        of_values.mismatches[:0] = comparison.mismatches
        return of_values

    def _for_a_sample(self, actual: Outputs) -> "Oracle":
        """The oracle of a large case judges a sample of each float tensor, which holds its worst elements."""
        cpu_ref = self.cpu_ref
        keys = cpu_ref.computed_floats()
        share = sampled_share(sum(cpu_ref.elements[key] for key in keys))
        if share == 1 or cpu_ref.case.tolerance or self._policy[0] != "default":  # these count the elements
            return self
        pairs = {key: (actual.values.get(key), cpu_ref.result.values[key]) for key in keys}
        positions = {
            key: at
            for key, (got, own) in pairs.items()
            if got is not None and got.shape == own.shape and (at := sampled_positions(got, own, share)) is not None
        }
        return Oracle(cpu_ref.sample(positions), self._device, *self._policy)

    def _judge_values(self, actual: Outputs, eager: Outputs | None, into: Comparison) -> None:
        for key, got in actual.values.items():
            if key in self.cpu_ref.result.values and not self.cpu_ref.random:
                with np.errstate(all="ignore"):
                    self._judge_value(key, got, eager.values.get(key) if eager else None, into)

    def _state_mismatches(self, actual: Outputs, eager: Outputs | None) -> Iterator[Mismatch]:
        expected = self.cpu_ref.result.values
        differing = expected.keys() ^ actual.values.keys()
        for key in sorted(key for key in differing if key.is_input or (key.is_gradient and key in expected)):
            text = f"{key} is " + ("missing, or was not updated" if key in expected else "set, but not on the CPU")
            same = eager is not None and (key in eager.values) == (key in actual.values)
            yield Mismatch(text, same_as_eager=same, key=key)

    def _judge_value(self, key: ValueKey, got: torch.Tensor, eager: torch.Tensor | None, into: Comparison) -> None:
        own = self.cpu_ref.result.values[key]
        for fact in ("shape", "dtype") if key.is_input else ("shape",):  # an output's dtype is in its metadata
            if getattr(got, fact) != getattr(own, fact):
                same = getattr(eager, fact, None) == getattr(got, fact)
                found, wanted = (tuple(each.shape) if fact == "shape" else each.dtype for each in (got, own))
                into.mismatches.append(Mismatch(f"{key} has {fact} {found}, not {wanted}", same_as_eager=same, key=key))
                return
        if not got.numel() or (key.is_input and same_values(got, own) and key in self.cpu_ref.unchanged_inputs):
            return
        actual = as_array(got)
        for rule in self._tolerance.rules(key, actual):
            if (problem := rule.problem(actual)) and self._allowances:
                explained = self._allowances.explained(key, rule, actual)
                rule = dataclasses.replace(rule, rounded=np.where(explained, actual, rule.rounded))
                problem = rule.problem(actual) if explained.any() else problem
            if not problem:
                break
            if self.cpu_ref.is_random_on_repeat():
                return
        self.was_lenient |= rule.is_probed and (rule.dtype.endswith("float16") or self.cpu_ref.autocast is not None)
        element = _worst_element(key, rule, actual, is_wrong=bool(problem))
        if key in self.cpu_ref.positions:
            rule = dataclasses.replace(rule, positions=self.cpu_ref.positions[key].numpy())
            element = dataclasses.replace(element, index=int(self.cpu_ref.positions[key][element.index]))
            problem = problem and f"{problem}, in a sample that holds the worst of all {self.cpu_ref.elements[key]}"
        if into.worst is None or element.share > into.worst.share:
            into.worst = element
        if problem:
            same = eager is not None and eager.shape == got.shape and _agree(actual, as_array(eager), rule.bound)
            into.mismatches.append(
                Mismatch(f"{key}: {problem}", element, rule.meets_mixed(actual), same, None, key, rule)
            )
        elif rule.own_bound is not None:
            self._judge_own_rule(key, rule, actual, into)
        elif rule.bound is not None and key not in self.cpu_ref.unchanged_inputs:
            self._judge_the_rule(key, rule, into)

    def _judge_own_rule(self, key: ValueKey, rule: Rule, actual: np.ndarray, into: Comparison) -> None:
        """The report shows each tensor that needed the test's own rule, and that rule must reject zeros too."""
        tolerance, outside = self.cpu_ref.case.tolerance, rule.shares(actual) > 1
        if not outside.any():
            return
        self.cpu_ref.notes.append(
            f"{key} passed under the test's own rule ({tolerance}): {outside.sum()} of {actual.size} elements are "
            f"outside the usual tolerance, by up to {rule.error(actual)[outside].max():.3g}"
        )
        if np.any(rule.reference) and not rule.problem(np.zeros_like(actual)):
            into.inconclusive[key] = f"{key} is inside the test's own rule ({tolerance}), but so is a result of zeros"

    def _judge_the_rule(self, key: ValueKey, rule: Rule, into: Comparison) -> None:
        """Whether the rule that accepted a result would reject zeros. If so, it also rejects a negated result."""
        dtype = self.cpu_ref.working_dtype(key)
        assert dtype is not None
        size = root_mean_square(rule.reference)
        if not np.isfinite(rule.reference).any() or finite(np.abs(rule.reference)).max() < torch.finfo(dtype).tiny:
            return
        cpu_error = root_mean_square(rule.cpu - rule.reference)
        if size <= _ZERO * cpu_error:
            return
        if not rule.is_probed:
            if cpu_error < _LARGE_CPU_ERROR * size:
                into.conclusive.add(key)
                return
            if self.cpu_ref.is_random_on_repeat():
                return
            rule = self._tolerance.probed(key)
        if rule.problem(np.where(np.isfinite(rule.reference), 0, rule.reference)):
            into.conclusive.add(key)
        elif not self._is_zero(key, rule, size):
            into.inconclusive[key] = (
                f"{key} is inside its tolerance, but so is a result of zeros. Its values are about {size:.3g}, and the "
                f"CPU's own error in {rule.dtype} is about {cpu_error:.3g}"
            )

    def _is_zero(self, key: ValueKey, rule: Rule, size: float) -> bool:
        """Whether zero is a right answer, as for a sum that cancels or a value that may jump to zero."""
        assert rule.bound is not None
        bound = root_mean_square(rule.bound)
        if size <= _ZERO * bound or (self.cpu_ref.working_dtype(key) == torch.float64 and size <= bound):
            return True
        if rule.other_side is not None and rule.other_side_bound is not None:
            jumps_to_zero = np.abs(rule.other_side) + rule.other_side_bound < np.abs(rule.reference) / 4
            if (jumps_to_zero | (rule.reference == 0)).all():
                return True
        return max(size, bound) < self.cpu_ref.probes.usual_magnitude[key] / 4


def _worst_element(key: ValueKey, rule: Rule, actual: np.ndarray, is_wrong: bool) -> WorstElement:
    error = rule.error(actual)
    bound = np.zeros(actual.size) if rule.bound is None else rule.bound
    if is_wrong or rule.bound is None:
        shares = rule.shares(actual)
    else:  # the figures show the distance from the reference, also for a result that is nearer to the CPU's
        bound = bound + 4 * finite(np.abs(rule.cpu - rule.reference)) * (error > bound / 2)
        shares = np.where(error > bound, 0, error / bound) if rule.other_side is not None else error / bound
    # Among elements that all have an infinite share, show the one with the largest error.
    index = int(np.argmax(np.where(np.isinf(shares), error + 1, 0) if np.isinf(shares).any() else shares))
    allowed = float(bound[index]) if np.isfinite(rule.reference[index]) else 0.0
    return WorstElement(key, index, allowed, float(shares[index]))


def _agree(compiled: np.ndarray, eager: np.ndarray, bound: np.ndarray | None) -> bool:
    same = equal(compiled, eager)
    return bool(same.all() or (bound is not None and (same | (np.abs(compiled - eager) <= bound)).all()))
